"""Reduction of the label arrays in pickles and .csd files to one value per sample."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from rual_core.data.importers.split_dicts import decode_text
from rual_core.data.labels import LabelCell, LabelOptions
from rual_core.errors import UserError


def reduce_label_arrays(
    raw_labels: Sequence[Any], locations: Sequence[str], options: LabelOptions
) -> list[LabelCell]:
    """Reduce scalars, one-hot encodings, or vectors that start with a score to one label each."""
    arrays = [convert_label_array(*pair) for pair in zip(raw_labels, locations, strict=True)]
    if all(array.size == 1 for array in arrays):
        values = (array.item() for array in arrays)
        return [
            value if isinstance(value, float) else decode_text(value).strip() for value in values
        ]
    shape = arrays[0].shape
    for array, location in zip(arrays, locations, strict=True):
        if array.shape != shape:
            raise UserError(
                f"{location}: the label has shape {array.shape}, but {locations[0]} has {shape}."
            )
    labels = np.stack(arrays)  # (rows, *shape)
    if labels.dtype.kind == "f" and labels.size:
        # MulT's IEMOCAP files contain an (absent, present) pair for every class.
        has_pairs = shape[1:] == (2,) and _is_one_hot(labels)
        vectors = labels[..., 1] if has_pairs else labels
        if vectors.ndim == 2 and _is_one_hot(vectors):
            return vectors.argmax(1).astype(float).tolist()
        # MOSEI's vectors contain the sentiment, then six emotion intensities.
        is_signed = (labels[:, 0] < 0).any() and not (abs(labels) == 1).all()
        if len(shape) == 1 and (is_signed or options.declares_scores):
            return labels[:, 0].tolist()
    raise UserError(
        f"{locations[0]}: the labels have shape {shape}, and are neither one-hot nor vectors that "
        "start with a signed sentiment score. Store one label per sample, or pass "
        "--label-range LOW HIGH if the first value of a vector is a score."
    )


def convert_label_array(label: Any, location: str) -> np.ndarray:
    """Convert `label` to a squeezed array of floats or strings."""
    try:
        array = np.asarray(label)
        if array.dtype.kind == "O":
            array = np.asarray(array.tolist())
        return (array if array.dtype.kind in "SU" else array.astype(float)).squeeze()
    except (TypeError, ValueError, OverflowError):
        raise UserError(
            f"{location}: the label {reprlib.repr(label)} is not a number, a string or an array."
        ) from None


def _is_one_hot(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(-1) == 1).all())
