"""Sources of runs: a fixed list here, and a sweep's search in `sweep/search.py`."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from filelock import BaseFileLock, FileLock, Timeout

from rual_core.files import get_home
from rual_core.training.history import History
from rual_platform.errors import Failures
from rual_platform.log import ThrottledLogger
from rual_platform.runs.spec import RunSpec
from rual_platform.tracking.run_log import get_completed_suites, is_finished
from rual_platform.tracking.tracker import Tracker


class RunQueue(ABC):
    def __init__(self, parent_id: str | None) -> None:
        self.parent_id = parent_id
        self.failures: Failures = {}
        self.active_count = 0
        """Runs that the runner has taken and that have not ended."""

    @property
    @abstractmethod
    def waiting_count(self) -> int:
        """Runs that have not been taken."""

    @abstractmethod
    def take_run(self) -> RunSpec | None:
        """Return None if no run can start now."""

    @abstractmethod
    def on_run_end(self, spec: RunSpec) -> None:
        """Called once MLflow has recorded how the run ended."""

    def should_prune(self, spec: RunSpec, history: History) -> bool:
        return False


def get_run_lock(key: str) -> BaseFileLock:
    return FileLock(get_home() / "runs" / f"{key}.lock", blocking=False)


class FixedRunQueue(RunQueue):
    """It waits for a run that another command is executing, and then reuses it."""

    def __init__(self, tracker: Tracker, specs: Iterable[RunSpec], parent_id: str | None) -> None:
        super().__init__(parent_id)
        self._tracker, self._waiting = tracker, deque(specs)
        self._locks: dict[str, BaseFileLock] = {}
        self._wait_logger = ThrottledLogger(delay=0)

    @property
    def waiting_count(self) -> int:
        return len(self._waiting)

    def take_run(self) -> RunSpec | None:
        for _ in range(len(self._waiting)):
            spec = self._waiting.popleft()
            lock = get_run_lock(spec.key)
            try:
                lock.acquire()
            except Timeout:
                self._waiting.append(spec)
                continue
            if not is_finished(run := self._tracker.find_run("key", spec.key), spec.suites):
                self._locks[spec.key] = lock
                if run and not spec.has_weights:  # retraining may give another model
                    return replace(spec, suites=spec.suites | get_completed_suites(run))
                return spec
            lock.release()
        if self._waiting:
            self._wait_logger.log(
                f"Waiting for another command, which has {self._waiting[0].name}."
            )
        return None

    def on_run_end(self, spec: RunSpec) -> None:
        self._locks.pop(spec.key).release()

    def close(self) -> None:
        """Release the locks of interrupted runs."""
        while self._locks:
            self._locks.popitem()[1].release()
