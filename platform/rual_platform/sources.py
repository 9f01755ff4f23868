"""The location of the running source code, and which of its files are uploaded to a cluster."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import rual_core

CORE, PLATFORM = Path(rual_core.__file__).resolve().parent, Path(__file__).resolve().parent
PACKAGES = CORE, PLATFORM
CHECKOUT = CORE.parent if (CORE.parent / "platform/rual_platform").is_dir() else None


def use_one_checkout() -> None:
    """Re-execute with the `rual_platform` of `rual_core`'s checkout, if another was imported.

    `ray job submit --working-dir .` puts only the root on the path, so a submitted `rual_core`
    would run with the node's installed `rual_platform`.
    """
    if CHECKOUT and (CHECKOUT / "platform/rual_platform").resolve() != PLATFORM:
        path = [str(CHECKOUT / "platform"), str(CHECKOUT), os.environ.get("PYTHONPATH", "")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        os.execv(sys.executable, [sys.executable, "-P", "-m", "rual_platform", *sys.argv[1:]])


@cache
def get_git_commit() -> str:
    """Return the checkout's commit, with `-dirty` if it has changes. Empty without a repository."""
    if CHECKOUT and (CHECKOUT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = "git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"
            result = subprocess.run(command, cwd=CHECKOUT, capture_output=True, check=True)
            return result.stdout.decode().strip()
    return ""


def copy_python_files(package: Path, output_directory: Path) -> Path:
    """Copy only the package's `*.py` files into `output_directory`, and return the copy's path."""
    package_copy = output_directory / package.name
    for source in package.rglob("*.py"):
        relative_path = source.relative_to(package)
        if not any(part.startswith(".") for part in relative_path.parts):
            (package_copy / relative_path).parent.mkdir(parents=True, exist_ok=True)
            source.copy(package_copy / relative_path)
    return package_copy


def find_excluded_path(arguments: Iterable[str], error_message: str) -> str | None:
    """In a Ray job, return the relative path in `error_message` that was not uploaded."""
    if "working_dir_files" not in Path.cwd().parts:
        return None
    for argument in arguments:
        value = argument.rpartition("=")[2]  # --config=PATH, --set KEY=PATH
        if not value or value.startswith(("/", "~")) or "://" in value:
            continue
        path = os.path.normpath(value)
        # A bare word may be a name, such as a dataset's, unless the message starts with it.
        has_path_syntax = re.search(r"/|\.[A-Za-z]\w*$", value)
        is_named = (
            path in error_message if has_path_syntax else error_message.startswith(f"{path} ")
        )
        if is_named and not os.path.lexists(path):
            return value
    return None
