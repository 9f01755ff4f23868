"""The driver: groups a workflow's runs into jobs, retries crashes, and logs to MLflow."""

import signal
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.queue import Empty, Queue

from rual_core.data.catalog import share_dataset
from rual_core.data.features.extractor import get_encoder_cache_paths
from rual_core.errors import UserError
from rual_core.files import get_home
from rual_core.hashing import hash_core_source
from rual_core.registry import list_registered_models
from rual_core.storage import get_shared_storage, get_storage, get_storage_path
from rual_core.training.history import History
from rual_platform.errors import CrashError, get_last_line
from rual_platform.execution.cluster import RAY_SETTINGS, Cluster
from rual_platform.execution.extraction import extract_features
from rual_platform.execution.job import encode_job
from rual_platform.execution.progress import ProgressReporter, format_validation_metrics
from rual_platform.execution.ray_tune import run_tuner
from rual_platform.execution.resources import Placement
from rual_platform.execution.run_queue import RunQueue
from rual_platform.execution.worker import PROGRESS_INTERVAL_SECONDS, WorkerContext
from rual_platform.execution.workflow import Workflow
from rual_platform.log import ThrottledLogger, logger
from rual_platform.runs.events import RunEvent, RunOutcome
from rual_platform.runs.spec import RunSpec
from rual_platform.tracking.run_log import RunLogger
from rual_platform.tracking.tracker import Tracker

MAX_RETRIES = 3
"""Consecutive ones, with no epoch finished between them."""
CAPACITY_INTERVAL_SECONDS = 2
LOST_NODE_TIMEOUT_SECONDS = 120


@dataclass(eq=False)
class _ActiveRun:
    spec: RunSpec
    queue: RunQueue
    log: RunLogger
    is_encoding: bool
    """Whether its frozen features still have to be computed."""
    has_started: bool = False
    epoch_count: int | None = None
    """None until its current job reports."""
    crash_count: int = 0
    is_pruned: bool = False
    job_keys: list[str] | None = None
    """The runs of the job that carries it."""


class Runner[T]:
    def __init__(
        self, cluster: Cluster, placement: Placement, tracker: Tracker, workflow: Workflow[T]
    ) -> None:
        self._cluster, self._placement, self._tracker = cluster, placement, tracker
        self._workflow = workflow
        self._queues: list[RunQueue] = []
        self._results: list[T] = []
        self._active: dict[str, _ActiveRun] = {}
        self._unscheduled: deque[_ActiveRun] = deque()
        """Active runs that no job carries: new ones, and those whose job stopped early."""
        self._deferred_error: Exception | None = None
        self._job_count = self._max_job_count = 0
        self._next_capacity_check = self._next_progress_check = 0.0
        self._progress, self._wait_logger = ProgressReporter(), ThrottledLogger()

    def run_workflow(self, specs: Sequence[RunSpec]) -> T:
        """Return the workflow's result. A failed run stops no other; a UserError stops all."""
        context = self._create_context()
        self._progress_queue = context.progress_queue
        with (marker := get_storage() / context.marker_path).open_for_replacement() as path:
            path.touch()
        try:
            extract_features(self._cluster, context, specs)
            with closing(self._progress), self._defer_interrupt():
                self.poll_state()
                run_tuner(self, context)
        finally:
            marker.delete()
            context.progress_queue.shutdown(force=True)
        return self._results[0]

    @contextmanager
    def _defer_interrupt(self) -> Iterator[None]:
        """On a Ray that outlives the command, turn the first Ctrl-C into an error between steps.

        Tune frees its actors after an Exception, but not after a KeyboardInterrupt.
        """
        if not self._cluster.is_attached or threading.current_thread() != threading.main_thread():
            yield
            return

        def handle_interrupt(*_: object) -> None:
            signal.signal(signal.SIGINT, previous_handler)
            self._deferred_error = InterruptedError()

        previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
        try:
            yield
        except InterruptedError:
            raise KeyboardInterrupt from None
        finally:
            signal.signal(signal.SIGINT, previous_handler)

    def _create_context(self) -> WorkerContext:
        shared_storage = get_shared_storage()
        environment = RAY_SETTINGS | {"RUAL_STORAGE": str(shared_storage or "")}
        if self._cluster.is_local or not shared_storage:  # else each node has its own home
            environment["RUAL_HOME"] = str(get_home())
        driver_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        options = {"num_cpus": 0, "max_restarts": -1, "label_selector": driver_node}
        return WorkerContext(
            self._placement,
            self._cluster.hardware.device,
            hash_core_source(),
            environment,
            f"drivers/{self._tracker.driver}.marker",
            Queue(actor_options=options),
            list_registered_models(),
        )

    @property
    def is_finished(self) -> bool:
        return bool(self._results)

    def create_job(self) -> dict[str, Any] | None:
        if not self._job_count:  # without a trial, Tune asks for one in a loop and ends no step
            self.poll_state()
        if self._job_count >= self._max_job_count:
            return None
        runs: list[_ActiveRun] = []
        while len(runs) < self._cluster.resources.runs_per_job and (run := self._take_run()):
            runs.append(run)
        for run in runs:
            run.job_keys = [member.spec.key for member in runs]
        self._job_count += bool(runs)
        return encode_job([run.spec for run in runs]) if runs else None

    def _take_run(self) -> _ActiveRun | None:
        if not self._unscheduled:
            self._open_next_run()
        for run in self._unscheduled:
            # A run whose frozen features are missing waits while any are being computed, so that
            # they are computed once, with all of a node's cores.
            if run.is_encoding and self._is_any_job_encoding():
                continue
            run.is_encoding = run.is_encoding and self._lacks_features(run.spec)
            self._unscheduled.remove(run)
            return run
        return None

    def _is_any_job_encoding(self) -> bool:
        return any(
            run.is_encoding and run not in self._unscheduled for run in self._active.values()
        )

    def _lacks_features(self, spec: RunSpec) -> bool:
        paths = get_encoder_cache_paths(spec.data, spec.config, self._cluster.hardware.device)
        return not all(get_storage_path(path).exists() for path in paths.values())

    def _open_next_run(self) -> None:
        """Take a run from the queue that has the fewest active, so that queues progress evenly."""
        if len(self._active) == self._cluster.resources.parallel:
            return
        for queue in sorted(self._queues, key=lambda queue: queue.active_count):
            if spec := queue.take_run():
                queue.active_count += 1
                share_dataset(spec.data.name)
                tags = {"hardware": self._cluster.hardware.name, "threads": self._placement.cpus}
                log = RunLogger(self._tracker, spec, queue.parent_id, tags)
                self._active[spec.key] = _ActiveRun(spec, queue, log, self._lacks_features(spec))
                self._unscheduled.append(self._active[spec.key])
                return

    def should_prune(self, key: str, history: History) -> bool:
        run = self._active[key]
        try:
            run.is_pruned = run.queue.should_prune(run.spec, history)
        except Exception as error:  # Tune would wrap it in a TuneError
            self._deferred_error = error
        return run.is_pruned

    def handle_event(self, key: str, event: RunEvent) -> None:
        if not (run := self._active.get(key)):  # it had ended when its job crashed
            return
        if isinstance(event, CrashError) and run.crash_count < MAX_RETRIES:
            cause = get_last_line(event)
            logger.warning(f"{run.spec.name} crashed, and restarts from its last epoch: {cause}")
            run.crash_count += 1
            return
        run.is_encoding, run.has_started = False, True
        if isinstance(event, UserError | OSError):
            raise event
        if isinstance(event, History):
            self._handle_epoch(run, event)
        elif isinstance(event, RunOutcome):
            run.log.log_outcome(event)
            self._end_run(run, format_validation_metrics(event.metrics, "valid/"))
        else:
            run.log.log_failure(event)
            run.queue.failures[run.spec.name] = event
            self._end_run(run, f"failed: {get_last_line(event)}")

    def _handle_epoch(self, run: _ActiveRun, history: History) -> None:
        epoch_count = len(history.epochs)
        if run.epoch_count is not None:
            run.crash_count = 0
            self._progress.report_epoch(epoch_count, history.epochs[-1])
        elif epoch_count and not history.should_stop(run.spec.config.train):
            logger.info(f"{run.spec.name} resumes after epoch {epoch_count}.")
        run.epoch_count = epoch_count
        run.log.log_epochs(history)
        if run.is_pruned:
            run.log.log_pruning(history)
            self._end_run(run, f"pruned after epoch {epoch_count}")

    def _end_run(self, run: _ActiveRun, summary: str) -> None:
        del self._active[run.spec.key]
        run.queue.active_count -= 1
        run.queue.on_run_end(run.spec)
        self._progress.report_end(run.spec.key, f"{run.spec.name}: {summary}")

    def end_job(self, keys: list[str]) -> None:
        self._job_count -= 1
        for run in filter(None, map(self._active.get, keys)):
            if run.job_keys == keys:  # else it had ended, and a later stage has opened it again
                run.has_started, run.epoch_count, run.job_keys = False, None, None
                self._unscheduled.append(run)

    def poll_state(self) -> None:
        if self._deferred_error:
            raise self._deferred_error
        if not self.is_finished:
            try:
                self._queues = next(self._workflow)
            except StopIteration as stop:
                self._queues, self._results = [], [stop.value]
        remaining_count = sum(queue.waiting_count + queue.active_count for queue in self._queues)
        self._progress.set_remaining_count(remaining_count)
        if self._active and time.monotonic() >= self._next_progress_check:
            self._read_progress()
        if time.monotonic() >= self._next_capacity_check:
            self._update_capacity()

    def _read_progress(self) -> None:
        with suppress(RayError, Empty):  # the queue's actor is restarting
            queue = self._progress_queue
            for key, activity, completed, total in queue.get_nowait_batch(queue.size()):
                if run := self._active.get(key):
                    run.has_started = True
                    self._progress.report_task(
                        key, f"{run.spec.name}: {activity}", completed, total
                    )
        if any(run.has_started for run in self._active.values()):
            self._wait_logger = ThrottledLogger()
        else:
            self._wait_logger.log("Waiting for free workers.")
        self._next_progress_check = time.monotonic() + PROGRESS_INTERVAL_SECONDS

    def _update_capacity(self) -> None:
        cluster, placement = self._cluster, self._placement
        if not placement.count_slots(cluster.nodes):
            cluster.wait_for_capacity(placement, LOST_NODE_TIMEOUT_SECONDS)
        self._max_job_count = placement.count_slots(cluster.nodes)
        if cluster.autoscales:  # it adds a node when it sees a job that waits
            self._max_job_count = cluster.resources.parallel or self._max_job_count + 1
        self._next_capacity_check = time.monotonic() + CAPACITY_INTERVAL_SECONDS
