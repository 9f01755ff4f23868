"""Cached sequences held in GPU memory, so that a batch needs only one small host copy."""

import numpy as np
import torch

from rual_core.data.features.cache import pack_rows
from rual_core.data.sequences import Sequences, iterate_batches
from rual_core.packed import Packed, copy_to_device

# Four runs may share a GPU, and each also needs memory for computation.
MAX_FREE_MEMORY_FRACTION = 1 / 8


def fits_on_device(sequences: list[Sequences], device: torch.device) -> bool:
    total_bytes = sum(
        int(modality_sequences.lengths.sum()) * modality_sequences[0][0].nbytes
        for modality_sequences in sequences
    )
    return (
        device.type == "cuda"
        and total_bytes <= torch.cuda.mem_get_info(device)[0] * MAX_FREE_MEMORY_FRACTION
    )


class DeviceFeatureCache:
    def __init__(self, sequences: Sequences, device: torch.device) -> None:
        row_batches = iterate_batches(np.arange(len(sequences)), 256)
        self._values = torch.cat(
            [pack_rows(sequences, rows, device).values for rows in row_batches]
        )
        self._lengths, self._ends = sequences.lengths, sequences.lengths.cumsum()

    def __call__(self, rows: np.ndarray) -> Packed:
        lengths = self._lengths[rows]
        step_indices = np.repeat(self._ends[rows] - lengths.cumsum(), lengths) + np.arange(
            lengths.sum()
        )
        return Packed.from_lengths(
            self._values.index_select(0, copy_to_device(step_indices, self._values.device)), lengths
        )
