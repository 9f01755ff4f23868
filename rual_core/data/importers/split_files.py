"""Importer for a directory with one table per split, such as MELD's `train_sent_emo.csv`."""

import filecmp
import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from rual_core.data.importers.archive import list_visible_entries
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.table import build_table_content, check_table_options
from rual_core.data.importers.table_roles import open_table
from rual_core.data.manifest import SPLITS
from rual_core.data.samples import DatasetContent
from rual_core.data.splits import SPLIT_BY_ALIAS
from rual_core.data.tables import Table
from rual_core.errors import UserError, prefix_errors

PRIMARY_SUFFIXES = ".csv", ".tsv", ".parquet", ".jsonl"
TABLE_SUFFIXES = *PRIMARY_SUFFIXES, ".json", ".xlsx", ".txt"


def matches_directory(directory: Path, options: ImportOptions) -> bool:
    split_files = _find_split_files(directory)
    # Beside a directory's only table, files such as train.txt are lists of ids.
    tables = [
        path
        for path in list_visible_entries(directory)
        if path.suffix.lower() in (*PRIMARY_SUFFIXES, ".pkl")
    ]
    return len(split_files) > 1 and len(tables) != 1


def read_directory(directory: Path, options: ImportOptions) -> DatasetContent:
    check_table_options(options)
    split_files = _find_split_files(directory)
    if "train" not in split_files and not options.required_modalities:
        raise UserError("no table's file name contains train.")
    tables, role_columns, file_splits = {}, dict[str, str](), []
    for split, (path, *other_paths) in split_files.items():
        for other_path in other_paths:
            if not filecmp.cmp(path, other_path, shallow=False):
                raise UserError(
                    f"{path.name} and {other_path.name} differ, and both are named for the "
                    f"{split} split. Merge them, or move one out of the directory."
                )
        with prefix_errors(path.name):
            tables[path.name], file_roles = open_table(path, options)
            for role, name in file_roles.items():
                if role_columns.setdefault(role, name) != name:
                    raise UserError(
                        f"its {role} column is {name!r}, but an earlier file's is "
                        f"{role_columns[role]!r}. Use the same column names in all files."
                    )
        file_splits += [split] * len(tables[path.name].rows)
    for file_name, table in tables.items():
        if "text" in role_columns and role_columns["text"] not in table.names:
            raise UserError(f"{file_name} lacks the text column {role_columns['text']!r}.")
    table = _concatenate_tables(tables)
    return build_table_content(table, role_columns, directory, options, file_splits)


def _get_split(path: Path) -> str | None:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.stem).lower())
    splits = {SPLIT_BY_ALIAS[word] for word in words if word in SPLIT_BY_ALIAS}
    return splits.pop() if len(splits) == 1 else None


def _find_split_files(directory: Path) -> dict[str, list[Path]]:
    """Return the files of each split. JSON, Excel and .txt files count if there are no others."""
    entries = [path for path in list_visible_entries(directory) if not path.name.startswith("~$")]
    paths: Sequence[Path] = []
    for suffixes in PRIMARY_SUFFIXES, TABLE_SUFFIXES:
        if len(paths) < 2:
            paths = [
                path for path in entries if path.suffix.lower() in suffixes and _get_split(path)
            ]
    files = {split: [path for path in paths if _get_split(path) == split] for split in SPLITS}
    return {split: paths for split, paths in files.items() if paths}


def _concatenate_tables(tables: dict[str, Table]) -> Table:
    """Join the rows of `tables`, given by file name. A column that a file lacks is empty."""
    names = list(dict.fromkeys(name for table in tables.values() for name in table.names if name))

    def read_column(index: int) -> Iterator[Any]:
        for table in tables.values():
            has_column = names[index] in table.names
            yield from (
                table.iter_cells(names[index]) if has_column else repeat(None, len(table.rows))
            )

    rows = [f"{row} of {file_name}" for file_name, table in tables.items() for row in table.rows]
    encoding = max(table.encoding for table in tables.values())
    return Table(names, rows, read_column, next(iter(tables.values())).file_format, encoding)
