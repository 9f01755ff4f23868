"""Variable-length sequences of vectors, unpadded, in memory-mapped Arrow columns."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa


def to_arrow(values: np.ndarray, lengths: np.ndarray) -> pa.Array:
    """Convert (steps, width) `values` and (samples,) `lengths` to a column of lists of vectors."""
    steps = pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), steps)


class Sequences:
    """Zero-copy random access to a column written by `to_arrow`. An absent row has no steps."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.column = column
        self.width: int = column.type.value_type.list_size
        self._values = [
            chunk.flatten().flatten().to_numpy().reshape(-1, self.width) for chunk in column.chunks
        ]
        lengths = [chunk.value_lengths().to_numpy() for chunk in column.chunks]
        self.lengths = np.concatenate(lengths)
        self._chunk_indices = np.repeat(
            np.arange(len(lengths)), [len(chunk_lengths) for chunk_lengths in lengths]
        )
        self._end_offsets = np.concatenate([np.cumsum(chunk_lengths) for chunk_lengths in lengths])

    @classmethod
    def from_parts(cls, parts: Iterable["Sequences"]) -> "Sequences":
        return cls(pa.chunked_array([chunk for part in parts for chunk in part.column.chunks]))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> np.ndarray:
        end = self._end_offsets[row]
        return self._values[self._chunk_indices[row]][end - self.lengths[row] : end]

    def drop_zero_rows(self) -> None:
        """Set the length of each all-zero row to 0."""
        nonzero = np.concatenate([values.any(1) for values in self._values])
        counts = np.r_[0, nonzero.cumsum()]
        ends = self.lengths.cumsum()
        self.lengths = np.where(counts[ends] > counts[ends - self.lengths], self.lengths, 0)

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the concatenated (steps, width) values of `rows`, and their lengths."""
        return np.concatenate([self[row] for row in rows]), self.lengths[rows]


def iterate_batches(rows: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
