"""A sweep's Optuna study: SQLite in RUAL_HOME, copied to the shared storage after each change."""

from collections.abc import Iterator
from contextlib import contextmanager

import optuna
from filelock import FileLock
from optuna.exceptions import StorageInternalError
from optuna.study import StudyDirection
from sqlalchemy.exc import SQLAlchemyError

from rual_core.errors import UserError
from rual_core.files import get_home, write_atomically
from rual_core.storage import get_shared_storage, get_storage_path
from rual_core.versions import check_format
from rual_platform.log import logger
from rual_platform.sweep.spec import SweepSpec
from rual_platform.tracking.database import get_sqlite_uri

FORMAT = 1
STUDY_NAME = "sweep"


class StudyFile:
    def __init__(self, spec: SweepSpec) -> None:
        self.directory = get_home() / "sweeps" / spec.key
        self._path, self._spec = self.directory / "optuna.db", spec
        self.url = get_sqlite_uri(self._path)

    @contextmanager
    def open_exclusively(self) -> Iterator[StudyFile]:
        """Wait until no other command has this sweep open."""
        lock = FileLock(self.directory.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except TimeoutError:
            logger.info("Waiting for another command, which has this sweep.")
            lock.acquire()
        try:
            self._load_study()
            yield self
        except (StorageInternalError, SQLAlchemyError) as error:
            cause = getattr(error.__cause__ or error, "orig", error)
            raise UserError(
                f"Cannot write the Optuna study under {self.directory.parent}: {cause}. "
                "Fix the error and rerun the command to resume."
            ) from None
        finally:
            lock.release()

    def _load_study(self) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        shared_copy = get_storage_path(self._path)
        if get_shared_storage() and shared_copy.exists():
            self._path.with_name("optuna.db-journal").unlink(missing_ok=True)
            shared_copy.download(self._path)
        elif not self._path.exists():
            self._create_study()
        self.storage = optuna.storages.get_storage(self.url)
        sampler = optuna.samplers.RandomSampler()  # unused: every trial's values are enqueued
        self.study = optuna.load_study(study_name=STUDY_NAME, storage=self.storage, sampler=sampler)
        self.study_id = self.storage.get_study_id_from_name(STUDY_NAME)
        check_format(self._path, self.study.user_attrs["rual_format"], FORMAT)
        self._shared_stamp = shared_copy.get_stamp()

    def _create_study(self) -> None:
        """Atomically, since a kill during Optuna's schema creation leaves an unusable file."""
        keys = self._spec.objective_keys
        direction = StudyDirection["MAXIMIZE" if self._spec.sign > 0 else "MINIMIZE"]
        with write_atomically(self._path) as temporary_path:
            storage = optuna.storages.RDBStorage(get_sqlite_uri(temporary_path))
            study = optuna.create_study(
                storage=storage, study_name=STUDY_NAME, directions=[direction] * len(keys)
            )
            study.set_metric_names(keys)
            study.set_user_attr("rual_format", FORMAT)
            storage.engine.dispose()

    def upload_study(self) -> None:
        if not get_shared_storage():
            return
        shared_copy = get_storage_path(self._path)
        if shared_copy.get_stamp() != self._shared_stamp:
            raise UserError(f"Another cluster is running this sweep: it changed {shared_copy}.")
        shared_copy.upload(self._path)
        self._shared_stamp = shared_copy.get_stamp()
