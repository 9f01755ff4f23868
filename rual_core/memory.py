"""glibc allocator tuning for batch loops, and reporting of out-of-memory errors."""

import ctypes
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rual_core.errors import RunError

TRIM_THRESHOLD, MMAP_MAX = -1, -4
TRIM_INTERVAL = 32


@contextmanager
def report_out_of_memory() -> Iterator[None]:
    """Turn a failed allocation on the host into a RunError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has no exception type for its CPU allocator.
        if isinstance(error, RuntimeError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise RunError(
            "The model ran out of memory. Lower its width, train.batch_size or text.max_tokens, "
            "or shorten the longest sequences."
        ) from None


def iterate_reusing_memory[T](batches: Iterable[T]) -> Iterator[T]:
    """Yield `batches`, keeping freed memory in the process for the next batch.

    A CPU batch frees up to 1 GB, which glibc would return to the OS. The heap is trimmed every
    TRIM_INTERVAL batches to limit fragmentation.
    """
    if platform.libc_ver()[0] != "glibc":
        yield from batches
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(MMAP_MAX, 0)
    libc.mallopt(TRIM_THRESHOLD, 2**31 - 1)
    for batch_count, batch in enumerate(batches, 1):
        yield batch
        if not batch_count % TRIM_INTERVAL:
            libc.malloc_trim(0)
