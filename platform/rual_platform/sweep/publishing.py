"""A finished sweep's summary, plots and `best.yaml`, as files and in MLflow."""

import shlex
import textwrap

from rual_core.config import make_config
from rual_core.storage import get_shared_storage, get_storage_path
from rual_platform.config_file import format_config
from rual_platform.results import (
    CandidateResult,
    Gain,
    Params,
    SweepResult,
    TrialResult,
    WinnerResult,
)
from rual_platform.sweep.plots import save_plots
from rual_platform.sweep.search import TRIAL_STATES
from rual_platform.sweep.spec import SweepSpec
from rual_platform.sweep.study_file import StudyFile
from rual_platform.tracking.run_log import get_final_metrics
from rual_platform.tracking.tracker import Tracker

DESCRIPTION_TAG = "mlflow.note.content"


def publish_sweep(
    sweep: SweepSpec,
    file: StudyFile,
    tracker: Tracker,
    run_id: str,
    candidates: list[CandidateResult],
    winner: CandidateResult,
    gains: dict[str, Gain],
) -> SweepResult:
    config_path, study = file.directory / "best.yaml", file.study
    config_path.write_text(_format_winning_config(sweep, winner.params))
    if get_shared_storage():
        get_storage_path(config_path).upload(config_path)
    config_location = str(get_storage_path(config_path))
    command = _format_training_command(sweep, config_location)
    start_values = candidates[0].params | {"model.name": sweep.base.config.model.name}
    is_paper = start_values.items() <= make_config(sweep.base.profile).to_flat_dict().items()
    result = SweepResult(
        run_id=run_id,
        data=sweep.base.data.name,
        provenance=sweep.base.data.provenance,
        objectives=sweep.objective_keys,
        trials=_summarize_trials(sweep, file, tracker),
        best=WinnerResult(**dict(winner), gain=gains, config=config_location, command=command),
        finalists=candidates,
        start="the paper's values" if is_paper else "the starting values",
        scored_on_test=len(study.user_attrs["scored_on_test"]),
        importance=save_plots(study, sweep.objective_keys, file.directory),
        optuna=file.url,
    )
    if len(sweep.objective_keys) > 1:
        result.pareto_front = sorted(trial.number for trial in study.best_trials)
    summary = result.model_dump_json(indent=2, exclude={"optuna"}, exclude_unset=True)
    (file.directory / "summary.json").write_text(summary, encoding="utf-8")
    tracker.client.log_artifacts(run_id, str(file.directory))
    logged = tracker.get_run(run_id).data.metrics
    metrics = {f"best/{key}": value for key, value in winner.metrics.items()}
    tracker.log_metrics(run_id, ((k, v, 0) for k, v in metrics.items() if logged.get(k) != v))
    tags = {f"best.{key}": str(value) for key, value in winner.params.items()}
    tracker.set_tags(run_id, tags | {DESCRIPTION_TAG: _format_description(result, tracker)})
    tracker.end_run(run_id, "FINISHED")
    return result


def _summarize_trials(sweep: SweepSpec, file: StudyFile, tracker: Tracker) -> list[TrialResult]:
    runs = {
        int(run.data.tags["trial"]): (run.info.run_id, get_final_metrics(run))
        for run in tracker.search_runs(f"tags.sweep = '{sweep.key}'")
    }
    state_names, results = {state: name for name, state in TRIAL_STATES.items()}, []
    for trial in file.study.get_trials(deepcopy=False, states=list(state_names)):
        run_id, metrics = runs.get(trial.number, (None, {}))
        results.append(
            TrialResult(
                number=trial.number,
                run_id=run_id,
                state=state_names[trial.state],
                params=trial.params,
                metrics=metrics,
            )
        )
    return results


def _format_winning_config(sweep: SweepSpec, params: Params) -> str:
    """Write only what differs from the profile."""
    profile, requested = sweep.base.profile, sweep.requested
    defaults = make_config(profile, {"model.name": requested.model.name}).to_flat_dict()
    defaults |= make_config(profile).to_flat_dict() | {"seed": requested.seed}
    changed = {k: value for k, value in requested.to_flat_dict().items() if value != defaults[k]}
    return format_config(profile, changed | params)


def _format_training_command(sweep: SweepSpec, config_location: str) -> str:
    base, storage = sweep.base, get_shared_storage()
    arguments = ["rual", "train", "--data", base.data.name, "--config", config_location]
    arguments += ["--workers", str(base.workers)] * (base.workers > 1)
    return shlex.join(arguments + ["--storage", str(storage)] * bool(storage))


def _format_description(result: SweepResult, tracker: Tracker) -> str:
    """The MLflow UI renders it as Markdown, so a user's text goes in code blocks."""
    runs = (tracker.get_run(run_id).info for run_id in result.best.run_ids)
    blocks = {
        f"{' '.join(result.format_verdict())} Retrain it:": result.best.command,
        "Its runs on fresh seeds:": "\n".join(f"{run.run_id}  {run.run_name}" for run in runs),
    }
    return "\n\n".join(f"{text}\n\n{textwrap.indent(blocks[text], ' ' * 4)}" for text in blocks)
