"""Loading and validation of the image or clip of each row."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Literal, NamedTuple

from rual_core.data.images import decode_image
from rual_core.data.importers.invalid_rows import RowProblem
from rual_core.data.media import MediaInfo, probe_media, read_media_file
from rual_core.errors import UserError

MAX_THREADS = 8
ROWS_PER_BATCH = 64
FileKind = Literal["image", "clip"]
HINTS = {
    "image": " Pass the images' directory with --images DIR, or their column with --ignore NAME.",
    "clip": " Check --media DIR, and choose the file names with --column media=NAME.",
}


class UnmatchedFile(NamedTuple):
    """Replaces the path of a row whose id matches no file."""

    reason: str


FileSource = bytes | Path | UnmatchedFile | None
"""A file's content or path. None is an absent modality."""


class FileInspection(NamedTuple):
    digest: bytes = b""
    """Empty if the file is absent or invalid."""
    media_info: MediaInfo | None = None
    problem: RowProblem | None = None


def inspect_files(sources: Iterable[FileSource], kind: FileKind) -> Iterator[FileInspection]:
    """Decode or probe each file once. A thread holds one file's content at a time."""
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        for batch in batched(sources, ROWS_PER_BATCH):
            yield from pool.map(partial(_inspect_file, kind=kind), batch)


def read_file(source: FileSource, kind: FileKind) -> bytes | None:
    """Return the content of a file that `inspect_files` accepted."""
    try:
        return _read_content(source, kind)
    except OSError as error:
        raise UserError(f"{_describe_error(error, source, kind)}.") from None


def load_valid_file(source: FileSource, kind: FileKind) -> tuple[bytes | None, MediaInfo | None]:
    """Return the content of one file and, for a clip, its streams."""
    inspection = _inspect_file(source, kind)
    if inspection.problem:
        raise UserError(f"{inspection.problem.reason}.")
    return read_file(source, kind), inspection.media_info


def _inspect_file(source: FileSource, kind: FileKind) -> FileInspection:
    if isinstance(source, UnmatchedFile):
        return FileInspection(
            problem=RowProblem(f"with a missing {kind}", source.reason, HINTS[kind])
        )
    try:
        if (content := _read_content(source, kind)) is None:
            return FileInspection()
        if kind == "image":
            decode_image(content)
        info = probe_media(content) if kind == "clip" else None
    except (OSError, ValueError) as error:
        state = "a missing" if isinstance(error, FileNotFoundError) else "an unreadable"
        reason = _describe_error(error, source, kind)
        return FileInspection(problem=RowProblem(f"with {state} {kind}", reason, HINTS[kind]))
    return FileInspection(hashlib.sha256(content).digest(), info)


def _read_content(source: FileSource, kind: FileKind) -> bytes | None:
    if isinstance(source, UnmatchedFile):
        raise FileNotFoundError(source.reason)
    if isinstance(source, Path):
        return read_media_file(source) if kind == "clip" else source.read_bytes()
    return source


def _describe_error(error: Exception, source: FileSource, kind: FileKind) -> str:
    path_note = f" {source}" if isinstance(source, Path) else ""
    return f"cannot read the {kind}{path_note}: {getattr(error, 'strerror', None) or error}"
