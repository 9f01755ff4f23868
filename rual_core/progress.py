"""Progress callbacks for long-running tasks."""

from collections.abc import Callable, Iterator, Sequence

ProgressCallback = Callable[[str, int, int], None]
"""Called with the task name, the completed count and the total count."""


def do_nothing(*_: object) -> None:
    """The default for every callback."""


def track_progress[T](items: Sequence[T], task: str, on_progress: ProgressCallback) -> Iterator[T]:
    for completed_count, item in enumerate(items):
        on_progress(task, completed_count, len(items))
        yield item
