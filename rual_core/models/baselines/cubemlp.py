"""CubeMLP (Sun et al. 2022): successive MLPs along the time, modality and channel axes."""

import math
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.layers import Dropout
from rual_core.models.base import Model, Output
from rual_core.models.blocks import ByModality, build_mlp
from rual_core.packed import Packed
from rual_core.registry.builtin import CUBEMLP, CubeMlpConfig


class AxisMixer(nn.Module):
    def __init__(
        self, axis: int, input_size: int, output_size: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.axis, self.norm = axis, nn.LayerNorm(width)
        self.mix = nn.Sequential(
            nn.Linear(input_size, output_size),
            nn.GELU(),
            nn.Linear(output_size, output_size),
            Dropout(dropout),
        )
        self.residual = (
            nn.Identity()
            if input_size == output_size
            else nn.Linear(input_size, output_size, bias=False)
        )

    def forward(self, cube: Tensor) -> Tensor:
        cube = cube.transpose(self.axis, 3)
        return self.norm((self.mix(cube) + self.residual(cube)).transpose(self.axis, 3))


class CubeMlp(Model):
    spec = CUBEMLP
    hyperparameters: CubeMlpConfig

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        modality_count, dropout, hyperparameters = (
            len(widths),
            config.model.dropout,
            self.hyperparameters,
        )
        input_shape = hyperparameters.steps, modality_count, hyperparameters.width
        output_shape = hyperparameters.output_steps, modality_count, hyperparameters.output_width
        self.projections = ByModality(
            {
                name: nn.Linear(input_width, hyperparameters.width)
                for name, input_width in self.widths.items()
            }
        )
        self.blocks = nn.Sequential()
        for block_input, block_output in pairwise([input_shape, input_shape, output_shape]):
            norm_widths = block_input[2], block_input[2], block_output[2]
            for axis, sizes in enumerate(
                zip(block_input, block_output, norm_widths, strict=True), 1
            ):
                self.blocks.append(AxisMixer(axis, *sizes, dropout))
        self.head = build_mlp(math.prod(output_shape), self.outputs, dropout=dropout)

    def read(self, modality: str, steps: Packed) -> Tensor:
        """Return (samples, steps, width), average-pooling long sequences and padding short ones."""
        steps = self.features(modality, steps)
        step_count, width = self.hyperparameters.steps, self.hyperparameters.width
        values = self.projections[modality](steps.values.float())
        bin_indices = (
            steps.segment_ids * step_count
            + steps.get_positions()
            * step_count
            // steps.counts.long().clamp(min=step_count)[steps.segment_ids]
        )
        binned = values.new_zeros(len(steps.counts) * step_count, width)
        binned = binned.scatter_reduce(
            0, bin_indices[:, None].expand_as(values), values, "mean", include_self=False
        )
        return binned.view(-1, step_count, width)

    def fuse(self, readings: Mapping[str, Tensor]) -> Output:
        cube = torch.stack([readings[name] for name in self.widths], 2)
        return Output(self.head(self.blocks(cube).flatten(1)))
