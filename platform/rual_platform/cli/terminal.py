"""Terminal output. Results go to stdout, and log messages and progress bars to stderr."""

import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

from rual_platform.log import Progress, logger

# Without markup, brackets and colons in a user's text stay as written.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def make_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(*header, box=box.SIMPLE_HEAD, show_header=any(header))
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row))
    return table


class ProgressBarHandler(logging.Handler):
    """Prints messages above a bar for each task in progress."""

    def __init__(self) -> None:
        super().__init__()
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=stderr,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._task_ids: dict[str, progress.TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if update := getattr(record, "progress", None):
            self._update_bar(update)
        elif record.levelno >= logging.INFO:
            stderr.print(record.getMessage())

    def close(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()
        super().close()

    def _update_bar(self, update: Progress) -> None:
        if update.total is None:
            if update.task_id in self._task_ids:
                self._bars.remove_task(self._task_ids.pop(update.task_id))
                if not self._task_ids:
                    self._bars.stop()
            return
        if update.task_id not in self._task_ids:
            self._task_ids[update.task_id] = self._bars.add_task(update.description)
            self._bars.start()
        self._bars.update(
            self._task_ids[update.task_id],
            description=update.description,
            completed=update.completed,
            total=update.total,
        )


def enable_progress_bars() -> None:
    """Only on a terminal. A job's log gets the default handler's throttled lines."""
    if stderr.is_terminal:
        logger.handlers = [ProgressBarHandler()]
        logger.setLevel(logging.DEBUG)
