"""Detection and removal of padding in feature arrays."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

MAX_INSPECTED_ROWS = 256


def is_left_padded(sequences: Iterable[np.ndarray], lengths: Iterable[int]) -> bool:
    """Return whether most (steps, width) sequences are padded before their `lengths` frames."""
    pairs = zip(sequences, lengths, strict=True)
    padded = ((steps, length) for steps, length in pairs if 0 < length < len(steps))
    votes = (
        _is_padding(steps[:-length]) - _is_padding(steps[length:])
        for steps, length in islice(padded, MAX_INSPECTED_ROWS)
    )
    return sum(votes) > 0


def _is_padding(steps: np.ndarray) -> bool:
    """Return whether `steps` is all zeros, all NaNs, or one repeated step (standardized zeros)."""
    is_repeated = len(steps) > 1 and (steps == steps[0]).all()
    return bool(is_repeated or not steps.any() or np.isnan(steps).all())


def find_frame_slices(is_nonzero: np.ndarray) -> list[slice]:
    """Return each row's slice of a (rows, steps) mask, trimming only the more often padded end."""
    if not is_nonzero.size:
        return [slice(0)] * len(is_nonzero)
    if is_nonzero[:, 0].sum() > is_nonzero[:, -1].sum():
        ends = is_nonzero.shape[1] - is_nonzero[:, ::-1].argmax(1)
        return [slice(end) for end in ends.tolist()]
    return [slice(start, None) for start in is_nonzero.argmax(1).tolist()]


def trim_padding(array: Any) -> Iterable[Any]:
    """Trim zero steps from both ends of each row of (rows, steps, width). Pass others through."""
    if not (isinstance(array, np.ndarray) and array.ndim == 3):
        rows: Iterable[Any] = array
        return rows
    pairs = ((steps, np.flatnonzero(steps.any(1))) for steps in array)
    return (
        steps[indices[0] : indices[-1] + 1] if len(indices) else steps[:0]
        for steps, indices in pairs
    )
