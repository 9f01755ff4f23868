"""MMTM (Joze et al. 2020): the concatenated encodings gate the channels of each branch."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.models.baselines.late_fusion import LateFusion
from rual_core.registry.builtin import MMTM, MmtmConfig


class Mmtm(LateFusion):
    spec = MMTM
    hyperparameters: MmtmConfig

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        total_width = len(widths) * config.model.width
        bottleneck_width = max(1, total_width // self.hyperparameters.reduction)
        self.gates = nn.Sequential(
            nn.Linear(total_width, bottleneck_width),
            nn.ReLU(),
            nn.Linear(bottleneck_width, total_width),
            nn.Sigmoid(),
        )

    def compute_views(self, readings: Mapping[str, Tensor]) -> Tensor:
        concatenated = torch.cat([readings[name] for name in self.widths], 1)
        rescaled = (2 * self.gates(concatenated) * concatenated).chunk(len(self.widths), 1)
        return super().compute_views(dict(zip(self.widths, rescaled, strict=True)))
