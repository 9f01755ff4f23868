"""BERT-family encoders run on packed tokens."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rual_core.devices import autocast
from rual_core.encoders.pretrained import load_model
from rual_core.errors import UserError
from rual_core.layers import Dropout, use_fast_dropout
from rual_core.packed import ABSENT_TOKEN, Packed, copy_to_device
from rual_core.sections import TextConfig

# Architectures whose only mixing of tokens is transformers' pluggable attention. Others are padded.
PACKABLE_MODEL_TYPES = {"bert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta"}


class TextEncoder(nn.Module):
    """Maps packed token ids to packed last hidden states."""

    def __init__(self, config: TextConfig, precision: str) -> None:
        from transformers import AttentionInterface

        super().__init__()
        self.model = load_model(config.encoder, config.revision)
        if self.model.main_input_name != "input_ids" or self.model.config.is_encoder_decoder:
            raise UserError(f"{config.encoder!r} is not a text encoder of the BERT family.")
        if getattr(self.model, "pooler", None) is not None:
            self.model.pooler = None
        self.precision = precision
        self.width: int = self.model.config.hidden_size
        self.supports_packing = self.model.config.model_type in PACKABLE_MODEL_TYPES
        if self.supports_packing:
            AttentionInterface.register("rual_packed", _compute_packed_attention)
            self.model.set_attn_implementation("rual_packed")
        use_fast_dropout(self.model)

    @property
    def embedding_width(self) -> int:
        return int(self.model.get_input_embeddings().embedding_dim)

    def forward(
        self, tokens: Packed, edit_embeddings: Callable[[Tensor], Tensor] | None = None
    ) -> Packed:
        """Encode `tokens`. `edit_embeddings` transforms the (steps, embedding_width) embeddings.

        It requires `supports_packing`.
        """
        is_present = tokens.values != ABSENT_TOKEN
        tokens = tokens.with_values(tokens.values * is_present)
        with autocast(tokens.values.device, self.precision), ExitStack() as hooks:
            if edit_embeddings:
                register = self.model.embeddings.register_forward_hook
                hooks.enter_context(
                    register(lambda _, __, embedded: edit_embeddings(embedded[0])[None])
                )
            states = (
                self._forward_packed(tokens)
                if self.supports_packing
                else self._forward_padded(tokens)
            )
        return tokens.with_values(states * is_present[:, None])

    def count_layers_above(self, parameter: str) -> int:
        """Return the number of Transformer layers between `parameter` and the output."""
        layer_count: int = self.model.config.num_hidden_layers
        if match := re.search(r"\.layers?\.(\d+)\.", parameter):
            return layer_count - 1 - int(match[1])
        return layer_count if "embeddings" in parameter else 0

    def _forward_packed(self, tokens: Packed) -> Tensor:
        device, lengths = tokens.values.device, tokens.lengths
        positions = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        # RoBERTa position ids start at the padding id plus 1.
        position_offset = getattr(self.model.embeddings, "padding_idx", -1) + 1
        output = self.model(
            input_ids=tokens.values[None],
            position_ids=copy_to_device(positions + position_offset, device)[None],
            packed_layout=_PackedAttentionLayout.from_tokens(tokens, positions),
        )
        return output.last_hidden_state.squeeze(0)

    def _forward_padded(self, tokens: Packed) -> Tensor:
        shape, cell_indices = (
            (len(tokens.lengths), tokens.lengths.max()),
            (tokens.segment_ids, tokens.get_positions()),
        )
        input_ids = tokens.values.new_full(shape, self.model.config.pad_token_id or 0)
        attention_mask = torch.zeros_like(input_ids).index_put(
            cell_indices, torch.ones_like(tokens.values)
        )
        output = self.model(
            input_ids.index_put(cell_indices, tokens.values), attention_mask=attention_mask
        )
        return output.last_hidden_state[cell_indices]


@dataclass(frozen=True)
class _PackedAttentionLayout:
    """A grid as wide as the longest text, on which short texts share a row, for attention."""

    cell_indices: Tensor
    """(steps,) each token's cell in the flattened grid."""
    token_indices: Tensor
    """(cells,) the token in each cell; any token where the cell is empty."""
    mask: Tensor
    """(rows, 1, width, width), true where two cells hold the same text."""

    @classmethod
    def from_tokens(cls, tokens: Packed, positions: np.ndarray) -> "_PackedAttentionLayout":
        lengths, device = tokens.lengths, tokens.values.device
        width = int(lengths.max())
        row_lengths, start_offsets = np.zeros_like(lengths), np.zeros_like(lengths)
        for text_index in np.argsort(-lengths, kind="stable"):  # first fit, longest first
            row = np.argmax(row_lengths + lengths[text_index] <= width)
            start_offsets[text_index] = row * width + row_lengths[row]
            row_lengths[row] += lengths[text_index]
        cell_indices = np.repeat(start_offsets, lengths) + positions
        token_indices = np.zeros(np.count_nonzero(row_lengths) * width, np.int64)
        segment_ids = np.full_like(token_indices, -1)
        token_indices[cell_indices], segment_ids[cell_indices] = (
            np.arange(len(cell_indices)),
            np.repeat(np.arange(len(lengths)), lengths),
        )
        grid = copy_to_device(segment_ids, device).view(-1, 1, width)
        return cls(
            copy_to_device(cell_indices, device),
            copy_to_device(token_indices, device),
            grid[..., None] == grid[..., None, :],
        )


def _compute_packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packed_layout: _PackedAttentionLayout,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Attend within each text. Map (1, heads, steps, size) to (1, steps, heads, size)."""
    mask = packed_layout.mask
    row_count, width = len(mask), mask.shape[-1]
    if getattr(module, "sliding_window", None):  # ModernBERT's local layers
        positions = torch.arange(width, device=mask.device)
        mask = mask & ((positions[:, None] - positions).abs() <= module.config.local_attention // 2)  # type: ignore[union-attr, operator]
    query, key, value = (
        tensor.squeeze(0)
        .transpose(0, 1)
        .index_select(0, packed_layout.token_indices)
        .unflatten(0, (row_count, width))
        .transpose(1, 2)
        for tensor in (query, key, value)
    )
    if mask.device.type == "cpu":  # where the fused kernel's bf16 gradient takes four times as long
        scores = (query @ key.mT).float() * (scaling or query.shape[3] ** -0.5)
        attention = scores.masked_fill_(~mask, -torch.inf).softmax(3).to(value.dtype)
        output = Dropout(dropout)(attention) @ value
    else:
        output = functional.scaled_dot_product_attention(
            query, key, value, mask, dropout, scale=scaling
        )
    return output.transpose(1, 2).flatten(0, 1).index_select(0, packed_layout.cell_indices)[
        None
    ], None
