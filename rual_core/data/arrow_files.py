"""Memory-mapped Arrow IPC files with a checksum.

A file ends with an empty batch, whose metadata holds the values computed after the last row.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa

from rual_core.errors import DamagedFileError, UserError
from rual_core.hashing import compute_checksum, compute_file_checksum


def write_arrow(
    path: Path,
    batches: Iterable[pa.RecordBatch],
    format_version: int,
    get_metadata: Callable[[], Mapping[str, str]] = dict,
) -> None:
    """Write `batches` one at a time. `get_metadata` is called after the last one."""
    batches = iter(batches)
    if (first_batch := next(batches, None)) is None:
        raise UserError("The data has no samples.")
    schema = first_batch.schema.with_metadata({"format": str(format_version)})
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, schema) as writer:
        for batch in chain([first_batch], batches):
            writer.write_batch(batch)
        metadata = {**get_metadata(), "checksum_size": str(sink.tell())}
        metadata["checksum"] = _compute_arrow_checksum(path, metadata)
        writer.write_batch(pa.RecordBatch.from_pylist([], schema), metadata)


def read_metadata(file: pa.NativeFile) -> dict[str, str]:
    """Return the schema's `format` and the last batch's metadata, without reading any row."""
    reader = pa.ipc.open_file(file)
    last_batch = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1)
    metadata = reader.schema.metadata | dict(last_batch.custom_metadata or {})
    return {key.decode(): value.decode() for key, value in metadata.items()}


def map_arrow(path: Path, has_checksum: bool = True) -> pa.Table:
    """Verify the file and map it without copying. Raise DamagedFileError if it is corrupt."""
    file = pa.memory_map(str(path))
    with report_damage(path):
        if has_checksum:
            metadata = read_metadata(file)
            if metadata["checksum"] != _compute_arrow_checksum(path, metadata):
                raise ValueError("its checksum does not match")
        table = pa.ipc.open_file(file).read_all()
        table.validate(full=not has_checksum)
    return table


@contextmanager
def report_damage(path: object) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged ({error}).") from None


def _compute_arrow_checksum(path: Path, metadata: Mapping[str, str]) -> str:
    values = [metadata[key] for key in sorted(metadata.keys() - {"checksum", "format"})]
    content_checksum = compute_file_checksum(path, int(metadata["checksum_size"]))
    return compute_checksum(value.encode() for value in (content_checksum, *values))
