"""A run's prediction tables, stored as one artifact per evaluation case."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
from mlflow.artifacts import download_artifacts, list_artifacts
from mlflow.entities import Run

from rual_core.data.arrow_files import report_damage
from rual_platform.tracking.tracker import Tracker

ARTIFACT_DIRECTORY = "predictions"
COLUMNS = ["id", "group", "label", "prediction"]


class StoredPredictions:
    def __init__(self, tracker: Tracker, run: Run) -> None:
        self._tracker, self._run_id = tracker, run.info.run_id
        # Use the artifact URI: with the run ID, MLflow would refetch the run for each file.
        self._uri = f"{run.info.artifact_uri}/{ARTIFACT_DIRECTORY}"

    @cached_property
    def cases(self) -> list[str]:
        files = list_artifacts(self._uri, tracking_uri=self._tracker.uri)
        return [Path(file.path).stem for file in files]

    def load(self, case: str) -> pa.Table:
        with TemporaryDirectory() as directory:
            uri = f"{self._uri}/{case}.parquet"
            file = download_artifacts(uri, dst_path=directory, tracking_uri=self._tracker.uri)
            with report_damage(uri):
                return pq.read_table(file, columns=COLUMNS, page_checksum_verification=True)

    def save(self, tables: Mapping[str, pa.Table]) -> None:
        with TemporaryDirectory() as directory:
            for case, table in tables.items():
                pq.write_table(table, Path(directory, f"{case}.parquet"), write_page_checksum=True)
            self._tracker.client.log_artifacts(self._run_id, directory, ARTIFACT_DIRECTORY)
