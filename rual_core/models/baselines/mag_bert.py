"""MAG-BERT (Rahman et al. 2020): audio and vision shift the encoder's input embeddings."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.data.inputs import Batch
from rual_core.data.manifest import TEXT, Manifest
from rual_core.errors import UserError
from rual_core.layers import Dropout
from rual_core.models.base import Loss, Model, Output, WholeBatch
from rual_core.models.blocks import ByModality, build_mlp
from rual_core.packed import Packed
from rual_core.registry.builtin import MAG_BERT, MagBertConfig

MAX_FRAMES_PER_WORD = 2


def apply_bounded_shift(tokens: Tensor, shift: Tensor, beta: float) -> Tensor:
    """Return e + min(1, β‖e‖/‖h‖) h, where e is `tokens` and h is `shift`."""
    max_scale = beta * tokens.norm(dim=1, keepdim=True) / (shift.norm(dim=1, keepdim=True) + 1e-6)
    return tokens + max_scale.clamp(max=1) * shift


def align_frames_to_tokens(frames: Packed, tokens: Packed) -> Tensor:
    """Return (tokens, width) frames: one-to-one for equal lengths, else by relative position."""
    frame_positions = (tokens.get_positions() + 0.5) * (frames.counts / tokens.counts)[
        tokens.segment_ids
    ]
    return frames.values[frames.get_start_indices()[tokens.segment_ids] + frame_positions.long()]


class MagBert(Model):
    spec = MAG_BERT
    hyperparameters: MagBertConfig

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        if not (self.text_encoder and self.text_encoder.supports_packing):
            raise UserError(f"MAG-BERT cannot access the embeddings of {config.text.encoder}.")
        width, auxiliary_widths = (
            self.text_encoder.embedding_width,
            {name: size for name, size in widths.items() if name != TEXT},
        )
        self.gates = ByModality(
            {
                name: nn.Linear(width + input_width, width)
                for name, input_width in auxiliary_widths.items()
            }
        )
        self.shifts = ByModality(
            {name: nn.Linear(input_width, width) for name, input_width in auxiliary_widths.items()}
        )
        self.norm = nn.Sequential(
            nn.LayerNorm(width),
            Dropout(self.hyperparameters.shift_dropout * (config.model.dropout > 0)),
        )
        self.head = build_mlp(self.widths[TEXT], self.outputs, dropout=config.model.dropout)

    @classmethod
    def objection(cls, config: Config, data: Manifest) -> str | None:
        frame_count = max(
            [0, *(data.mean_lengths.get(name, 0) for name in data.auxiliary_modalities)]
        )
        if not config.text.finetune:
            return "it shifts token embeddings, so it requires raw text and text.finetune=true"
        if (
            data.has_images
            or data.media
            or frame_count > MAX_FRAMES_PER_WORD * data.mean_lengths[TEXT] + 2
        ):
            return "it requires word-aligned features"
        return super().objection(config, data)

    def read(self, modality: str, steps: Packed) -> Packed:
        return steps

    def fuse(self, readings: Mapping[str, Packed]) -> Output:
        assert self.text_encoder
        text = readings[TEXT]
        if text.values.ndim == 1:  # otherwise text is absent and there are no tokens to shift
            frames = {
                name: align_frames_to_tokens(readings[name], text) for name in self.gates.names
            }
            text = self.text_encoder(text, partial(self._shift_embeddings, frames))
        return Output(self.head(text.first()))

    def _shift_embeddings(self, frames: Mapping[str, Tensor], tokens: Tensor) -> Tensor:
        gated_shifts = [
            self.gates[name](torch.cat([tokens, features], 1)).relu() * self.shifts[name](features)
            for name, features in frames.items()
        ]
        return self.norm(
            apply_bounded_shift(
                tokens, torch.stack(gated_shifts).sum(0).float(), self.hyperparameters.beta
            )
        )

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        return whole.mean(self.task_loss(self(batch.inputs).scores, batch.labels, squared=True)), {}
