"""Where a command keeps its results. `rual_core` reads RUAL_HOME and RUAL_STORAGE."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rual_core.errors import UserError


def check_persistent(path: Path | None) -> Path | None:
    """Return `path`, unless it is in the directory that `ray job submit` unpacked."""
    if path and "working_dir_files" in path.expanduser().resolve().parts:
        raise UserError(
            f"Ray deletes a job's working directory, and {path} is in it. Use an absolute path."
        )
    return path


def set_storage(storage: str | Path | None) -> None:
    if storage:
        check_persistent(None if "://" in str(storage) else Path(storage))
        os.environ["RUAL_STORAGE"] = str(storage)


@contextmanager
def restore_environment() -> Iterator[None]:
    """Undo the block's changes to environment variables, which would affect a caller's own code."""
    saved = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update(saved)


@contextmanager
def use_storage(storage: str | Path | None) -> Iterator[None]:
    """Use `storage` in the block. With None, RUAL_STORAGE applies."""
    with restore_environment():
        set_storage(storage)
        yield
