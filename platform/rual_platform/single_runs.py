"""Training one run, and evaluating or restoring a stored one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlflow.entities import Run

from rual_core.data.catalog import list_imported_datasets, load_readable_manifests, open_dataset
from rual_core.data.demo import DEMO
from rual_core.data.manifest import TEXT, Manifest
from rual_core.data.resolve import restrict_manifest
from rual_core.data.transcripts import read_transcripts
from rual_core.errors import UserError
from rual_core.progress import do_nothing
from rual_platform.errors import RunsFailedError
from rual_platform.execution.cluster import Cluster
from rual_platform.execution.executor import Executor, open_executor
from rual_platform.log import logger
from rual_platform.results import RunResult
from rual_platform.runs.request import Request, Resources
from rual_platform.runs.spec import EvaluationSuite, RunSpec, Transcripts, make_run_spec
from rual_platform.tracking.run_log import (
    get_completed_suites,
    get_final_metrics,
    get_run_config,
    get_run_numerics_version,
    get_typed_params,
    is_finished,
)
from rual_platform.tracking.tracker import RETRAINED_TAG, Tracker


def train_requested_run(request: Request, manifest: Manifest) -> RunResult:
    with open_executor(request.resources) as executor:
        return _summarize_run(_execute_run(executor, executor.resolve_run(request, manifest)))


def evaluate_stored_run(
    run_id: str, protocols: bool, transcript_files: Sequence[Path]
) -> RunResult:
    suites = EvaluationSuite.UNCERTAINTY | EvaluationSuite.REPORT
    if protocols:
        suites |= EvaluationSuite.PROTOCOLS
    with Tracker() as tracker:
        run = _get_training_run(tracker, run_id)
        if protocols and "media" in run.data.tags:
            suites |= EvaluationSuite.SIGNAL
        if is_finished(run, suites) and not transcript_files:
            return _summarize_run(run)
        spec = _restore_run_spec(run)
        # The protocols of an earlier release's run lack the uncertainty metrics.
        suites |= get_completed_suites(run) & EvaluationSuite.PROTOCOLS
        if is_finished(run, suites) and spec.has_weights:
            suites = EvaluationSuite.VALID
        if transcript_files:
            suites |= EvaluationSuite.FORCE
        transcripts = _load_transcripts(transcript_files, spec.data)
        spec = replace(spec, suites=suites, transcripts=transcripts)
        return _summarize_run(_execute_stored_run(tracker, spec))


def ensure_weights(run_id: str) -> RunSpec:
    """Return the run's spec, after retraining it if its weights were deleted."""
    with Tracker() as tracker:
        spec = _restore_run_spec(_get_training_run(tracker, run_id))
        if spec.has_weights:
            return spec
        run = _execute_stored_run(tracker, replace(spec, suites=EvaluationSuite.FORCE))
        return _restore_run_spec(run)


def _summarize_run(run: Run) -> RunResult:
    config, metrics, tags = get_typed_params(run), get_final_metrics(run), run.data.tags
    if tags["inert"] != "none":
        logger.warning(tags["inert"])
    if count := sum(value for key, value in metrics.items() if key.startswith("truncated/")):
        limit = config["text.max_tokens"]
        logger.warning(f"{count:.0f} texts were truncated at text.max_tokens = {limit}.")
    return RunResult(
        run_id=run.info.run_id,
        name=run.info.run_name,
        metrics=metrics,
        config=config,
        tags=tags,
    )


def _get_training_run(tracker: Tracker, run_id: str) -> Run:
    run = tracker.get_run(run_id)
    if (kind := run.data.tags["kind"]) == "trial":
        raise UserError(
            f"{run_id} is a sweep's trial, which is never scored on the test split. "
            "Use one of the sweep's candidate runs."
        )
    if kind != "run":
        raise UserError(f"{run_id} is a {kind}. Use one of its child runs.")
    return run


def _restore_run_spec(run: Run) -> RunSpec:
    tags, config = run.data.tags, get_run_config(run)
    return RunSpec(
        config,
        restrict_manifest(_find_run_dataset(run), config),
        tags["profile"],
        int(tags["workers"]),
        tags["device"],
        get_run_numerics_version(run),
        explicit_key=tags.get(RETRAINED_TAG, tags["key"]),
    )


def _find_run_dataset(run: Run) -> Manifest:
    name, fingerprint = run.data.tags["data"], run.data.tags["data_fingerprint"]
    names = sorted([*list_imported_datasets(), DEMO], key=lambda candidate: candidate != name)
    for manifest in load_readable_manifests(names, do_nothing):
        if manifest.fingerprint == fingerprint:
            return manifest
    raise UserError(
        f"The dataset of this run, {name!r}, was removed, replaced or damaged. "
        "Import the same file again."
    )


def _load_transcripts(files: Sequence[Path], manifest: Manifest) -> Transcripts:
    if files and TEXT not in manifest.encoded_modalities:
        raise UserError("This run reads no raw text, so it cannot score other transcripts.")
    files_by_name = {re.sub(r"[^a-z0-9]+", "_", file.stem.lower())[:100]: file for file in files}
    if len(files_by_name) < len(files):
        raise UserError("Each transcript file needs its own name, since that names the metrics.")
    return {
        name: read_transcripts(file, open_dataset(manifest.name, manifest.fingerprint), "test")
        for name, file in files_by_name.items()
    }


def _execute_stored_run(tracker: Tracker, spec: RunSpec) -> Run:
    has_weights = spec.has_weights
    with Cluster(Resources(1 if has_weights else spec.workers)) as cluster:
        if not has_weights:
            logger.info("The run has no final weights, so it trains first.")
            device = cluster.hardware.device
            retraining = make_run_spec(spec.config, spec.data, spec.profile, spec.workers, device)
            if retraining.key != spec.key:
                logger.warning("The code or the device has changed, so the result is a new run.")
            spec = replace(retraining, suites=spec.suites, transcripts=spec.transcripts)
        return _execute_run(Executor(cluster, tracker), spec)


def _execute_run(executor: Executor, spec: RunSpec) -> Run:
    if is_finished(executor.tracker.find_run("key", spec.key), spec.suites):
        logger.info(f"{spec.name} is already finished.")
    workflow = executor.finish_runs([spec], parent_id=None)
    if failures := executor.execute_workflow(workflow, [spec]):
        raise RunsFailedError(failures)
    run = executor.tracker.find_run("key", spec.key)
    assert run
    return run
