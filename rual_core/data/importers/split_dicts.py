"""Access to pickled dicts of splits, as written by MMSA, MulT and MAG-BERT."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rual_core.data.importers.options import ImportOptions
from rual_core.data.manifest import SPLITS, TEXT
from rual_core.data.splits import SPLIT_BY_ALIAS
from rual_core.errors import UserError

MODALITIES = ("audio", "vision")


def get_first_split(data: Any) -> Any:
    """Return the first split, to detect the layout, or None if `data` is not a dict of splits."""
    keys = [key for key in data if key in SPLIT_BY_ALIAS] if isinstance(data, Mapping) else []
    return data[keys[0]] if keys else None


def group_by_split(data: Mapping[Any, Any], options: ImportOptions) -> dict[str, Any]:
    splits = {SPLIT_BY_ALIAS[key]: data[key] for key in data if key in SPLIT_BY_ALIAS}
    if (
        missing_splits := [split for split in SPLITS if split not in splits]
    ) and not options.required_modalities:
        raise UserError(f"it lacks the key {missing_splits[0]!r}; it has {list(data)}.")
    return {split: splits[split] for split in SPLITS if split in splits}


def decode_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def add_batch_axis(data: Mapping[Any, Any], sample_id: str) -> Mapping[Any, Any]:
    """Convert MMSA-FET's (steps, width) arrays of one clip to a split of one row."""
    arrays = {
        name: data[name] for name in (TEXT, *MODALITIES) if isinstance(data.get(name), np.ndarray)
    }
    if not arrays or any(array.ndim != 2 for array in arrays.values()):
        return data
    lengths = {f"{name}_lengths": len(array) for name, array in arrays.items()}
    return {key: [value] for key, value in ({"id": sample_id} | lengths | dict(data)).items()}


class SplitColumns:
    """One split's arrays, each validated against the row count of the first array read."""

    def __init__(self, split: str, columns: Any) -> None:
        if not isinstance(columns, Mapping):
            raise UserError(f"{split} is a {type(columns).__name__}, not a dict of arrays.")
        self.split, self._columns = split, columns
        self._reference: tuple[str, int] | None = None

    def __contains__(self, key: str) -> bool:
        return key in self._columns

    @property
    def row_count(self) -> int:
        """Of the arrays read so far."""
        return self._reference[1] if self._reference else 0

    def get_labels(self, key: str, options: ImportOptions) -> list[Any]:
        """Return one raw label per row, after the inputs were read. Prediction requires none."""
        try:
            return list(self.get_array(key, None, object))
        except UserError:
            if not options.required_modalities:
                raise
        return [None] * self.row_count

    def get_modalities(self, names: Iterable[str], options: ImportOptions) -> dict[str, np.ndarray]:
        return {
            name: self.get_array(name, 3)
            for name in names
            if name in self or not options.required_modalities
        }

    def get_array(self, key: str, ndim: int | None, dtype: type | None = None) -> np.ndarray:
        """Return the array at `key`. Without `dtype` it is numeric, in its stored dtype."""
        if key not in self:
            raise UserError(f"{self.split} lacks the key {key!r}; it has {list(self._columns)}.")
        try:
            array: np.ndarray = np.asarray(self._columns[key], dtype)
            if dtype is None and array.dtype.kind not in "fiu":
                array = array.astype(float)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.split}: {key} is not a regular array ({error}).") from None
        if ndim == 1 and array.ndim > 1 and array.size == len(array):
            array = array.ravel()
        if array.ndim != (ndim or max(array.ndim, 1)):
            raise UserError(f"{self.split}: {key} has shape {array.shape}, not {ndim or 1} axes.")
        self._reference = reference_key, row_count = self._reference or (key, len(array))
        if len(array) != row_count:
            raise UserError(
                f"{self.split}: {key} has {len(array)} rows, but {reference_key} has {row_count}."
            )
        return array


def list_stored_modalities(names: Iterable[str], splits: Sequence[SplitColumns]) -> list[str]:
    return [name for name in names if any(name in split for split in splits)]
