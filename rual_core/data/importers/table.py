"""Importer for tables with a label and any modalities in each row."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.sample_columns import SampleColumns
from rual_core.data.importers.sample_ids import build_sample_ids
from rual_core.data.importers.table_modalities import ModalityFinder
from rual_core.data.importers.table_roles import make_column_hint, open_table
from rual_core.data.importers.vector_cells import (
    find_first_cell,
    is_vector_cell,
    read_vector_column,
)
from rual_core.data.manifest import Source
from rual_core.data.samples import DatasetContent
from rual_core.data.tables import Table
from rual_core.errors import UserError
from rual_core.hashing import compute_sha256

TABLE_OPTIONS = (
    *("column", "no_header", "ignore", "features", "feature_columns", "skip_invalid"),
    *("images", "media", "transcribe", "transcriber"),
)


def check_table_options(options: ImportOptions) -> None:
    options.check_supported("a table", *TABLE_OPTIONS)
    for flag, directory in ("--images", options.images), ("--media", options.media):
        if directory and not Path(directory).is_dir():
            raise UserError(f"{flag} {directory} is not a directory.")


def read_table_file(path: Path, options: ImportOptions) -> DatasetContent:
    check_table_options(options)
    content = build_table_content(*open_table(path, options), path.parent, options)
    if not options.required_modalities:
        content.source.sha256 = compute_sha256(path)
    return content


def build_table_content(
    table: Table,
    role_columns: dict[str, str],
    directory: Path,
    options: ImportOptions,
    file_splits: Sequence[str] = (),
) -> DatasetContent:
    """Paths in cells are relative to `directory`. `file_splits` has each row's default split."""
    empty_column = [""] * len(table.rows)
    cells_by_role = {
        role: table.get_texts(name) if role == "text" else table.read_identifiers(name)
        for role, name in role_columns.items()
        if role not in ("image", "media", "label")
    }
    used_columns = {"", *role_columns.values(), *options.ignored_names}
    free_columns = [name for name in dict.fromkeys(table.names) if name not in used_columns]
    ids, dialogues = build_sample_ids(
        table, cells_by_role, file_splits or empty_column, free_columns
    )
    splits = cells_by_role.get("split")
    if file_splits:
        splits = [
            cell or split for cell, split in zip(splits or empty_column, file_splits, strict=True)
        ]

    def get_groups(*roles: str) -> dict[str, list[str]]:
        return {role_columns[role]: cells_by_role[role] for role in roles if role in role_columns}

    columns = SampleColumns(
        table.rows,
        ids or [str(index) for index in range(len(table.rows))],
        cells_by_role.get("text", empty_column),
        _read_raw_labels(table, role_columns.get("label"), directory, options),
        splits,
        get_groups("group", "video") | dialogues | get_groups("speaker"),
    )
    free_columns = [name for name in free_columns if name not in dialogues]
    finder = ModalityFinder(table, role_columns, free_columns, directory, ids is not None, options)
    finder.attach_modalities(columns)
    if not (columns.features or columns.images or columns.media or "text" in role_columns):
        raise UserError(
            "the table has no text column and no other modality. Its columns are "
            f"{table.names[:20]}.{make_column_hint(options)} Other modalities come from --features "
            "or --media."
        )
    source = Source(layout="table", unused_columns=finder.unused_columns)
    if options.required_modalities:
        return columns.build_unlabeled_content(source, options)
    table.check_repeated_header(
        *(role_columns[role] for role in ("text", "label") if role in role_columns)
    )
    if not role_columns["label"].isdigit():
        source.label_column = role_columns["label"]
    if table.encoding == "cp1252":  # unlike UTF-16, it has no byte order mark
        columns.notes.append("The table was decoded as Windows-1252.")
    return columns.build_content(source, options)


def _read_raw_labels(
    table: Table, name: str | None, directory: Path, options: ImportOptions
) -> Sequence[Any]:
    try:
        if name and is_vector_cell(find_first_cell(table, name)):
            return list(read_vector_column(table, name, directory))
        if name:
            return table.read_identifiers(name)
    except UserError:
        if not options.required_modalities:
            raise
    return [None] * len(table.rows)
