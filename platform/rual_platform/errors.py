"""Failures of runs."""

import traceback
from collections import defaultdict
from collections.abc import Mapping

MAX_FRAMES = 5
Failures = dict[str, BaseException]
"""By run name."""


class CrashError(Exception):
    """A run lost a process or ran out of GPU memory. A retry may succeed."""


class CodeError(Exception):
    """A run raised an error that a retry would raise again, such as a bug in a user's model."""


class RunsFailedError(Exception):
    """Some runs failed. The CLI exits with status 1."""

    def __init__(self, failures: Mapping[str, object]) -> None:
        names_by_cause = defaultdict(list)
        for name, error in failures.items():
            names_by_cause[str(error)].append(name)
        super().__init__(
            "\n".join(
                f"{first}{f' and {len(rest)} more' * bool(rest)} failed: {cause}"
                for cause, (first, *rest) in names_by_cause.items()
            )
        )


def format_traceback(error: Exception) -> str:
    """Format the innermost frames outside torch, and the message."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if "-packages/torch/" not in frame.filename]
    lines = *traceback.format_list(frames[-MAX_FRAMES:]), *traceback.format_exception_only(error)
    return "\n" + "".join(lines).rstrip()


def get_last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2][:200]
