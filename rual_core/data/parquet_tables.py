"""Streaming reader for the columns of a Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rual_core.errors import UserError


def read_parquet_layout(path: Path) -> tuple[list[str], int]:
    """Return the column names as stored, and the row count."""
    with _translate_parquet_errors():
        return pq.read_schema(path).names, pq.read_metadata(path).num_rows


def iterate_parquet_cells(path: Path, name: str) -> Iterator[Any]:
    # With a buffer, pages are read as they are needed, however large a row group is.
    with (
        _translate_parquet_errors(),
        pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file,
    ):
        for batch in file.iter_batches(512, columns=[name], use_threads=False):
            yield from _convert_arrow_cells(batch.column(0))


@contextmanager
def _translate_parquet_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"not a whole Parquet file ({error}).") from None


def _convert_arrow_cells(column: pa.Array) -> list[Any]:
    """Return the cells. Lists of equal-width vectors become arrays, as Python floats are slow."""
    if hasattr(column.type, "value_field") and hasattr(column.type.value_type, "value_field"):
        steps = column.flatten()
        widths = np.unique(pc.list_value_length(steps).fill_null(0))
        if len(widths) == 1 and widths[0]:
            values = steps.flatten().to_numpy(zero_copy_only=False).reshape(-1, widths[0])
            return np.split(values, np.cumsum(pc.list_value_length(column).fill_null(0))[:-1])
    cells: list[Any] = column.to_pylist()
    return cells
