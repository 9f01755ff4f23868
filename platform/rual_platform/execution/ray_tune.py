"""Ray Tune's components. Each job is a trial, and each epoch of one of its runs is a step."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from rual_core.training.history import History
from rual_platform.errors import CrashError
from rual_platform.execution.job import decode_job, list_run_keys
from rual_platform.execution.worker import JobEvents, WorkerContext, execute_job
from rual_platform.runs.events import RunEvent

# A trial that only relays Ray Train's events leaves the cores to the workers.
RELAY_RESOURCES = {"memory": 1e6}
TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # MLflow, Optuna and our checkpoints hold all the state
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # `JobSource.create_job` sets the limit
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class JobSource(Protocol):
    @property
    def is_finished(self) -> bool: ...

    def create_job(self) -> dict[str, Any] | None:
        """Return a trial config, or None if no job can start now."""

    def should_prune(self, key: str, history: History) -> bool: ...

    def handle_event(self, key: str, event: RunEvent) -> None: ...

    def end_job(self, keys: list[str]) -> None:
        """The trial that carried these runs has stopped, whether or not they have ended."""

    def poll_state(self) -> None: ...


def run_tuner(source: JobSource, context: WorkerContext) -> None:
    os.environ.update(TUNE_SETTINGS)
    placement, scheduler = context.placement, PruningScheduler(source)
    bundle = RELAY_RESOURCES if placement.workers > 1 else placement.worker_resources
    trainable = tune.with_parameters(JobTrainable, context=context)
    with TemporaryDirectory() as directory, _suppress_tune_output():
        tuner = tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([bundle])),
            tune_config=tune.TuneConfig(
                search_alg=JobSearcher(source),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["runs"]["0"]["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=directory,
                callbacks=[LoggingCallback(source)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # a notebook's would display an empty table
            ),
        )
        tuner.fit()


@contextmanager
def _suppress_tune_output() -> Iterator[None]:
    tune_logger = logging.getLogger("ray.tune")
    level = tune_logger.level
    tune_logger.setLevel(logging.CRITICAL)
    try:
        with redirect_stdout(StringIO()):
            yield
    finally:
        tune_logger.setLevel(level)


class JobTrainable(tune.Trainable):
    events: JobEvents

    def setup(self, config: dict[str, Any], context: WorkerContext) -> None:  # type: ignore[override]
        self.context = context
        self._start_job(config)

    def _start_job(self, config: dict[str, Any]) -> None:
        tasks = decode_job(config)
        self.unfinished_keys: set[str | None] = {task.key for task in tasks}
        if self.context.placement.workers > 1:
            from rual_platform.execution.ray_train import execute_distributed_job

            self.events = execute_distributed_job(tasks, self.context)
        else:
            self.events = execute_job(tasks, self.context)

    def step(self) -> dict[str, Any]:
        key, event = next(self.events)
        result = {"run_key": key, "event": event}
        if isinstance(event, History):
            return result | (event.epochs[-1] if event.epochs else {}) | {"done": False}
        self.unfinished_keys.discard(key)
        return result | {"done": isinstance(event, Exception) or not self.unfinished_keys}

    def cleanup(self) -> None:
        self.events.close()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._start_job(new_config)
        return True


class _SourceHook:
    def __init__(self, source: JobSource) -> None:
        super().__init__()
        self.source = source

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its hooks for a restore that is never requested.
        return {name: value for name, value in vars(self).items() if name != "source"}


class JobSearcher(_SourceHook, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return Searcher.FINISHED if self.source.is_finished else self.source.create_job()

    def on_trial_complete(self, *_: Any, **__: Any) -> None: ...

    def save(self, checkpoint_path: str) -> None: ...


class PruningScheduler(_SourceHook, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """Stop the trial of a pruned run. Any other run that it carries resumes in a new trial."""
        key, event = result["run_key"], result["event"]
        is_pruned = isinstance(event, History) and self.source.should_prune(key, event)
        return self.STOP if is_pruned else self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Give a freed actor to the newest trial.

        Tune would give it to the oldest, and cancel the actor that was starting for that one. With
        trials shorter than an actor's startup, a second actor would never start.
        """
        newest = tune_controller.get_trials()[-1:]
        return next((trial for trial in newest if trial.status == "PENDING"), None)


class LoggingCallback(_SourceHook, tune.Callback):
    """Delivers a step's events when it ends, so that workers do not wait for MLflow.

    Tune would also wrap or drop an exception that is raised during a step.
    """

    def __init__(self, source: JobSource) -> None:
        super().__init__(source)
        self._events: list[tuple[str, RunEvent]] = []
        self._ended_jobs: list[list[str]] = []

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        # Tune keeps each trial's last result, which must not retain tables of predictions.
        key, event = result.pop("run_key"), result.pop("event")
        del result["config"]
        self._events += [(key, event) for key in ([key] if key else list_run_keys(trial.config))]

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._ended_jobs.append(list_run_keys(trial.config))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        # `get_error` reads a copy of this file that Tune makes only later.
        error = CrashError(Path(trial.error_file).read_text().strip())
        self._events += [(key, error) for key in list_run_keys(trial.config)]
        self._ended_jobs.append(list_run_keys(trial.config))

    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        while self._events:
            self.source.handle_event(*self._events.pop(0))
        while self._ended_jobs:
            self.source.end_job(self._ended_jobs.pop(0))
        self.source.poll_state()
