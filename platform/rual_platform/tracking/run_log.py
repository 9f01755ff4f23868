"""Logging and reading a training run's tags, parameters and metrics in MLflow."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from math import isclose
from typing import Any

from mlflow.entities import Dataset, DatasetInput, Param, Run

from rual_core.config import DEFAULTS, Config, get_variant
from rual_core.evaluation.cases import SIGMAS, RobustnessCase, list_targets
from rual_core.hashing import hash_core_source
from rual_core.registry import get_model_spec
from rual_core.training.history import History
from rual_platform.log import logger
from rual_platform.runs.events import RunOutcome
from rual_platform.runs.spec import EvaluationSuite, RunSpec
from rual_platform.sources import get_git_commit
from rual_platform.tracking.archive import CURVE_PREFIXES, PARENT_TAG
from rual_platform.tracking.predictions import StoredPredictions
from rual_platform.tracking.tracker import Tracker

STATUS_BY_STATE = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
"""The MLflow status for each terminal value of a run's `state` tag."""
FLUSH_INTERVAL_SECONDS = 5


def get_completed_suites(run: Run) -> EvaluationSuite:
    prefixes = {key.partition("/")[0] for key in run.data.metrics}
    completion = {
        EvaluationSuite.TEST: "test" in prefixes,
        EvaluationSuite.CORRUPTED: "valid_corrupted" in prefixes,
        EvaluationSuite.PROTOCOLS: "erasure" in prefixes,
        EvaluationSuite.SIGNAL: "signal" in prefixes,
        EvaluationSuite.UNCERTAINTY: "uncertainty" in prefixes,
        EvaluationSuite.ROBUSTNESS: "robustness" in run.data.tags,
    }
    return EvaluationSuite(
        sum(flag.value for flag, is_complete in completion.items() if is_complete)
    )


def is_finished(run: Run | None, suites: EvaluationSuite) -> bool:
    return bool(run and run.info.status == "FINISHED" and suites in get_completed_suites(run))


def get_run_state(run: Run | None) -> str | None:
    """Return the run's terminal state, or None if it was interrupted and can resume."""
    state = run and run.data.tags.get("state")
    return state if run and state and STATUS_BY_STATE[state] == run.info.status else None


def get_run_config(run: Run) -> Config:
    return Config.from_params(run.data.params)


def get_typed_params(run: Run) -> dict[str, Any]:
    """MLflow stores strings, and the model that declares their types may not be installed."""
    params = get_run_config(run).to_flat_dict()
    return {
        key: value if key in DEFAULTS else _parse_scalar(value) for key, value in params.items()
    }


def _parse_scalar(text: str) -> Any:
    for parse in int, float:
        with suppress(ValueError):
            return parse(text)
    return {"True": True, "False": False}.get(text, text)


def get_run_numerics_version(run: Run) -> str:
    """Return the numerics version, or the source hash for runs from before 0.5.0."""
    return str(run.data.tags.get("numerics_version") or run.data.tags["code_version"])


def get_final_metrics(run: Run) -> dict[str, float]:
    """Return the run's final metrics, without its curves."""
    return {
        key: value
        for key, value in sorted(run.data.metrics.items())
        if not key.startswith(CURVE_PREFIXES)
    }


class RunLogger:
    """Logs one run, which the constructor opens. Data already in MLflow is not logged again."""

    def __init__(
        self,
        tracker: Tracker,
        spec: RunSpec,
        parent_id: str | None,
        extra_tags: Mapping[str, object],
    ) -> None:
        self._tracker, self.spec, config, data = tracker, spec, spec.config, spec.data
        tags = {
            "kind": "run",
            "data": data.name,
            "model": config.model.name,
            "variant": get_variant(config),
            "seed": config.seed,
            "profile": spec.profile,
            "data_fingerprint": data.fingerprint,
            "data_provenance": data.provenance,
            "media": " ".join(data.media),
            "numerics_version": spec.numerics_version,
            "code_version": hash_core_source(),
            "model_source_hash": get_model_spec(config.model.name).source_hash,
            "git_commit": get_git_commit(),
            "device": spec.device,
            "workers": spec.workers,
            "torch_version": version("torch"),
            **({PARENT_TAG: parent_id} if parent_id else {}),
            **extra_tags,
            **spec.tags,
        }
        self._tags = {key: str(value) for key, value in tags.items() if value != ""}
        self._open_run(parent_id)

    def _open_run(self, parent_id: str | None) -> None:
        tracker, spec, config, data = self._tracker, self.spec, self.spec.config, self.spec.data
        run = tracker.open_run(spec.key, spec.name, self._tags)
        self._run_id, self._logged_metrics = run.info.run_id, run.data.metrics
        self._predictions = StoredPredictions(tracker, run)
        self._was_finished = run.info.status == "FINISHED"
        tracker.attach_to_parent(run, parent_id)
        if "state" in run.data.tags and not self._was_finished:
            tracker.client.delete_tag(self._run_id, "state")
        if not run.data.params:  # a later request may differ in keys that the run does not read
            params = [Param(key, str(value)) for key, value in config.to_flat_dict().items()]
            tracker.client.log_batch(self._run_id, params=params)
        source = Dataset(data.name, data.fingerprint, "local", json.dumps({"uri": data.name}))
        tracker.client.log_inputs(self._run_id, [DatasetInput(source)])
        curve = (
            tracker.client.get_metric_history(self._run_id, "epoch/loss")
            if self._logged_metrics
            else []
        )
        self._logged_epochs, self._last_flush_time = (
            {point.step for point in curve},
            time.monotonic(),
        )

    def log_epochs(self, history: History) -> None:
        """Log new epochs at most once per flush interval, since each write blocks the driver."""
        if (
            not self._was_finished
            and time.monotonic() > self._last_flush_time + FLUSH_INTERVAL_SECONDS
        ):
            self._log_metrics(history, {})

    def log_outcome(self, outcome: RunOutcome) -> None:
        """Log `outcome`. A finished run's values are immutable, even if rounding differs."""
        metrics, tables, spec = outcome.metrics, outcome.predictions, self.spec
        if self._was_finished and not isclose(
            metrics["train/loss"], self._logged_metrics["train/loss"]
        ):
            previous_run = self._tracker.get_run(self._run_id)
            self._tracker.supersede_run(previous_run)
            self._open_run(previous_run.data.tags.get(PARENT_TAG))
            logger.warning(
                f"{spec.name} retrained to a different loss, so it is now run {self._run_id}."
            )
        recorded_names = (
            {*self._logged_metrics, *self._predictions.cases} if self._was_finished else set()
        )
        immutable_names = {name for name in recorded_names if not name.startswith("transcripts")}
        self._predictions.save(
            {case: tables[case] for case in tables if case not in immutable_names}
        )
        self._log_metrics(
            outcome.history, {key: metrics[key] for key in metrics if key not in immutable_names}
        )
        findings = get_model_spec(spec.config.model.name).diagnose(spec.config, spec.data, metrics)
        tags = {"inert": " ".join(findings) or "none"}
        if not self._was_finished:
            tags["placement"] = " ".join(outcome.placements)
        if EvaluationSuite.ROBUSTNESS in spec.suites:
            tags["robustness"] = "evaluated"
        self._end_run("complete", tags)

    def log_pruning(self, history: History) -> None:
        metrics = {
            f"valid/{name.removeprefix('valid_')}": value
            for name, value in history.best_epoch.items()
            if name.startswith("valid_")
        }
        self._log_metrics(history, metrics | {"train/epochs": len(history.epochs)})
        self._end_run("pruned", {})

    def log_failure(self, error: Exception) -> None:
        """Mark the run as failed, unless it had finished and only a later evaluation failed."""
        if not self._was_finished:
            self._end_run("failed", {"error": str(error)})

    def _end_run(self, state: str, tags: dict[str, str]) -> None:
        self._tracker.set_tags(self._run_id, tags | {"state": state})
        self._tracker.end_run(self._run_id, STATUS_BY_STATE[state])

    def _log_metrics(self, history: History, metrics: Mapping[str, float]) -> None:
        changed_metrics = {
            key: value for key, value in metrics.items() if self._logged_metrics.get(key) != value
        }
        points = [(key, value, 0) for key, value in changed_metrics.items()]
        for epoch, record in enumerate(history.epochs, 1):
            if epoch not in self._logged_epochs:
                points += [(f"epoch/{name}", value, epoch) for name, value in record.items()]
        # The MLflow UI plots curves only against the integer step, so the step is 100σ.
        f1 = self.spec.data.metrics[1]
        for target in list_targets(self.spec.data.auxiliary_modalities):
            points += [
                (f"f1_vs_sigma/{target}", changed_metrics[key], round(100 * sigma))
                for sigma in SIGMAS
                if (key := RobustnessCase(target, sigma).get_metric_key(f1)) in changed_metrics
            ]
        for key, value in changed_metrics.items():
            curve, _, rate = key.partition(f"/{f1}_at_")
            if curve in ("erasure", "random_missing"):
                points.append((f"f1_vs_rate/{curve}", value, round(100 * float(rate))))
            if match := re.fullmatch(r"uncertainty/(\w+)/risk_at_(.+)", key):
                points.append((f"risk_vs_coverage/{match[1]}", value, round(100 * float(match[2]))))
        self._tracker.log_metrics(self._run_id, points)
        self._logged_epochs.update(range(1, len(history.epochs) + 1))
        self._last_flush_time = time.monotonic()
