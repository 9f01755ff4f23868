"""Concatenation of mean-pooled features."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.models.base import Model, Output
from rual_core.models.blocks import ByModality, MeanEncoder, build_mlp
from rual_core.packed import Packed
from rual_core.registry.builtin import CONCAT


class Concat(Model):
    spec = CONCAT

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        width, dropout = config.model.width, config.model.dropout
        self.branches = ByModality(
            {
                name: MeanEncoder(input_width, width, dropout)
                for name, input_width in self.widths.items()
            }
        )
        self.head = self.build_head(width, dropout)

    def build_head(self, width: int, dropout: float) -> nn.Module:
        return build_mlp(len(self.widths) * width, width, self.outputs, dropout=dropout)

    def read(self, modality: str, steps: Packed) -> Tensor:
        return self.branches[modality](self.features(modality, steps))

    def fuse(self, readings: Mapping[str, Tensor]) -> Output:
        return Output(self.head(torch.cat([readings[name] for name in self.widths], 1)))
