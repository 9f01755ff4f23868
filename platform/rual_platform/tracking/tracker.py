"""Finding, opening and terminating RUAL's runs in MLflow."""

import logging
import os
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Run, RunTag, ViewType
from sqlalchemy.exc import SQLAlchemyError

from rual_core.errors import UserError
from rual_core.files import get_home
from rual_core.hashing import hash_values
from rual_core.storage import get_shared_storage
from rual_core.versions import check_format
from rual_platform.log import ThrottledLogger
from rual_platform.tracking import database
from rual_platform.tracking.archive import FIRST_ID_TAG, PARENT_TAG, RunArchive

FORMAT = 1
EXPERIMENT = "rual"
PAGE_SIZE = 100
RETRAINED_TAG = "retrained_as"
"""Marks a superseded run. Its value is the key, which now identifies the retrained run."""
UI_HOST, UI_PORT = "127.0.0.1", 5000
STORE_ERRORS = MlflowException, SQLAlchemyError
"""MLflow wraps a database error, except while it creates the schema."""


class _RetryLogHandler(logging.Handler):
    """Reports retries: MLflow's client silently retries an unreachable server for four minutes."""

    throttled_logger = ThrottledLogger(delay=0)

    def emit(self, record: logging.LogRecord) -> None:
        if "Retrying" in str(record.msg) and "/mlflow" in record.getMessage():
            self.throttled_logger.log("Waiting for the MLflow server, which is not responding.")


logging.getLogger("urllib3.connectionpool").addHandler(_RetryLogHandler())


def _describe_store_error(error: BaseException) -> str:
    """Return the message of the SQLite cause, if any, without the statement and its parameters."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, sqlite3.Error):
        cause = cause.__cause__ or cause.__context__
    return str(cause or error)[:400].rstrip(".")


class Tracker:
    """A context manager for the MLflow store. On exit, no run that it opened is left RUNNING."""

    def __init__(self) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or database.get_sqlite_uri(
            database.get_database_path()
        )
        self.is_server = self.uri.startswith(("http", "databricks"))
        self.driver = uuid.uuid4().hex
        self._liveness_file = get_home() / "drivers" / f"{self.driver}.alive"
        self._alive_lock = FileLock(self._liveness_file.with_suffix(".lock"))
        self._store_lock = FileLock(get_home() / "mlflow.lock")

    def __enter__(self) -> Self:
        try:
            self._open_store()
        except STORE_ERRORS as error:
            raise UserError(
                f"Cannot use {self._store_name}: {_describe_store_error(error)}."
            ) from None
        return self

    @property
    def _is_default_store(self) -> bool:
        return self.uri == f"sqlite:///{database.get_database_path()}"

    @property
    def _store_name(self) -> str:
        """The store's name in errors. It omits a configured URI, which may contain a password."""
        if self._is_default_store:
            return f"the MLflow database {database.get_database_path()}"
        return "the MLflow store at MLFLOW_TRACKING_URI"

    def _open_store(self) -> None:
        with self._store_lock:  # two processes must not create the same store or run
            if self._is_default_store:
                database.prepare_database(EXPERIMENT)
            self.client = MlflowClient(self.uri)
            self.experiment = self._get_or_create_experiment()
            self._clean_up_killed_drivers()
            self._alive_lock.acquire()
            self._liveness_file.touch()
            storage = get_shared_storage()
            self.archive = storage and RunArchive(
                self.client, self.experiment, storage, self.driver
            )
            if self.archive:
                self.archive.restore_runs(self.search_runs("", ViewType.ALL))

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, MlflowException):
            raise UserError(
                f"Cannot use {self._store_name}: {_describe_store_error(error)}.\n"
                "No finished work is lost. Fix the error and rerun the command to resume."
            ) from None
        with suppress(MlflowException):  # on failure, the next command cleans up
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            self._end_driver_runs(self.driver, status, str(error or "") or "Interrupted.")
            self._liveness_file.unlink()
        self._alive_lock.release()
        Path(self._alive_lock.lock_file).unlink(missing_ok=True)

    def _get_or_create_experiment(self) -> str:
        if experiment := self.client.get_experiment_by_name(EXPERIMENT):
            if experiment.lifecycle_stage != "active":
                raise UserError(
                    f"The MLflow experiment {EXPERIMENT!r} was deleted. Restore it with "
                    f"`mlflow experiments restore -x {experiment.experiment_id}`."
                )
            return str(experiment.experiment_id)
        # By default, a database store writes artifacts to the working directory.
        artifacts = None if self.is_server else database.get_artifacts_directory().as_uri()
        tags = {"mlflow.experimentKind": "custom_model_development"}  # the UI opens the run list
        return self.client.create_experiment(EXPERIMENT, artifacts, tags)

    def _clean_up_killed_drivers(self) -> None:
        for liveness_file in self._liveness_file.parent.glob("*.alive"):
            with suppress(Timeout), FileLock(liveness_file.with_suffix(".lock"), blocking=False):
                self._end_driver_runs(liveness_file.stem, "KILLED", "Its command was killed.")
                for file in self._liveness_file.parent.glob(f"{liveness_file.stem}.*"):
                    file.unlink(missing_ok=True)

    def _end_driver_runs(self, driver: str, status: str, reason: str) -> None:
        for run in list(
            self.search_runs(f"tags.driver = '{driver}' and attributes.status = 'RUNNING'")
        ):
            self.set_tags(run.info.run_id, {"error": reason})
            self.client.set_terminated(run.info.run_id, status)

    def get_experiment_url(self, port: int = UI_PORT) -> str:
        """Return the experiment's UI URL, without credentials since reports include it."""
        base = f"http://{UI_HOST}:{port}"
        if self.uri.startswith("http"):
            parts = urlsplit(self.uri)
            base = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        return f"{base}/#/experiments/{self.experiment}"

    def get_run(self, run_id: str) -> Run:
        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            if run_id.isalnum() and (restored := self.find_run(FIRST_ID_TAG, run_id)):
                return restored
            raise UserError(f"{error.message.rstrip('.')}. `rual ui` lists the runs.") from None
        if "rual_format" not in run.data.tags:
            raise UserError(f"MLflow run {run_id} was not created by RUAL.")
        return self._check_run_format(run)

    def find_run(self, tag: str, value: str, sort_key: str = "attributes.start_time") -> Run | None:
        """Return the newest run whose `tag` is `value`, which is unescaped: never user input."""
        runs = self.client.search_runs(
            [self.experiment],
            f"tags.{tag} = '{value}'",
            max_results=1,
            order_by=[f"{sort_key} DESC"],
        )
        return self._check_run_format(runs[0]) if runs else None

    def get_children(self, parent_id: str) -> dict[str, Run]:
        """Return the child runs by key, in one search, since each `find` scans every run."""
        runs = self.search_runs(f"tags.`{PARENT_TAG}` = '{parent_id}'")
        return {
            run.data.tags["key"]: self._check_run_format(run)
            for run in runs
            if "key" in run.data.tags
        }

    def search_runs(self, query: str, view: int = ViewType.ACTIVE_ONLY) -> Iterator[Run]:
        """Yield runs oldest first: MLflow paginates by offset, so new runs must sort last."""
        token, order = None, ["attributes.start_time ASC"]
        while True:
            page = self.client.search_runs([self.experiment], query, view, PAGE_SIZE, order, token)
            yield from page
            if not (token := page.token):
                return

    def _check_run_format(self, run: Run) -> Run:
        check_format(f"MLflow run {run.info.run_id}", run.data.tags.get("rual_format"), FORMAT)
        return run

    def open_run(self, key: str, name: str, tags: Mapping[str, str]) -> Run:
        """Create or resume the run with `key`, and return it. A finished run stays finished."""
        with self._store_lock:
            if not (run := self.find_run("key", key)):
                system_tags = {
                    "key": key,
                    "driver": self.driver,
                    "rual_format": str(FORMAT),
                    "rual_version": version("rual"),
                    "mlflow.source.name": "rual",
                }
                return self.client.create_run(
                    self.experiment, tags={**tags, **system_tags}, run_name=name
                )
        if run.info.status != "FINISHED":
            self.set_tags(run.info.run_id, {"driver": self.driver})
            self.client.update_run(run.info.run_id, "RUNNING")
            if "error" in run.data.tags:
                self.client.delete_tag(run.info.run_id, "error")
        return run

    def attach_to_parent(self, run: Run, parent_id: str | None) -> None:
        """Set the run's parent unless it has one, and update a finished run's archive."""
        needs_parent = parent_id and PARENT_TAG not in run.data.tags
        if needs_parent:
            self.client.set_tag(run.info.run_id, PARENT_TAG, parent_id)
        if (
            self.archive
            and run.info.status == "FINISHED"
            and (needs_parent or self.archive.is_outdated(run))
        ):
            self.archive.save(run.info.run_id, "FINISHED")

    def supersede_run(self, run: Run) -> None:
        """Move a finished run to another key, so that a new run can use its original key."""
        key, run_id = run.data.tags["key"], run.info.run_id
        self.set_tags(run_id, {"key": hash_values(key, run_id), RETRAINED_TAG: key})
        self.archive_run(run_id, "FINISHED")

    def archive_run(self, run_id: str, status: str = "KILLED") -> None:
        """Archive a run in the shared storage, with the `status` that it is restored with."""
        if self.archive:
            self.archive.save(run_id, status)

    def end_run(self, run_id: str, status: str) -> None:
        self.archive_run(run_id, status)
        self.client.set_terminated(run_id, status)

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        self.client.log_batch(run_id, tags=[RunTag(key, text[:2000]) for key, text in tags.items()])

    def log_metrics(self, run_id: str, points: Iterable[tuple[str, float, int]]) -> None:
        now = round(time.time() * 1000)
        if metrics := [Metric(key, value, now, step) for key, value, step in points]:
            self.client.log_batch(run_id, metrics)
