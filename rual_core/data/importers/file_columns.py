"""Detection of a table's image and clip columns, and resolution of their cells to files."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rual_core.data.importers.archive import list_visible_entries
from rual_core.data.importers.file_cells import FileSource
from rual_core.data.importers.media_directory import MediaIndex, has_media_suffix
from rual_core.data.importers.vector_cells import find_first_cell, is_blank, resolve_path
from rual_core.data.tables import Table

IMAGE_FILE_PATTERN = re.compile(r"(?i)\S.*\.(jpe?g|png|gif|webp|bmp|tiff?)")
MAX_INSPECTED_CELLS = 20


def is_image_cell(cell: Any) -> bool:
    return isinstance(cell, str) and bool(IMAGE_FILE_PATTERN.fullmatch(cell)) and "://" not in cell


def resolve_file_cell(cell: Any, directory: Path) -> FileSource:
    if isinstance(cell, dict):  # Hugging Face datasets store a file in Parquet as a struct
        cell = cell.get("bytes") or cell.get("path")
    if is_blank(cell):
        return None
    return (cell or None) if isinstance(cell, bytes) else resolve_path(directory, str(cell))


def find_image_directory(table: Table, column: str, directory: Path) -> Path:
    """Return `directory`, unless the images are only in exactly one of its subdirectories."""
    names = []
    for cell in table.iter_cells(column):
        names += [cell] if isinstance(cell, str) and not is_blank(cell) else []
        if len(names) == MAX_INSPECTED_CELLS or isinstance(cell, bytes | dict):
            break
    if not names or _has_existing_file(names, directory):
        return directory
    matches = [
        entry for entry in list_visible_entries(directory) if _has_existing_file(names, entry)
    ]
    return matches[0] if len(matches) == 1 else directory


def is_media_column(table: Table, column: str, directory: Path) -> bool:
    """Return whether `column` names clips, of which at least one exists."""
    first_cell = find_first_cell(table, column)
    name = first_cell.get("path") if isinstance(first_cell, dict) else first_cell
    return (
        isinstance(name, str)
        and has_media_suffix(name.strip())
        and _has_existing_file(table.iter_cells(column), directory)
    )


def iterate_clip_cells(table: Table, column: str, directory: Path) -> Iterable[FileSource]:
    """A cell that is neither a file nor a name with a media suffix is matched like an id."""
    load_index = cache(lambda: MediaIndex(directory))
    for cell in table.iter_cells(column):
        source = resolve_file_cell(cell, directory)
        is_id = isinstance(source, Path) and not (has_media_suffix(source.name) or _is_file(source))
        yield load_index().find_clip(str(cell).strip()) if is_id else source


def match_clips(ids: Sequence[str], directory: Path) -> list[FileSource]:
    index = MediaIndex(directory)
    return [index.find_clip(sample_id) for sample_id in ids]


def _has_existing_file(cells: Iterable[Any], directory: Path) -> bool:
    sources = (resolve_file_cell(cell, directory) for cell in cells)
    return any(
        _is_file(source) if isinstance(source, Path) else source is not None for source in sources
    )


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (before Python 3.14, Path's raises for a long name)
