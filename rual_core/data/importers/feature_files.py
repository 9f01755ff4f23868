"""Feature vectors for a table's rows, from .npy, .npz and HDF5 files. Nothing is unpickled."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from rual_core.data.cells import normalize_column_name
from rual_core.data.importers.padding import trim_padding
from rual_core.data.importers.split_dicts import decode_text
from rual_core.errors import UserError, prefix_errors

UNNAMED_KEY = "arr_0"
HDF5_SIGNATURE = b"\x89HDF"


@contextmanager
def _translate_load_errors(description: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, MemoryError, BadZipFile) as error:
        raise UserError(
            f"{description} is not a complete numeric NumPy file or HDF5 file ({error})."
        ) from None


def load_row_file(path: Path, location: str) -> Any:
    """Load the single array in one row's feature file."""
    with _translate_load_errors(f"{location}: {path}"):
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            (array,) = loaded.values()
            return array


def read_features(
    modality: str | None, path: Path, ids: Sequence[str]
) -> tuple[dict[str, Iterable[Any]], int]:
    """Return each modality's entry for each of `ids`, and the count of ids that the file lacks."""
    with _translate_load_errors(path):
        loaded = _open_arrays(path)
        if {_normalize_id(key) for key in loaded} & {_normalize_id(row_id) for row_id in ids}:
            # The file has one array per sample id.
            stored_keys = list(loaded)
            with prefix_errors(path):
                indices = match_id_indices(stored_keys, ids)
            keys = [None if index is None else stored_keys[index] for index in indices]
            name = modality or normalize_column_name(path.stem)
            return {name: _iterate_arrays(loaded, keys, path)}, keys.count(None)
        arrays = {key: np.asanyarray(loaded[key]) for key in loaded}
    with prefix_errors(path):
        file_ids = next(
            (
                arrays.pop(key)
                for key in list(arrays)
                if normalize_column_name(key) in ("id", "ids")
            ),
            None,
        )
        if modality and len(arrays) > 1:
            if modality not in arrays:
                raise UserError(
                    f"its keys are {list(arrays)[:8]}: neither {modality!r} nor the table's ids."
                )
            arrays = {modality: arrays[modality]}
        for key, array in arrays.items():
            row_count = len(ids if file_ids is None else file_ids)
            if array.ndim not in (2, 3) or len(array) != row_count:
                raise UserError(f"{key} has shape {array.shape}, not {row_count} rows of vectors.")
        indices = [*range(len(ids))]
        if file_ids is not None:
            indices = match_id_indices(stored_ids := [*map(decode_text, file_ids)], ids)
            if indices.count(None) == len(ids):
                raise UserError(
                    f"its ids, such as {stored_ids[:1]}, match none such as {ids[0]!r}."
                )
    features: dict[str, Iterable[Any]] = {
        modality or normalize_column_name(path.stem if key == UNNAMED_KEY else key): _take_rows(
            array, indices
        )
        for key, array in arrays.items()
    }
    return features, indices.count(None)


def _open_arrays(path: Path) -> Mapping[str, Any]:
    """Return the file's arrays by key, without reading them."""
    with path.open("rb") as file:
        if file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE:
            return _open_hdf5_arrays(path)
    loaded = np.load(path, mmap_mode="r")
    return {UNNAMED_KEY: loaded} if isinstance(loaded, np.ndarray) else loaded


def _open_hdf5_arrays(path: Path) -> dict[str, Any]:
    import h5py  # slow to import

    arrays = {}

    def add_array(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise ValueError(f"{key} is stored in another file")
            arrays[key.replace("/", "_")] = item

    h5py.File(path).visititems(add_array)
    if not arrays:
        raise ValueError("it contains no array")
    return {UNNAMED_KEY: arrays["data"]} if list(arrays) == ["data"] else arrays


def _take_rows(array: np.ndarray, indices: Sequence[int | None]) -> Iterator[Any]:
    for index in indices:
        yield None if index is None else next(iter(trim_padding(array[index : index + 1])))


def _normalize_id(sample_id: str) -> str:
    return sample_id.replace("$_$", "_")


def match_id_indices(file_ids: Iterable[str], ids: Sequence[str]) -> list[int | None]:
    """Return the index in `file_ids` of each of `ids`, or None."""
    index_by_id: dict[str, int] = {}
    for index, sample_id in enumerate(file_ids):
        if index_by_id.setdefault(_normalize_id(sample_id), index) != index:
            raise UserError(f"row {index}: the id {sample_id!r} was used before.")
    return [index_by_id.get(_normalize_id(sample_id)) for sample_id in ids]


def find_id_indices(file_ids: Iterable[str], ids: Sequence[str]) -> list[int]:
    """Like `match_id_indices`, but every id is required."""
    indices = match_id_indices(file_ids, ids)
    if None in indices:
        raise UserError(
            f"it lacks {indices.count(None)} of the samples' ids, "
            f"such as {ids[indices.index(None)]!r}."
        )
    return [index for index in indices if index is not None]


def _iterate_arrays(
    arrays: Mapping[str, Any], keys: Sequence[str | None], path: Path
) -> Iterator[np.ndarray | None]:
    for key in keys:
        with _translate_load_errors(f"{path}, entry {key},"):
            array = None if key is None else np.asarray(arrays[key])
        yield array
