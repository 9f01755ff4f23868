"""Every training run in MLflow, as a DataFrame."""

from typing import Any

import pandas as pd
from mlflow.entities import Run

from rual_platform.tracking.archive import PARENT_TAG
from rual_platform.tracking.run_log import (
    get_final_metrics,
    get_run_numerics_version,
    get_typed_params,
)
from rual_platform.tracking.tracker import RETRAINED_TAG, Tracker

TAG_COLUMNS = "kind", "data", "model", "variant", "profile", "data_fingerprint", "device"
COLUMNS = (
    *("run_id", "name", "status", *TAG_COLUMNS),
    *("workers", "numerics_version", "parent_run_id", "start_time", "seed"),
)


def load_run_table(data: str | None, model: str | None, include_trials: bool) -> pd.DataFrame:
    with Tracker() as tracker:
        rows = [
            _make_row(run)
            for run in tracker.search_runs("" if include_trials else "tags.kind = 'run'")
            if _is_training_run(run)
            and data in (None, run.data.tags["data"])
            and model in (None, run.data.tags["model"])
        ]
    return pd.DataFrame(rows, columns=None if rows else COLUMNS)


def _is_training_run(run: Run) -> bool:
    """A run that was superseded by its retraining would count twice."""
    tags = run.data.tags
    is_trained = tags.get("kind") in ("run", "trial") and "model" in tags and run.data.params
    return bool(is_trained) and RETRAINED_TAG not in tags


def _make_row(run: Run) -> dict[str, Any]:
    info, tags = run.info, run.data.tags
    row = {"run_id": info.run_id, "name": info.run_name, "status": info.status}
    row |= {name: tags[name] for name in TAG_COLUMNS}
    row |= {
        "workers": int(tags["workers"]),
        "numerics_version": get_run_numerics_version(run),
        "parent_run_id": tags.get(PARENT_TAG),
        "start_time": pd.Timestamp(info.start_time, unit="ms", tz="UTC"),
    }
    return row | get_typed_params(run) | get_final_metrics(run)
