"""The platform's logger. It writes to stderr, unless the CLI or a user replaces its handler."""

import logging
import sys
import time
from typing import NamedTuple

THROTTLE_SECONDS = 30


class Progress(NamedTuple):
    """The `progress` attribute of a log record. The CLI draws a bar for each `task_id`."""

    task_id: str
    description: str
    completed: int
    total: int | None
    """None when the task has ended."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # a notebook replaces sys.stderr


logger = logging.getLogger("rual_platform")
logger.addHandler(_StderrHandler())
logger.setLevel(logging.INFO)
logger.propagate = False


class ThrottledLogger:
    """Logs at most one message every THROTTLE_SECONDS, and none before `delay` seconds."""

    def __init__(self, delay: float = THROTTLE_SECONDS) -> None:
        self._next_time = time.monotonic() + delay

    def log(self, message: str, progress: Progress | None = None) -> None:
        """A suppressed message is logged at DEBUG."""
        if is_due := time.monotonic() >= self._next_time:
            self._next_time = time.monotonic() + THROTTLE_SECONDS
        logger.log(logging.INFO if is_due else logging.DEBUG, message, extra={"progress": progress})


def update_progress(task_id: str, description: str, completed: int, total: int | None) -> None:
    logger.debug(description, extra={"progress": Progress(task_id, description, completed, total)})


def end_progress(task_id: str) -> None:
    update_progress(task_id, "", 0, None)
