"""Dataset importers. Each reads one file layout and yields samples for the store."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rual_core.data.catalog import check_name_available, save_dataset
from rual_core.data.excel_tables import is_workbook
from rual_core.data.importers import input_files, mmsa, mult, mvsa, sdk, split_files, table, tuples
from rual_core.data.importers.archive import (
    MAX_DIRECTORY_DEPTH,
    extract_archive,
    list_visible_entries,
)
from rual_core.data.importers.arrays import dataset_from_arrays
from rual_core.data.importers.feature_files import HDF5_SIGNATURE
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.safe_pickle import load_pickle
from rual_core.data.importers.split_dicts import add_batch_axis, get_first_split
from rual_core.data.manifest import Manifest
from rual_core.data.samples import DatasetContent, Sample, clear_absent_features
from rual_core.data.store import Dataset
from rual_core.errors import UserError, prefix_errors
from rual_core.hashing import compute_sha256

__all__ = ["dataset_from_arrays", "import_dataset", "read_unlabeled_samples"]

DIRECTORY_LAYOUTS = (mvsa, sdk, tuples, split_files, input_files)
"""Modules that define `matches_directory` and `read_directory`."""
PICKLE_LAYOUTS = (mmsa, mult, tuples)
"""Modules that define `matches_pickle` and `read_pickle`."""
UNSUPPORTED_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|head|\?xml)": "a web page, not the data. Download the file again",
    rb"\s*\Z": "empty",
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|7z\xbc|Rar!": "compressed. Extract it first",
    rb"\x93NUMPY": "a NumPy array. Import a table, and pass this file with --features",
    rb"\xd0\xcf\x11\xe0": "an .xls or encrypted Excel workbook. Save it as .xlsx or CSV (UTF-8)",
}


def import_dataset(
    path: Path | str,
    name: str,
    splits: Path | None = None,
    note: str = "",
    replace: bool = False,
    **options: Any,
) -> Dataset:
    """Import a file, directory or zip (see docs/data.md). `options` are `ImportOptions` fields."""
    check_name_available(name, replace)
    if not (path := Path(path)).exists():
        raise UserError(f"{path} does not exist.")
    with prefix_errors(path), ExitStack() as exit_stack:
        content = _read_path(path, ImportOptions(splits, **options), exit_stack)
        content.source.note = note
        return save_dataset(name, content, replace)


@contextmanager
def read_unlabeled_samples(
    path: Path, modalities: Sequence[str], manifest: Manifest | None = None, **options: Any
) -> Iterator[Iterable[Sample]]:
    """Yield the samples of `path` in any layout. Labels and splits are optional.

    `manifest` describes the model's training data. With it, samples get their `given_label`.
    """
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    with prefix_errors(path), ExitStack() as exit_stack:
        content = _read_path(
            path,
            ImportOptions(required_modalities=modalities, manifest=manifest, **options),
            exit_stack,
        )
        yield (
            clear_absent_features(sample, content.has_zero_placeholders)
            for sample in content.samples
        )


def _read_path(
    path: Path, options: ImportOptions, exit_stack: ExitStack, is_unzipped: bool = False
) -> DatasetContent:
    for _ in range(MAX_DIRECTORY_DEPTH + 1):
        if not path.is_dir():
            return _read_file(path, options, exit_stack, is_unzipped)
        for layout in DIRECTORY_LAYOUTS:
            if layout.matches_directory(path, options):
                content: DatasetContent = layout.read_directory(path, options)
                return content
        path = _find_only_entry(path)
    raise UserError(
        f"no data is within {MAX_DIRECTORY_DEPTH} directory levels. Pass the file path."
    )


def _read_file(
    path: Path, options: ImportOptions, exit_stack: ExitStack, is_unzipped: bool
) -> DatasetContent:
    if input_files.is_input_file(path):
        return input_files.read_file(path, options)
    with path.open("rb") as file:
        header = file.read(200)
    for pattern, description in UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, header):
            raise UserError(f"it is {description}.")
    if header.startswith(b"PK\x03\x04") and not is_workbook(path):
        if is_unzipped:
            raise UserError(f"its entry {path.name} is a zip inside a zip. Extract the outer zip.")
        return _read_path(
            exit_stack.enter_context(extract_archive(path)), options, exit_stack, is_unzipped=True
        )
    if header.startswith(HDF5_SIGNATURE):
        if path.suffix.lower() == ".csd":
            raise UserError("one .csd file is not enough. Pass the directory of all .csd files.")
        raise UserError(
            "it is an HDF5 file of arrays. Import a table of labels, and pass this file with "
            "--features NAME=FILE."
        )
    if header.startswith(b"\x80") or re.match(rb"\([dl]p\d+\n|[\]}]q.|c[\w.]+\n\w+\n", header):
        return _read_pickle(path, options)
    return table.read_table_file(path, options)


def _find_only_entry(directory: Path) -> Path:
    """Return the only data file in `directory`, else its only subdirectory, else its only zip."""
    entries = list_visible_entries(directory)
    candidates = (
        [entry for entry in entries if re.search(r"(?i)\.(pkl|[ct]sv|parquet|jsonl)$", entry.name)]
        or [entry for entry in entries if entry.is_dir()]
        or [entry for entry in entries if entry.suffix.lower() == ".zip"]
        or [entry for entry in entries if entry.suffix.lower() in (".json", ".xlsx")]
    )
    if len(candidates) != 1:
        names = ", ".join(entry.name for entry in (candidates or entries)[:8]) or "nothing"
        raise UserError(f"the directory is in no known layout. Pass one file. It contains {names}.")
    return candidates[0]


def _read_pickle(path: Path, options: ImportOptions) -> DatasetContent:
    with ThreadPoolExecutor(1) as pool:
        checksum = pool.submit(compute_sha256, path)
        data = load_pickle(path)
    if options.required_modalities and isinstance(data, Mapping) and get_first_split(data) is None:
        data = {"test": add_batch_axis(data, path.stem)}  # the arrays of one split
    for layout in PICKLE_LAYOUTS:
        if layout.matches_pickle(data):
            content: DatasetContent = layout.read_pickle(data, path, checksum.result(), options)
            content.source.sha256 = checksum.result()
            return content
    description = f"the keys {list(data)[:8]}" if isinstance(data, Mapping) else type(data).__name__
    raise UserError(
        f"this pickle is in no known layout: it contains {description}. Expected a dict of "
        "train, valid and test, or a list of (inputs, label, id). Features without splits are "
        "input for `rual predict`."
    )
