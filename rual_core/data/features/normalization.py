"""Standardization of each column with the mean and standard deviation of the training split."""

import numpy as np
import torch
from torch import Tensor

from rual_core.data.features.cache import pack_rows
from rual_core.data.sequences import Sequences, iterate_batches
from rual_core.packed import Packed

CPU = torch.device("cpu")
# In standard deviations. COVAREP has finite values large enough to overflow a layer norm.
CLIP = 100


def compute_moments(sequences: Sequences, rows: np.ndarray) -> Tensor:
    """Return the (2, width) mean and standard deviation over `rows`. A zero deviation becomes 1."""
    rows = rows[sequences.lengths[rows] > 0]
    if not len(rows):
        return torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, sequences.width)
    origin = pack_rows(sequences, rows[:1], CPU).values[0].double()  # a shift keeps the sums exact
    sums, squared_sums = torch.zeros_like(origin), torch.zeros_like(origin)
    for batch_rows in iterate_batches(rows, 16):
        steps = pack_rows(sequences, batch_rows, CPU).values - origin
        sums += steps.sum(0)
        squared_sums += steps.square().sum(0)
    step_count = int(sequences.lengths[rows].sum())
    deviation = (squared_sums / step_count - (sums / step_count).square()).clamp(min=0).sqrt()
    return torch.stack([origin + sums / step_count, deviation.where(deviation > 0, 1)])


def standardize_steps(raw: Packed, moments: Tensor, dtype: torch.dtype = torch.float32) -> Packed:
    """Standardize the steps. A sample without steps becomes an absent modality."""
    compute_dtype = torch.float32 if dtype == torch.bfloat16 else torch.float64
    mean, deviation = moments.to(raw.values.device, compute_dtype)
    values = ((raw.values - mean) / deviation).clamp(-CLIP, CLIP).to(dtype)
    return raw.with_values(values).fill_absent()
