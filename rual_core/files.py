"""The RUAL home directory, and atomic file writes."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


def get_home() -> Path:
    """Return the directory of all datasets, caches, weights and results, created with mode 0700.

    An existing default directory becomes private too. An existing RUAL_HOME keeps its mode.
    """
    configured_path = os.environ.get("RUAL_HOME")
    directory = Path(configured_path or "~/.rual").expanduser().resolve()
    with suppress(OSError):  # read-only commands still work, and a write reports its own error
        if not directory.exists():
            directory.mkdir(mode=0o700, parents=True)
        elif not configured_path and (mode := directory.stat().st_mode) & 0o077:
            directory.chmod(mode & 0o700)
    return directory


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    with create_partial_directory(path) as directory:
        yield (temporary_path := Path(directory, path.name))
        temporary_path.replace(path)


def create_partial_directory(path: Path) -> TemporaryDirectory[str]:
    path.parent.mkdir(parents=True, exist_ok=True)
    return TemporaryDirectory(".partial", f".{path.name}.", path.parent)


def discard_partial(path: Path) -> None:
    """Delete partial directories left by killed writers. Only `path`'s sole writer may call it."""
    for directory in path.parent.glob(f".{path.name}.*.partial"):
        shutil.rmtree(directory, ignore_errors=True)
