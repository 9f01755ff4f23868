"""Batches of concatenated sequences, which need no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

ABSENT_STEPS = 2
"""An absent modality is represented by this many zero vectors, after standardization.

Attention over a single step has no entropy, so it could not give u = 1.
"""
ABSENT_TOKEN = -1
"""The id that a text encoder maps to a zero vector."""


@dataclass(frozen=True)
class Packed:
    values: Tensor
    """(steps, width) vectors, or (steps,) token ids."""
    lengths: np.ndarray
    """(samples,), kept on the host so that reading it needs no GPU synchronization."""
    segment_ids: Tensor
    """(steps,) the sample index of each step."""
    counts: Tensor
    """(samples,) `lengths` as floats on the device."""

    @classmethod
    def from_lengths(cls, values: Tensor, lengths: np.ndarray) -> "Packed":
        segment_ids = np.repeat(np.arange(len(lengths)), lengths)
        counts = lengths.astype(np.float32)
        return cls(
            values,
            lengths,
            *(copy_to_device(array, values.device) for array in (segment_ids, counts)),
        )

    @classmethod
    def from_sequences(cls, sequences: Sequence[np.ndarray], device: torch.device) -> "Packed":
        lengths = np.array([len(sequence) for sequence in sequences])
        return cls.from_lengths(copy_to_device(np.concatenate(sequences), device), lengths)

    @classmethod
    def make_absent(cls, sample_count: int, width: int, device: torch.device) -> "Packed":
        values = torch.zeros(ABSENT_STEPS * sample_count, width, device=device)
        return cls.from_lengths(values, np.full(sample_count, ABSENT_STEPS))

    def fill_absent(self) -> "Packed":
        """Replace each empty sequence with ABSENT_STEPS zero vectors."""
        if (is_present := self.lengths > 0).all():
            return self
        lengths = np.where(is_present, self.lengths, ABSENT_STEPS)
        values = self.values.new_zeros(lengths.sum(), self.values.shape[1])
        values[copy_to_device(is_present.repeat(lengths), values.device)] = self.values
        return Packed.from_lengths(values, lengths)

    def compute_presence_mask(self) -> Tensor:
        """Return a (samples,) mask that is False where a sample's vectors are all zero."""
        return self.sum(self.values.any(1, keepdim=True).float())[:, 0] > 0

    def with_values(self, values: Tensor) -> "Packed":
        return replace(self, values=values)

    def sum(self, steps: Tensor) -> Tensor:
        """Sum (steps, k) per sample, to (samples, k)."""
        total = steps.new_zeros(len(self.counts), steps.shape[1])
        return total.scatter_add(0, self.segment_ids[:, None].expand_as(steps), steps)

    def mean(self) -> Tensor:
        """Return the (samples, width) mean of each sequence, in fp32."""
        total = self.counts.new_zeros(len(self.counts), self.values.shape[1])
        return total.index_add(0, self.segment_ids, self.values.float()) / self.counts[:, None]

    def get_start_indices(self) -> Tensor:
        """Return the (samples,) index of each sample's first step."""
        return self.counts.long().cumsum(0) - self.counts.long()

    def first(self) -> Tensor:
        """Return the (samples, width) first steps in fp32. For text, this is [CLS]."""
        return self.values[self.get_start_indices()].float()

    def get_positions(self) -> Tensor:
        """Return the (steps,) index of each step within its sample."""
        return (
            torch.arange(len(self.segment_ids), device=self.segment_ids.device)
            - self.get_start_indices()[self.segment_ids]
        )

    def padded(self) -> tuple[Tensor, Tensor]:
        """Return right-padded (samples, max_length, width) fp32 values, and the attention mask."""
        attention_mask = (
            torch.arange(self.lengths.max(), device=self.segment_ids.device) < self.counts[:, None]
        )
        padded_values = self.counts.new_zeros(*attention_mask.shape, self.values.shape[1])
        return padded_values.index_put(
            (self.segment_ids, self.get_positions()), self.values.float()
        ), attention_mask

    def softmax(self, scores: Tensor) -> Tensor:
        """Apply softmax to (steps, k) `scores`, over the steps of each sample."""
        index = self.segment_ids[:, None].expand_as(scores)
        max_scores = scores.new_full((len(self.counts), scores.shape[1]), -torch.inf)
        max_scores = max_scores.scatter_reduce(0, index, scores.detach(), "amax")
        exponentials = (scores - max_scores.gather(0, index)).exp()
        return exponentials / self.sum(exponentials).gather(0, index)


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` to `device`. Pinned memory makes a copy to a GPU asynchronous."""
    values = torch.from_numpy(array)
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)
