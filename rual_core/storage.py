"""What the nodes of a cluster share: a mounted directory, or an object store's prefix.

Each node keeps its own copies of datasets and caches in RUAL_HOME, where it can map them.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from filelock import FileLock
from pyarrow import fs

from rual_core.errors import UserError
from rual_core.files import create_partial_directory, discard_partial, get_home, write_atomically


@dataclass(frozen=True)
class StoragePath:
    """A file or directory on a disk or in an object store. Files are replaced atomically."""

    filesystem: fs.FileSystem
    path: str
    scheme: str = ""

    @classmethod
    def from_location(cls, location: "str | Path | StoragePath") -> "StoragePath":
        if isinstance(location, StoragePath):
            return location
        if "://" in str(location):
            return _parse_uri(str(location))
        return cls(fs.LocalFileSystem(), str(Path(location).expanduser().resolve()))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str | Path) -> "StoragePath":
        return replace(self, path=f"{self.path}/{name}")

    def exists(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound)

    def get_stamp(self) -> tuple[int | None, int | None]:
        """Return a value that changes when the file does."""
        info = self.filesystem.get_file_info(self.path)
        return info.size, info.mtime_ns

    def list_names(self) -> list[str]:
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries if not entry.base_name.startswith("."))

    def open(self) -> pa.NativeFile:
        return (
            pa.memory_map(self.path)
            if self.is_local
            else self.filesystem.open_input_file(self.path)
        )

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path)

    def delete_directory(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path)

    def discard_partial(self) -> None:
        if self.is_local:
            discard_partial(Path(self.path))

    def download(self, path: Path) -> None:
        with (
            write_atomically(path) as temporary_path,
            self.open() as source,
            temporary_path.open("wb") as target,
        ):
            shutil.copyfileobj(source, target, 1 << 25)

    def upload(self, path: Path) -> None:
        if self.is_local:
            StoragePath.from_location(path).download(Path(self.path))
        else:
            fs.copy_files(str(path.resolve()), self.path, destination_filesystem=self.filesystem)

    @contextmanager
    def open_local_copy(self) -> Iterator[Path]:
        """Yield the file as a path on this node."""
        if self.is_local:
            yield Path(self.path)
            return
        with TemporaryDirectory() as directory:
            self.download(copy := Path(directory, "copy"))
            yield copy

    @contextmanager
    def open_for_replacement(self) -> Iterator[Path]:
        """Yield a temporary path that replaces the file only if the block succeeds."""
        if self.is_local:
            with write_atomically(Path(self.path)) as temporary_path:
                yield temporary_path
            return
        with TemporaryDirectory() as directory:
            yield (copy := Path(directory, "copy"))
            self.upload(copy)


@cache
def _parse_uri(uri: str) -> StoragePath:
    if "@" in uri or "?" in uri:  # the URI is printed and logged
        raise UserError(
            "--storage takes a path or a URI such as s3://BUCKET/PREFIX, without credentials or a "
            "query. For S3, set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    try:
        filesystem, path = fs.FileSystem.from_uri(uri.rstrip("/"))
        if (bucket := path.partition("/")[0]) and not StoragePath(filesystem, bucket).exists():
            raise OSError("there is no such bucket")
    except (OSError, ImportError, ValueError, pa.ArrowException) as error:
        raise UserError(f"Cannot use the storage {uri}: {error}") from None
    return StoragePath(filesystem, path, uri.partition("://")[0])


def get_shared_storage() -> StoragePath | None:
    """Return RUAL_STORAGE, which `--storage` sets."""
    value = os.environ.get("RUAL_STORAGE")
    return (
        location
        if value
        and (location := StoragePath.from_location(value)) != StoragePath.from_location(get_home())
        else None
    )


def get_storage() -> StoragePath:
    """Return the location of checkpoints."""
    return get_shared_storage() or StoragePath.from_location(get_home())


def get_storage_path(path: Path) -> StoragePath:
    """Return the counterpart in the storage of a file in RUAL_HOME."""
    return get_storage() / path.relative_to(get_home())


@contextmanager
def create_scratch_directory(name: str) -> Iterator[Path]:
    """Yield an empty directory in RUAL_HOME, which one command at a time may use."""
    path = get_home() / "cache" / name
    with lock_for_writing(path), create_partial_directory(path) as directory:
        yield Path(directory)


@contextmanager
def lock_for_writing(path: Path) -> Iterator[None]:
    with FileLock(get_home() / "locks" / f"{path.name}.lock"):
        discard_partial(path)
        yield
