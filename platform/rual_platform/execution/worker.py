"""What a worker does for a job, whether it is a Tune actor or one rank of a Ray Train run."""

import os
import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import ray
import torch
from ray.exceptions import RayError
from ray.util.queue import Queue

from rual_core import distributed
from rual_core.data.catalog import open_dataset
from rual_core.data.inputs import Inputs
from rual_core.devices import get_default_device
from rual_core.errors import RunError, UserError
from rual_core.evaluation.protocols import CorruptionProtocols
from rual_core.evaluation.signal import SignalProtocols
from rual_core.hashing import hash_core_source
from rual_core.registry import UserModel, get_model_spec, restore_model
from rual_core.storage import get_storage
from rual_core.training.history import History
from rual_core.training.loop import Trainer
from rual_platform.errors import CodeError, CrashError, format_traceback
from rual_platform.execution.job import RunTask
from rual_platform.execution.resources import Placement
from rual_platform.execution.scoring import evaluate_trained_model
from rual_platform.runs.events import RunEvent, RunOutcome
from rual_platform.runs.spec import EvaluationSuite, get_run_directory

PROGRESS_INTERVAL_SECONDS = 0.5
JobEvents = Generator[tuple[str | None, RunEvent]]
"""Each event with its run's key, or None for a crash of the whole job. Close it to stop the job."""


@dataclass(frozen=True)
class WorkerContext:
    """Per-command settings sent to every worker: resources, device, code and environment."""

    placement: Placement
    device: str
    source_hash: str
    environment: dict[str, str]
    marker_path: str
    """A file that the driver created in the storage."""
    progress_queue: Queue
    registered_models: list[UserModel]

    def prepare_worker(self) -> None:
        os.environ.update(self.environment)
        if hash_core_source() != self.source_hash:
            raise UserError("The workers' rual_core differs from the driver's. Was it edited?")
        if not (get_storage() / self.marker_path).exists():
            raise UserError(
                f"Node {ray.util.get_node_ip_address()} does not share {get_storage()} with the "
                "driver. Set --storage to a directory that every node mounts, or to a URI."
            )
        for model in self.registered_models:
            restore_model(model)


def execute_job(tasks: Sequence[RunTask], context: WorkerContext) -> JobEvents:
    """Advance the runs in turn, one epoch each. The loop reseeds each epoch, so they stay exact."""
    runs = deque((task.key, _RunWorker(task, context).execute_run()) for task in tasks)
    while runs:
        key, events = runs.popleft()
        if isinstance(event := next(events), History):
            runs.append((key, events))
        yield key, event


class _RunWorker:
    def __init__(self, task: RunTask, context: WorkerContext) -> None:
        self._task, self._context = task, context
        self._last_progress_time = 0.0

    def execute_run(self) -> Generator[RunEvent]:
        """An error is yielded, not raised."""
        try:
            self._report_progress("starting", 0, 1)
            self._context.prepare_worker()
            self._check_model_source()
            directory = get_run_directory(self._task.key)
            trainer = Trainer(self._load_inputs(), directory, self._report_progress)
            yield trainer.history
            yield from trainer.run_epochs()
            yield self._evaluate_run(trainer)
        except (UserError, RunError, OSError) as error:
            yield error
        except Exception as error:
            # With several workers, any step may fail because another worker died.
            is_distributed = distributed.get_world_size() > 1
            is_transient = is_distributed or isinstance(error, torch.OutOfMemoryError | RayError)
            yield (CrashError if is_transient else CodeError)(format_traceback(error))

    def _check_model_source(self) -> None:
        name = self._task.config.model.name
        if get_model_spec(name).source_hash != self._task.model_source_hash:
            raise UserError(
                f"The source of the model {name!r} on the workers differs from the driver's. "
                "Install the same version on every node, or restart Python after editing it."
            )

    def _load_inputs(self) -> Inputs:
        task, placement = self._task, self._context.placement
        dataset = open_dataset(task.data_name, task.data_fingerprint)
        device = get_default_device() if self._context.device == "cuda" else torch.device("cpu")
        # One worker fills the cache while the others wait for it, so it may use their cores.
        torch.set_num_threads(placement.node_cpus)
        with distributed.run_main_process_first():
            inputs = Inputs(dataset, task.config, device, self._report_progress)
            if EvaluationSuite.PROTOCOLS in task.suites:
                CorruptionProtocols(inputs)
            if EvaluationSuite.SIGNAL in task.suites:
                SignalProtocols(inputs)
        torch.set_num_threads(placement.cpus)
        return inputs

    def _evaluate_run(self, trainer: Trainer) -> RunOutcome:
        suites, transcripts = self._task.suites, self._task.transcripts
        metrics, tables = evaluate_trained_model(
            trainer, suites, transcripts, self._report_progress
        )
        node_id = ray.get_runtime_context().get_node_id()[:8]
        location = "/".join([node_id, *(f"gpu{index}" for index in ray.get_gpu_ids())])
        locations = distributed.all_gather_objects([location])
        return RunOutcome(metrics, trainer.history, tables, locations)

    def _report_progress(self, activity: str, completed: int, total: int) -> None:
        now = time.monotonic()
        if distributed.get_rank() or now < self._last_progress_time + PROGRESS_INTERVAL_SECONDS:
            return
        self._last_progress_time = now
        with suppress(RayError):  # the queue's actor is restarting
            self._context.progress_queue.put_nowait((self._task.key, activity, completed, total))
