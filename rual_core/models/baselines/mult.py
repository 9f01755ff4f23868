"""MulT (Tsai et al. 2019): cross-attention between every pair of modalities."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.layers import Dropout
from rual_core.models.base import Model, Output
from rual_core.models.blocks import ByModality, build_mlp, select_last_steps
from rual_core.packed import Packed
from rual_core.registry.builtin import MULT, MultConfig


class PaddedSequence(NamedTuple):
    values: Tensor
    """(samples, steps, width)"""
    attention_mask: Tensor
    """(samples, steps)"""


class CrossAttentionLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.norm, self.dropout = nn.LayerNorm(width), Dropout(dropout)
        self.feed = nn.Sequential(nn.LayerNorm(width), build_mlp(width, 4 * width, width))

    def forward(self, hidden: Tensor, source: PaddedSequence) -> Tensor:
        keys = self.norm(source.values)
        attended = self.attention(
            self.norm(hidden), keys, keys, ~source.attention_mask, need_weights=False
        )[0]
        hidden = hidden + self.dropout(attended)
        return hidden + self.dropout(self.feed(hidden))


class Transformer(nn.Module):
    def __init__(self, width: int, heads: int, config: Config) -> None:
        super().__init__()
        model_config, self.norm = config.model, nn.LayerNorm(width)
        self.layers = nn.ModuleList(
            CrossAttentionLayer(width, heads, model_config.dropout)
            for _ in range(model_config.encoder_layers)
        )

    def forward(self, target: PaddedSequence, source: PaddedSequence | None = None) -> Tensor:
        """Attend from `target` to `source`, or apply self-attention if `source` is None."""
        hidden = target.values
        for layer in self.layers:
            hidden = layer(hidden, source or PaddedSequence(hidden, target.attention_mask))
        return self.norm(hidden)


class Mult(Model):
    spec = MULT
    hyperparameters: MultConfig
    max_steps = 2048
    """Limited because each batch is padded to its longest sequence and attention is quadratic."""

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        width, heads = self.hyperparameters.width, self.hyperparameters.heads
        self.gradient_limit = self.hyperparameters.gradient_limit
        names, stream_width = list(widths), (len(widths) - 1) * width
        self.projections = ByModality(
            {name: nn.Linear(input_width, width) for name, input_width in self.widths.items()}
        )
        self.cross = ByModality(
            {
                f"{target} {source}": Transformer(width, heads, config)
                for target in names
                for source in names
                if target != source
            }
        )
        self.own = ByModality({name: Transformer(stream_width, heads, config) for name in names})
        self.residual = build_mlp(*[len(names) * stream_width] * 3, dropout=config.model.dropout)
        self.head = nn.Linear(len(names) * stream_width, self.outputs)

    def read(self, modality: str, steps: Packed) -> PaddedSequence:
        steps = self.features(modality, steps)
        hidden, attention_mask = steps.with_values(
            self.projections[modality](steps.values.float())
        ).padded()
        width = self.hyperparameters.width
        frequencies = 1e4 ** -torch.linspace(0, 1, width // 2, device=hidden.device)
        angles = torch.arange(hidden.shape[1], device=hidden.device)[:, None] * frequencies
        return PaddedSequence(
            width**0.5 * hidden + torch.cat([angles.sin(), angles.cos()], 1), attention_mask
        )

    def fuse(self, readings: Mapping[str, PaddedSequence]) -> Output:
        summaries = []
        for name in self.widths:
            target, sources = readings[name], [source for source in self.widths if source != name]
            streams = [
                self.cross[f"{name} {source}"](target, readings[source]) for source in sources
            ]
            hidden = self.own[name](PaddedSequence(torch.cat(streams, 2), target.attention_mask))
            summaries.append(select_last_steps(hidden, target.attention_mask.sum(1)))
        concatenated = torch.cat(summaries, 1)
        return Output(self.head(concatenated + self.residual(concatenated)))
