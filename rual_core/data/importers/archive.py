"""Validated extraction of a zip archive into a temporary directory."""

import lzma
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from zipfile import BadZipFile, ZipFile

from rual_core.errors import UserError
from rual_core.storage import create_scratch_directory

MAX_COMPRESSION_RATIO = 200
RATIO_EXEMPT_BYTES = 1 << 28
MAX_DIRECTORY_DEPTH = 32


def list_visible_entries(directory: Path) -> list[Path]:
    return sorted(
        entry for entry in directory.iterdir() if not entry.name.startswith((".", "__MACOSX"))
    )


@contextmanager
def extract_archive(path: Path) -> Iterator[Path]:
    with create_scratch_directory("unzip") as directory:
        try:
            with ZipFile(path) as archive:
                _validate_archive(archive, path.stat().st_size, shutil.disk_usage(directory).free)
                archive.extractall(directory)
        except (
            BadZipFile,
            EOFError,
            OSError,
            RuntimeError,
            ValueError,
            lzma.LZMAError,
            zlib.error,
        ) as error:
            raise UserError(f"cannot extract it ({error}). The file may be truncated.") from None
        yield directory


def _validate_archive(archive: ZipFile, compressed_bytes: int, free_bytes: int) -> None:
    names = archive.namelist()
    for name in names:
        entry = PureWindowsPath(name)  # parses both separators and drive letters
        if entry.anchor or ".." in entry.parts:
            raise UserError(f"refused: its entry {name!r} is outside the extraction directory.")
        if len(entry.parts) > MAX_DIRECTORY_DEPTH:
            raise UserError(
                f"refused: its entry {name[:60]!r} is over {MAX_DIRECTORY_DEPTH} directories deep."
            )
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise UserError("it is a spreadsheet or document. Save it as .xlsx or CSV (UTF-8).")
    if all(name.endswith(".npy") for name in names):
        raise UserError(
            "it contains NumPy arrays. Import a table, and pass this file with --features."
        )
    if any(name.endswith("/data.pkl") for name in names) and any(
        name.endswith("/version") for name in names
    ):
        raise UserError("it was written by torch.save, which is not a supported layout.")
    extracted_bytes = sum(member.file_size for member in archive.infolist())
    if extracted_bytes > min(
        free_bytes, max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes)
    ):
        raise UserError(
            f"it extracts to {extracted_bytes / 1e9:.1f} GB, which exceeds the free disk space or "
            f"{MAX_COMPRESSION_RATIO} times its size. If that is expected, extract it manually."
        )
