"""Derived sequences, computed once and shared by every run that has the same inputs."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from rual_core.data.arrow_files import map_arrow, write_arrow
from rual_core.data.sequences import Sequences, to_arrow
from rual_core.errors import DamagedFileError
from rual_core.files import get_home, write_atomically
from rual_core.hashing import hash_values
from rual_core.packed import Packed, copy_to_device
from rual_core.storage import get_shared_storage, get_storage_path, lock_for_writing
from rual_core.versions import FEATURE_SOURCES, FEATURE_VERSION, hash_edits

FORMAT = 2


def get_cache_path(prefix: str, *inputs: Any) -> Path:
    key = hash_values(FORMAT, FEATURE_VERSION, hash_edits(FEATURE_SOURCES), *inputs)
    return get_home() / "cache" / f"{prefix}-{key}.arrow"


def load_or_compute(path: Path, compute: Callable[[], Iterable[Packed]]) -> Sequences:
    """Load the local copy, else the shared copy, else compute. Corrupt copies are replaced."""
    shared_path = get_storage_path(path)
    if shared_path.exists() and (sequences := _read_if_intact(path)):
        return sequences
    with lock_for_writing(path), torch.no_grad():  # the previous lock holder may have written it
        sequences = _read_if_intact(path)
        if not sequences and get_shared_storage() and shared_path.exists():
            with suppress(FileNotFoundError):  # another node may discard a chunk meanwhile
                shared_path.download(path)
            if not (sequences := _read_if_intact(path)):
                shared_path.delete()
        if not sequences:
            with write_atomically(path) as temporary_path:
                write_sequences(temporary_path, compute())
        if not shared_path.exists():
            shared_path.upload(path)
    return sequences or read_sequences(path)


def _read_if_intact(path: Path) -> Sequences | None:
    with suppress(DamagedFileError, FileNotFoundError):
        return read_sequences(path)
    return None


def write_sequences(path: Path, batches: Iterable[Packed]) -> None:
    write_arrow(path, map(_create_record_batch, batches), FORMAT)


def read_sequences(path: Path) -> Sequences:
    return Sequences(map_arrow(path)["steps"])


def pack_rows(sequences: Sequences, rows: np.ndarray, device: torch.device) -> Packed:
    values, lengths = sequences.take(rows)
    steps = copy_to_device(values, device)
    if steps.dtype == torch.int64:  # token ids
        steps = steps[:, 0]
    return Packed.from_lengths(
        steps.view(torch.bfloat16) if steps.dtype == torch.int16 else steps, lengths
    )


def _create_record_batch(batch: Packed) -> pa.RecordBatch:
    steps = batch.values.cpu()
    steps = steps[:, None] if steps.ndim == 1 else steps
    if steps.dtype == torch.bfloat16:  # Arrow and NumPy have no bf16, so it is stored as int16
        steps = steps.view(torch.int16)
    return pa.record_batch({"steps": to_arrow(steps.numpy(), batch.lengths)})
