"""Archives of terminated runs in the shared storage, which any MLflow store can restore.

Each run is one zip file, rather than a database copy, so that several clusters can share a storage.
"""

import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from mlflow import MlflowClient
from mlflow.entities import DatasetInput, Metric, Param, Run, RunTag
from mlflow.entities.dataset import Dataset
from pydantic import BaseModel

from rual_core.errors import UserError
from rual_core.storage import StoragePath
from rual_core.versions import check_format

FORMAT = 1
PARENT_TAG = "mlflow.parentRunId"
FIRST_ID_TAG = "first_run_id"
"""MLflow assigns a restored run a new ID. This tag keeps the original ID resolvable."""
REVISION_TAG = "archived"
CURVE_PREFIXES = "epoch/", "f1_vs_sigma/", "f1_vs_rate/", "risk_vs_coverage/"
MetricPoint = tuple[str, float, int, int]
"""A metric's key, value, timestamp and step."""


class RunRecord(BaseModel, ser_json_inf_nan="constants"):
    format: int = FORMAT
    status: str
    start_time: int
    end_time: int
    parent_key: str | None
    tags: dict[str, str]
    params: dict[str, str]
    datasets: list[dict[str, str | None]]
    points: list[MetricPoint]


class RunArchive:
    def __init__(
        self, client: MlflowClient, experiment: str, storage: StoragePath, driver: str
    ) -> None:
        self._client, self._experiment, self._driver = client, experiment, driver
        self._directory = storage / "mlflow"

    def _get_archive_path(self, key: str, revision: object) -> StoragePath:
        return self._directory / f"{key}-{revision}.zip"

    def is_outdated(self, run: Run) -> bool:
        return not self._get_archive_path(
            run.data.tags["key"], run.data.tags.get(REVISION_TAG)
        ).exists()

    def save(self, run_id: str, status: str) -> None:
        run, now_ms = self._client.get_run(run_id), round(time.time() * 1000)
        tags = {FIRST_ID_TAG: run_id} | run.data.tags
        parent_id, previous_revision = tags.pop(PARENT_TAG, None), int(tags.pop(REVISION_TAG, 0))
        inputs = run.inputs.dataset_inputs if run.inputs else []
        record = RunRecord(
            status=status,
            start_time=run.info.start_time,
            end_time=run.info.end_time if run.info.status == status else now_ms,
            parent_key=parent_id and self._client.get_run(parent_id).data.tags["key"],
            tags=tags,
            params=run.data.params,
            datasets=[dataset_input.dataset.to_dictionary() for dataset_input in inputs],
            points=list(self._iterate_metric_points(run)),
        )
        revision = max(now_ms, previous_revision + 1)
        with (
            TemporaryDirectory() as directory,
            self._get_archive_path(tags["key"], revision).open_for_replacement() as temp_path,
            ZipFile(temp_path, "w") as archive,
        ):
            archive.writestr("run.json", record.model_dump_json())
            if self._client.list_artifacts(run_id):
                self._client.download_artifacts(run_id, "", directory)
            for file in filter(Path.is_file, Path(directory).rglob("*")):
                archive.write(file, "artifacts" / file.relative_to(directory))
        self._client.set_tag(run_id, REVISION_TAG, revision)
        if previous_revision:
            self._get_archive_path(tags["key"], previous_revision).delete()

    def restore_runs(self, runs: Iterable[Run]) -> None:
        """Restore the archives that are missing from, or newer than, `runs` (all MLflow runs)."""
        latest_revisions: dict[str, int] = {}
        for name in self._directory.list_names():
            key, _, revision = name.removesuffix(".zip").partition("-")
            if revision.isdigit():
                latest_revisions[key] = max(int(revision), latest_revisions.get(key, 0))
        run_ids = {}
        for run in runs if latest_revisions else ():
            key, info = run.data.tags.get("key", ""), run.info
            run_ids[key] = info.run_id
            should_skip = info.status == "RUNNING" or info.lifecycle_stage != "active"
            if key in latest_revisions and (
                should_skip or int(run.data.tags.get(REVISION_TAG, 0)) >= latest_revisions[key]
            ):
                del latest_revisions[key]

        def restore_run(key: str) -> None:
            revision = latest_revisions.pop(key)
            with TemporaryDirectory() as directory:
                record = _extract_archive(self._get_archive_path(key, revision), Path(directory))
                if record.parent_key in latest_revisions:
                    restore_run(record.parent_key)
                if record.parent_key in run_ids:
                    record.tags[PARENT_TAG] = run_ids[record.parent_key]
                run_ids[key] = self._apply_record(
                    record, Path(directory, "artifacts"), run_ids.get(key)
                )
            self._client.set_tag(run_ids[key], REVISION_TAG, revision)

        while latest_revisions:
            restore_run(next(iter(latest_revisions)))

    def _apply_record(self, record: RunRecord, artifacts: Path, run_id: str | None) -> str:
        client, tags = self._client, record.tags | {"driver": self._driver}
        run = (
            client.get_run(run_id)
            if run_id
            else client.create_run(self._experiment, record.start_time, tags)
        )
        run_id = str(run.info.run_id)
        if run.info.status == "FINISHED" and record.status != "FINISHED":
            return run_id
        logged_points = {
            (key, value, step) for key, value, _, step in self._iterate_metric_points(run)
        }
        client.log_batch(
            run_id,
            [
                Metric(*point)
                for point in record.points
                if (*point[:2], point[3]) not in logged_points
            ],
            [Param(*pair) for pair in record.params.items()],
            [RunTag(*pair) for pair in tags.items()],
        )
        if record.datasets:
            client.log_inputs(run_id, [DatasetInput(Dataset(**args)) for args in record.datasets])  # type: ignore[arg-type]
        if artifacts.exists():
            client.log_artifacts(run_id, str(artifacts))
        client.set_terminated(run_id, record.status, record.end_time)
        return run_id

    def _iterate_metric_points(self, run: Run) -> Iterator[MetricPoint]:
        for key, value in run.data.metrics.items():
            if key.startswith(CURVE_PREFIXES):
                for point in self._client.get_metric_history(run.info.run_id, key):
                    yield key, point.value, point.timestamp, point.step
            else:
                yield key, value, run.info.start_time, 0


def _extract_archive(file: StoragePath, directory: Path) -> RunRecord:
    try:
        with file.open_local_copy() as local_path, ZipFile(local_path) as archive:
            archive.extractall(directory)
        document = json.loads((directory / "run.json").read_bytes())
    except BadZipFile as error:
        raise UserError(
            f"{file} is damaged ({error}). Delete it to continue without that run."
        ) from None
    check_format(file, document.get("format"), FORMAT)
    return RunRecord.model_validate(document)
