"""A model from another package: each channel takes its largest value among the modalities."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.models.base import Card, Model, Output
from rual_core.models.blocks import ByModality
from rual_core.packed import Packed


class MaxFusion(Model):
    card = Card("Max fusion", "The largest value in each channel")

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        width = config.model.width
        self.layers = ByModality({name: nn.Linear(n, width) for name, n in self.widths.items()})
        self.head = nn.Linear(width, self.outputs)

    def read(self, modality: str, steps: Packed) -> Tensor:
        return self.layers[modality](self.features(modality, steps).mean())

    def fuse(self, readings: Mapping[str, Tensor]) -> Output:
        return Output(self.head(torch.stack(list(readings.values())).amax(0)))
