"""The labels that prediction copies from its input. An unreadable label is None, never an error."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rual_core.data.cells import parse_number
from rual_core.data.importers.label_arrays import convert_label_array, reduce_label_arrays
from rual_core.data.labels import (
    MIN_CONSTANT_ROWS,
    TOLERANCE,
    LabelCell,
    LabelOptions,
    normalize_class,
    rescale_scores,
)
from rual_core.data.manifest import Manifest
from rual_core.errors import UserError


def convert_given_labels(
    raw_labels: Sequence[Any], splits: Sequence[str], manifest: Manifest | None
) -> list[str | float | None]:
    """Return each label as one of `manifest`'s classes, or as a score on its scale."""
    if manifest is None:
        return [None] * len(raw_labels)
    scale = manifest.label_range or (-manifest.limit, manifest.limit)
    cells = [_reduce_label(label, is_score=not manifest.classes) for label in raw_labels]
    class_by_key = {normalize_class(name): name for name in manifest.classes}

    def convert_cell(cell: LabelCell) -> str | float | None:
        if manifest.classes:
            return class_by_key.get(normalize_class(cell))
        number = parse_number(str(cell))
        if number is None or not scale[0] - TOLERANCE <= number <= scale[1] + TOLERANCE:
            return None
        return float(rescale_scores(np.array(number), scale, manifest.limit))

    hidden_splits = _find_hidden_splits(cells, splits)
    return [
        None if split in hidden_splits else convert_cell(cell)
        for cell, split in zip(cells, splits, strict=True)
    ]


def _reduce_label(label: Any, is_score: bool) -> LabelCell:
    if isinstance(label, str):
        return label
    with suppress(UserError):
        array = convert_label_array(label, "")
        # One score and its emotion intensities, as in MOSEI, may resemble a one-hot vector.
        array = array[:1] if is_score and array.ndim == 1 else array
        return reduce_label_arrays([array], [""], LabelOptions())[0]
    return ""


def _find_hidden_splits(cells: Sequence[LabelCell], splits: Sequence[str]) -> set[str]:
    """Return the splits whose labels are all one number, which is a placeholder."""
    numbers: dict[str, list[float | None]] = defaultdict(list)
    for cell, split in zip(cells, splits, strict=True):
        numbers[split].append(parse_number(str(cell)))
    return {
        split
        for split, values in numbers.items()
        if len(values) >= MIN_CONSTANT_ROWS and len(set(values)) == 1 and values[0] is not None
    }
