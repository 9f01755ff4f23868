"""Hashes for result keys, and checksums that detect corruption of stored files."""

import hashlib
import json
import mmap
from collections.abc import Buffer, Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import xxhash


def hash_values(*parts: Any) -> str:
    """Return a short, stable hash of JSON-serializable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache  # a process keeps running the code that it imported
def hash_core_source() -> str:
    """Hash the source files of `rual_core`, comments included."""
    return hash_values(
        [compute_sha256(path) for path in sorted(Path(__file__).parent.rglob("*.py"))]
    )


def compute_checksum(buffers: Iterable[Buffer]) -> str:
    hasher = xxhash.xxh3_128()
    for buffer in buffers:
        hasher.update(memoryview(buffer))
    return hasher.hexdigest()


def compute_file_checksum(path: Path, size: int | None = None) -> str:
    """Hash the first `size` bytes, or all. An unchanged file is read once per process."""
    status = path.stat()
    size = status.st_size if size is None else min(size, status.st_size)
    return _hash_prefix(path, size, status.st_ino, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _hash_prefix(path: Path, size: int, *_file_version: int) -> str:
    if not size:
        return compute_checksum([])
    with path.open("rb") as file, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as data:
        return compute_checksum([data])
