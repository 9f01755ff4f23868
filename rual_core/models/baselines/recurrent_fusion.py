"""The Self-MM and MMIM backbone: an MLP over [CLS] and one LSTM state per other modality."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.data.manifest import TEXT
from rual_core.models.base import Model, Output
from rual_core.models.blocks import ByModality, LstmEncoder, build_mlp
from rual_core.packed import Packed
from rual_core.registry.builtin import RecurrentFusionConfig
from rual_core.sections import NO_ENCODER


class RecurrentFusion(Model):
    hyperparameters: RecurrentFusionConfig
    max_steps = LstmEncoder.MAX_STEPS

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        lstm_width, fused_width = self.hyperparameters.lstm_width, self.hyperparameters.fused_width
        self.auxiliary_modalities = [name for name in widths if name != TEXT]
        self.encoding_widths = {TEXT: self.widths[TEXT]} | dict.fromkeys(
            self.auxiliary_modalities, lstm_width
        )
        self.lstms = ByModality(
            {name: LstmEncoder(widths[name], lstm_width) for name in self.auxiliary_modalities}
        )
        self.fusion = nn.Sequential(
            build_mlp(
                sum(self.encoding_widths.values()), fused_width, dropout=config.model.dropout
            ),
            nn.ReLU(),
        )
        self.head = build_mlp(fused_width, fused_width, self.outputs)

    def read(self, modality: str, steps: Packed) -> Tensor:
        steps = self.features(modality, steps)
        if modality != TEXT:
            return self.lstms[modality](steps)
        return steps.mean() if self.config.text.encoder == NO_ENCODER else steps.first()

    def compute_fused(self, readings: Mapping[str, Tensor]) -> Tensor:
        return self.fusion(torch.cat([readings[name] for name in self.encoding_widths], 1))

    def fuse(self, readings: Mapping[str, Tensor]) -> Output:
        return Output(self.head(self.compute_fused(readings)))
