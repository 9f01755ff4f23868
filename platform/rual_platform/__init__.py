"""RUAL's Python API, and the command line, Ray, MLflow, studies and reports behind it."""

import os

# Each library reads its switch when imported, and the processes that we start inherit them.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_DISABLE_TELEMETRY="1")

from rual_core.errors import UserError
from rual_core.registry import register_model
from rual_platform.api import (
    compare_runs,
    evaluate_run,
    export_run,
    load_results,
    reproduce_paper,
    run_sweep,
    train_model,
    write_report,
)
from rual_platform.errors import RunsFailedError
from rual_platform.results import ComparisonResult, RunResult, StudyResult, SweepResult

__all__ = [
    "ComparisonResult",
    "RunResult",
    "RunsFailedError",
    "StudyResult",
    "SweepResult",
    "UserError",
    "compare_runs",
    "evaluate_run",
    "export_run",
    "load_results",
    "register_model",
    "reproduce_paper",
    "run_sweep",
    "train_model",
    "write_report",
]
