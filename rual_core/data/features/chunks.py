"""Encoder outputs in chunks of rows: the unit that workers share, and that a kill can lose."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from rual_core.data.features.cache import get_cache_path, load_or_compute
from rual_core.data.features.corruptions import Corruption
from rual_core.data.features.processors import NO_CORRUPTION, Processor
from rual_core.data.sequences import Sequences, iterate_batches
from rual_core.data.store import Dataset
from rual_core.memory import iterate_reusing_memory
from rual_core.packed import Packed
from rual_core.progress import ProgressCallback, track_progress
from rual_core.storage import get_storage_path

CHUNK_ROWS = 128


class ChunkedEncoding:
    """One modality's unstandardized features. `key` identifies the data and the encoder."""

    def __init__(
        self, dataset: Dataset, processor: Processor, corruption: Corruption | None, key: str
    ) -> None:
        self._dataset, self._processor, self._corruption = dataset, processor, corruption
        rows = corruption.select_rows(dataset) if corruption else np.arange(len(dataset.labels))
        self._chunk_rows = list(iterate_batches(rows, CHUNK_ROWS))
        self.paths: list[Path] = [
            get_cache_path("chunk", key, corruption and corruption.key, index)
            for index in range(len(self._chunk_rows))
        ]
        self._was_loaded = False

    def list_missing_chunks(self) -> list[int]:
        return [i for i, path in enumerate(self.paths) if not get_storage_path(path).exists()]

    def load_chunk(self, index: int) -> Sequences:
        return load_or_compute(
            self.paths[index], lambda: self._encode_rows(self._chunk_rows[index])
        )

    def load_all(self, on_progress: ProgressCallback) -> Sequences:
        self._was_loaded, task = True, f"encoding {self._processor.spec.name}"
        indices = track_progress(range(len(self.paths)), task, on_progress)
        return Sequences.from_parts(map(self.load_chunk, indices))

    def discard_loaded(self) -> None:
        """Delete the chunks, once what was derived from them is cached."""
        for path in self.paths if self._was_loaded else ():
            get_storage_path(path).delete()
            path.unlink(missing_ok=True)
        self._was_loaded = False

    def _encode_rows(self, rows: np.ndarray) -> Iterator[Packed]:
        processor, corruption = self._processor, self._corruption or NO_CORRUPTION
        batch_size = 8 if processor.device.type == "cpu" else 64

        def prepare_row(row: int) -> object:
            sample = self._dataset.get_sample(row, processor.column)
            return processor.prepare_sample(sample, corruption, row)

        items = prefetch_results(prepare_row, rows.tolist(), 2 * batch_size)
        for batch in iterate_reusing_memory(batched(items, batch_size)):
            yield processor.encode_batch(batch)


def prefetch_results[T, R](
    function: Callable[[T], R], items: Sequence[T], lookahead: int
) -> Iterator[R]:
    """Map in threads while the caller works, at most `lookahead` results ahead of it."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        futures: deque[Future[R]] = deque()
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > lookahead:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
