"""Differences between groups of runs, from their predictions in MLflow."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean

import pyarrow as pa
from mlflow.entities import Run

from rual_core.config import NO_ABLATION
from rual_core.errors import UserError, make_unknown_name_error
from rual_core.evaluation.intervals import CONFIDENCE_LEVEL, estimate_differences
from rual_core.evaluation.metrics import SCORERS, Scorer, compute_metrics
from rual_core.sections import DEFAULT_MODEL
from rual_platform.log import logger
from rual_platform.results import ComparisonResult, GroupDifference, GroupResult
from rual_platform.runs.spec import EvaluationSuite
from rual_platform.tracking.archive import PARENT_TAG
from rual_platform.tracking.data_status import (
    format_replaced_warning,
    get_current_fingerprint,
    get_data_status,
)
from rual_platform.tracking.predictions import StoredPredictions
from rual_platform.tracking.run_log import get_run_config, get_run_numerics_version, is_finished
from rual_platform.tracking.tracker import RETRAINED_TAG, Tracker

VALIDATION_REASON = (
    "The validation split selected the best epochs and any tuned values, which biases its scores. "
    "Compare on test to claim a difference."
)


def compare_groups(
    names: Sequence[str], data: str | None, metric: str | None, case: str
) -> ComparisonResult:
    """Compare each later group with the first."""
    with Tracker() as tracker:
        groups = [_select_runs(tracker, names[0], data, None)]
        reference = groups[0][0]
        groups += [_select_runs(tracker, name, data, reference) for name in names[1:]]
        for name, runs in zip(names, groups, strict=True):
            _check_group(name, runs, reference)
        tables = [[_load_predictions(tracker, run, case) for run in runs] for runs in groups]
    data_name, fingerprint = reference.data.tags["data"], reference.data.tags["data_fingerprint"]
    if data and get_current_fingerprint(data) == fingerprint:
        data_name = data  # the runs may record another name of the same data
    recorded = (name for name in SCORERS if f"valid/{name}" in reference.data.metrics)
    main_metric = next(recorded, "acc2_non0")  # which is undefined where every label is 0
    scorer, metric = SCORERS[main_metric], metric or main_metric
    results = [
        GroupResult(
            name=name,
            profile=runs[0].data.tags["profile"],
            run_ids=[run.info.run_id for run in runs],
            mean=fmean(_score_table(scorer, table, metric) for table in group_tables),
            differs=_find_differences(runs[0], reference),
        )
        for name, runs, group_tables in zip(names, groups, tables, strict=True)
    ]
    estimates = estimate_differences(tables[0], tables[1:], scorer, metric)
    if case == "valid":
        estimates = [
            replace(estimate, distinguishable=False, reason=estimate.reason or VALIDATION_REASON)
            for estimate in estimates
        ]
    if (data_status := get_data_status(data_name, fingerprint)) == "replaced":
        logger.warning(format_replaced_warning(data_name, fingerprint))
    return ComparisonResult(
        data=data_name,
        data_fingerprint=fingerprint,
        data_status=data_status,
        provenance=reference.data.tags["data_provenance"],
        on=case,
        metric=metric,
        level=CONFIDENCE_LEVEL,
        resampled="samples" if tables[0][0]["group"].null_count else "videos",
        reference=results[0],
        comparisons=[
            GroupDifference(**dict(result), **asdict(estimate))
            for result, estimate in zip(results[1:], estimates, strict=True)
        ],
    )


def _select_runs(tracker: Tracker, name: str, data: str | None, reference: Run | None) -> list[Run]:
    """Comma-separated run ids; or the newest run of a variant or model, with its other seeds."""
    if re.fullmatch(r"[0-9a-f]{32}(,[0-9a-f]{32})*", name):
        return [tracker.get_run(run_id) for run_id in dict.fromkeys(name.split(","))]
    if not re.fullmatch(r"[\w.-]+", name + (data or "")):
        raise UserError(f"{name!r} is neither run ids nor the name of a variant or a model.")
    runs = _search_runs_by_name(tracker, name, reference)
    if not runs:
        raise UserError(f"MLflow has no finished run of a variant or model {name!r}.")
    reference_tags = reference.data.tags if reference else {}
    if reference and not data:
        data, fingerprint = reference_tags["data"], reference_tags.get("data_fingerprint")
    else:
        data_names = sorted({run.data.tags["data"] for run in runs})
        if not data and len(data_names) > 1:
            raise UserError(f"{name} has runs on {', '.join(data_names)}. Choose one with --data.")
        data = data or data_names[0]
        fingerprint = _resolve_fingerprint(tracker, data)
    matching_runs = [run for run in runs if run.data.tags["data_fingerprint"] == fingerprint]
    if not matching_runs:
        message = f"MLflow has no finished run of a variant or model {name!r} on {data}."
        if any(run.data.tags["data"] == data for run in runs):
            message += (
                f" Dataset {data} was replaced, and those runs used other data under that name. "
                "Train again, or pass run ids to compare runs on the earlier data."
            )
        raise UserError(message)

    def get_priority(run: Run) -> tuple[bool | int, ...]:
        tags = run.data.tags
        shared = (
            key in tags and tags[key] == reference_tags.get(key) for key in (PARENT_TAG, "profile")
        )
        return "finalist" not in tags, *shared, run.info.start_time

    settings = _get_settings(max(matching_runs, key=get_priority))
    runs_by_seed = {
        run.data.params["seed"]: run for run in matching_runs if _get_settings(run) == settings
    }
    return list(runs_by_seed.values())


def _search_runs_by_name(tracker: Tracker, name: str, reference: Run | None) -> list[Run]:
    """`name` is a model, or an ablation: of the reference's model, or else of the default one."""
    models = [reference.data.tags.get("model", DEFAULT_MODEL)] if reference else []
    pairs = [(name, NO_ABLATION), *((model, name) for model in models if name != NO_ABLATION)]
    for model, variant in dict.fromkeys([*pairs, (DEFAULT_MODEL, name)]):
        query = f"tags.variant = '{variant}' and tags.model = '{model}'"
        if runs := _search_finished_runs(tracker, query):
            return runs
    return []


def _search_finished_runs(tracker: Tracker, query: str) -> list[Run]:
    """Training runs with test scores, oldest first."""
    runs = tracker.search_runs(f"tags.kind = 'run' and {query}")
    return [
        run
        for run in runs
        if is_finished(run, EvaluationSuite.TEST) and RETRAINED_TAG not in run.data.tags
    ]


def _resolve_fingerprint(tracker: Tracker, data: str) -> str | None:
    """The imported dataset's fingerprint or, if it is absent, that of the newest run on `data`."""
    if fingerprint := get_current_fingerprint(data):
        return fingerprint
    runs = _search_finished_runs(tracker, f"tags.data = '{data}'")
    return runs[-1].data.tags["data_fingerprint"] if runs else None


def _get_settings(run: Run) -> dict[str, str]:
    """Return all that identifies a run, except its seed."""
    tags = {key: run.data.tags[key] for key in ("data_fingerprint", "workers", "device")}
    tags["numerics_version"] = get_run_numerics_version(run)
    values = get_run_config(run).to_flat_dict()  # with the keys that its release did not have yet
    return {key: str(value) for key, value in values.items() if key != "seed"} | tags


def _find_differences(run: Run, reference: Run) -> dict[str, str]:
    settings = _get_settings(reference)
    return {key: value for key, value in _get_settings(run).items() if settings.get(key) != value}


def _check_group(name: str, runs: list[Run], reference: Run) -> None:
    for run in runs:
        tags, reference_tags = run.data.tags, reference.data.tags
        if tags["kind"] not in ("run", "trial") or run.info.status != "FINISHED":
            raise UserError(f"{run.info.run_id} is not a finished training run.")
        if tags["data_fingerprint"] != reference_tags.get("data_fingerprint"):
            has_same_name = tags["data"] == reference_tags.get("data")
            raise UserError(
                f"{run.info.run_name} and {reference.info.run_name} have different data or splits, "
                "so they can be neither pooled nor paired."
                + f" Dataset {tags['data']} was replaced."
                * has_same_name
            )
        if key := next(iter(_find_differences(run, runs[0])), None):
            raise UserError(
                f"The runs {name} differ in {key}, so they are not seeds of one setting."
            )
    if len({run.data.params["seed"] for run in runs}) < len(runs):
        raise UserError(f"The runs {name} repeat a seed, which would understate seed noise.")


def _load_predictions(tracker: Tracker, run: Run, case: str) -> pa.Table:
    if case not in (stored := StoredPredictions(tracker, run)).cases:
        raise UserError(
            f"{run.info.run_name} has no predictions on {case}, only on {', '.join(stored.cases)}. "
            f"`rual evaluate {run.info.run_id}` adds the corrupted cases."
        )
    return stored.load(case)


def _score_table(scorer: Scorer, table: pa.Table, metric: str) -> float:
    metrics = compute_metrics(scorer, *(table[name].to_numpy() for name in ("prediction", "label")))
    if metric not in metrics:
        raise make_unknown_name_error("metric", metric, metrics)
    return metrics[metric]
