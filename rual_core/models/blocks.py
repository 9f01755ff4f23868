"""Layers shared by several baselines."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from rual_core.layers import Dropout
from rual_core.packed import Packed


class ByModality(nn.Module):
    """One module per modality. `nn.ModuleDict` rejects keys such as `values` or `type`."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.names, self.each = list(modules), nn.ModuleList(modules.values())

    def __getitem__(self, modality: str) -> nn.Module:
        return self.each[self.names.index(modality)]


def build_mlp(*widths: int, dropout: float = 0.0) -> nn.Sequential:
    """Build an MLP with dropout before each linear layer and ReLU between layers."""
    layers = [(Dropout(dropout), nn.Linear(*pair), nn.ReLU()) for pair in pairwise(widths)]
    return nn.Sequential(*[module for layer in layers for module in layer][:-1])


class MeanEncoder(nn.Module):
    """Maps packed steps to (samples, width) by mean pooling and one linear layer."""

    def __init__(self, input_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.layer = nn.Sequential(
            Dropout(dropout), nn.Linear(input_width, width), nn.LayerNorm(width), nn.ReLU()
        )

    def forward(self, steps: Packed) -> Tensor:
        return self.layer(steps.mean())


class LstmEncoder(nn.Module):
    """Maps packed steps to (samples, width): the LSTM state at the last non-padding step."""

    MAX_STEPS = 16_384
    """Limited because each batch is padded to its longest sequence."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_width, width, batch_first=True)

    def forward(self, steps: Packed) -> Tensor:
        return select_last_steps(self.lstm(steps.padded()[0])[0], steps.counts)


def select_last_steps(padded: Tensor, lengths: Tensor) -> Tensor:
    """Return the (samples, width) last non-padding steps of (samples, steps, width) `padded`."""
    return padded[torch.arange(len(padded), device=padded.device), lengths.long() - 1]
