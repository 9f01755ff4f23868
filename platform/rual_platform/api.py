"""The Python API. The CLI calls these functions, and docs/python.md describes them.

Each validates its arguments before it imports torch, Ray or MLflow. Bad input raises
`rual_core.errors.UserError`, and a run that fails raises `RunsFailedError`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rual_core.config import NO_ABLATION
from rual_core.errors import UserError
from rual_core.registry import list_models, refresh_registered_models, register_model
from rual_platform.results import ComparisonResult, RunResult, StudyResult, SweepResult
from rual_platform.runs.request import Resources, make_request, merge_overrides
from rual_platform.study.scope import make_study_scope
from rual_platform.workspace import check_persistent, use_storage

if TYPE_CHECKING:
    import pandas as pd

type ModelReference = str | type
"""A model's name, or a subclass of `Model`, which is then registered."""
type RunReference = str | RunResult
type Location = str | Path
type Space = Location | Mapping[str, Any]
"""A shipped space's name, a YAML file, or such a file's content or `parameters`."""


def train_model(
    data: str,
    model: ModelReference | None = None,
    *,
    profile: str | None = None,
    variant: str = NO_ABLATION,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    config: Location | None = None,
    workers: int = 1,
    gpus: float | None = None,
    storage: Location | None = None,
) -> RunResult:
    """Train one run and score its best epoch. A finished run is reused, and another resumes."""
    with _enter_command(storage):
        values = merge_overrides(overrides, ("model.name", _get_name(model)), ("seed", seed))
        request = make_request(profile, config, values, Resources(workers, gpus), variant)
        request.warn_unread_keys()
        from rual_core.data.catalog import load_manifest

        manifest = load_manifest(data)
        from rual_platform.single_runs import train_requested_run

        return train_requested_run(request, manifest)


def evaluate_run(
    run: RunReference,
    *,
    protocols: bool = True,
    transcripts: Sequence[Location] = (),
    storage: Location | None = None,
) -> RunResult:
    """Add the robustness protocols' metrics to a run, and score other test transcripts."""
    with _enter_command(storage):
        from rual_platform.single_runs import evaluate_stored_run

        files = [Path(file) for file in _to_list(transcripts)]
        return evaluate_stored_run(_get_run_id(run), protocols, files)


def run_sweep(
    space: Space,
    data: str,
    model: ModelReference | None = None,
    *,
    trials: int = 40,
    prune: bool = False,
    top: int = 3,
    seeds: int = 3,
    profile: str | None = None,
    variant: str = NO_ABLATION,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    config: Location | None = None,
    workers: int = 1,
    gpus: float | None = None,
    parallel: int | None = None,
    runs_per_job: int = 1,
    storage: Location | None = None,
) -> SweepResult:
    """Search on validation data, then score the winner and the starting values on test."""
    with _enter_command(storage):
        values = merge_overrides(overrides, ("model.name", _get_name(model)), ("seed", seed))
        resources = Resources(workers, gpus, parallel, runs_per_job)
        request = make_request(profile, config, values, resources, variant)
        from rual_core.data.catalog import load_manifest
        from rual_platform.sweep.space import load_space, restrict_space

        search_space, manifest = restrict_space(load_space(space), request), load_manifest(data)
        request.warn_unread_keys(
            *sorted({*search_space.list_models(request.model)} - {request.model})
        )
        from rual_platform.sweep.command import execute_sweep
        from rual_platform.sweep.spec import SweepBudget

        return execute_sweep(
            request, manifest, search_space, SweepBudget(trials, top, seeds), prune
        )


def reproduce_paper(
    data: Sequence[str] = (),
    *,
    demo: bool = False,
    profile: str | None = None,
    seeds: int = 3,
    ablations: bool = True,
    baselines: Sequence[ModelReference] | bool = False,
    search: Space | None = None,
    trials: int = 20,
    plan: bool = False,
    fetch: bool = True,
    overrides: Mapping[str, Any] | None = None,
    config: Location | None = None,
    workers: int = 1,
    gpus: float | None = None,
    parallel: int | None = None,
    runs_per_job: int = 1,
    out: Location | None = None,
    storage: Location | None = None,
) -> StudyResult:
    """Execute the runs behind the paper's tables, and write the report. Failed runs are listed."""
    with _enter_command(storage):
        if isinstance(baselines, bool):
            baselines = list_models() * baselines
        models = [str(_get_name(model)) for model in _to_list(baselines)]
        resources = Resources(workers, gpus, parallel, runs_per_job)
        default = "quick" if demo else "paper"
        request = make_request(profile, config, overrides or {}, resources, default_profile=default)
        scope = make_study_scope(request, seeds, ablations, models, search, trials)
        if (directory := check_persistent(Path(out) if out else None)) and not plan:
            directory.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
        from rual_platform.downloads import fetch_missing_benchmarks
        from rual_platform.study.command import execute_study

        names = [*_to_list(data), *["demo"] * demo]
        if fetch:
            fetch_missing_benchmarks(names, plan)
        study_id, failures = execute_study(request, names, scope, plan)
        return StudyResult(
            study_id=study_id,
            report=write_report(study_id, out=out) if study_id else None,
            failures={name: str(error) for name, error in failures.items()},
        )


def write_report(
    study_id: str | None = None, *, out: Location | None = None, storage: Location | None = None
) -> Path:
    """Draw a study's report from MLflow, by default the latest's. Return its HTML page."""
    with _enter_command(storage):
        from rual_platform import report

        return report.write_report(study_id, check_persistent(Path(out) if out else None))


def compare_runs(
    *groups: ModelReference | RunResult | Sequence[RunReference],
    data: str | None = None,
    metric: str | None = None,
    on: str = "test",
    storage: Location | None = None,
) -> ComparisonResult:
    """Compare each later group with the first. A group is a model, an ablation, or runs."""
    if len(groups) < 2:
        raise UserError("Name at least two groups to compare, as in `rual compare full no-usd`.")
    with _enter_command(storage):
        from rual_platform.compare import compare_groups

        names = [
            str(_get_name(group))
            if isinstance(group, str | type)
            else ",".join(map(_get_run_id, _to_list(group)))
            for group in groups
        ]
        return compare_groups(names, data, metric, on)


def export_run(run: RunReference, directory: Location, *, storage: Location | None = None) -> Path:
    """Write a run to a new or empty directory, for `Predictor` or `mlflow models serve`."""
    with _enter_command(storage):
        check_persistent(path := Path(directory).expanduser())
        from rual_platform.prediction.exports import write_mlflow_model

        write_mlflow_model(_get_run_id(run), path)
        return path.resolve()


def load_results(
    data: str | None = None,
    model: ModelReference | None = None,
    *,
    trials: bool = True,
    storage: Location | None = None,
) -> pd.DataFrame:
    """Return a row for each training run, oldest first, with its config and its metrics."""
    with _enter_command(storage):
        from rual_platform.run_table import load_run_table

        return load_run_table(data, _get_name(model), trials)


@contextmanager
def _enter_command(storage: Location | None) -> Iterator[None]:
    refresh_registered_models()
    with use_storage(storage):
        yield


def _get_name(model: ModelReference | None) -> str | None:
    return register_model(model) if isinstance(model, type) else model


def _get_run_id(run: RunReference) -> str:
    return run.run_id if isinstance(run, RunResult) else run


def _to_list(values: Any) -> list[Any]:
    """Accept one value where several are allowed."""
    return [values] if isinstance(values, str | Path | type | RunResult) else list(values)
