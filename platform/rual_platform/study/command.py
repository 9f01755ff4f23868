"""A study's stages: tune every model if requested, then execute the unfinished runs."""

from collections.abc import Sequence
from contextlib import ExitStack

from rual_core.config import NO_ABLATION
from rual_platform.errors import Failures
from rual_platform.execution.executor import Executor, open_executor
from rual_platform.execution.workflow import Workflow, run_concurrently
from rual_platform.log import logger
from rual_platform.runs.request import Request
from rual_platform.runs.spec import RunSpec
from rual_platform.study.estimate import log_plan
from rual_platform.study.planning import DatasetPlan, RunGroups, load_study_manifests, plan_dataset
from rual_platform.study.scope import StudyScope
from rual_platform.tracking.study import Study, StudyData, open_study

StudyOutcome = tuple[str | None, Failures]
"""The study's id, unless only the plan was requested, and the runs that failed."""


def execute_study(
    request: Request, names: Sequence[str], scope: StudyScope, plan_only: bool
) -> StudyOutcome:
    manifests = load_study_manifests(names)
    with open_executor(request.resources) as executor:
        plans = [plan_dataset(executor, request, manifest, scope) for manifest in manifests]
        if plan_only:
            groups = [plan.plan_runs(scope) for plan in plans]
            log_plan(executor.cluster, groups, executor.partition_runs(_list_runs(groups))[0])
            if scope.search:
                logger.info(f"Before that, {scope.trials} trials for each model and dataset.")
            return None, {}
        specs = _list_runs([plan.plan_runs(scope) for plan in plans])
        may_finetune = bool(scope.search and scope.search.may_finetune)
        workflow = _run_stages(executor, request, plans, scope)
        return executor.execute_workflow(workflow, specs, may_finetune)


def _list_runs(all_groups: list[RunGroups]) -> list[RunSpec]:
    """An ablation that changes nothing shares its runs with the full model."""
    specs = (spec for groups in all_groups for group in groups.values() for spec in group)
    runs: dict[str, RunSpec] = {}
    for spec in specs:
        runs.setdefault(spec.key, spec)
    return list(runs.values())


def _run_stages(
    executor: Executor, request: Request, plans: list[DatasetPlan], scope: StudyScope
) -> Workflow[StudyOutcome]:
    if scope.search:
        yield from _tune_models(executor, request, plans, scope)
    all_groups = [plan.plan_runs(scope) for plan in plans]
    unfinished, finished = executor.partition_runs(_list_runs(all_groups))
    # The estimate needs a free worker, which the Tuner of a search would never release.
    log_plan(executor.cluster, all_groups, unfinished, should_estimate=not scope.search)
    datasets = [
        StudyData(
            manifest=groups[NO_ABLATION][0].data,
            keys={name: [spec.key for spec in group] for name, group in groups.items()},
            left_out=plan.exclusions,
        )
        for plan, groups in zip(plans, all_groups, strict=True)
    ]
    search = f"{scope.trials} trials of the space {scope.search.name}" if scope.search else None
    study = Study(profile=request.profile, seeds=scope.seeds, datasets=datasets, search=search)
    study_id = open_study(executor.tracker, study)
    failures = yield from executor.resume_runs(unfinished, finished, study_id)
    executor.tracker.end_run(study_id, "FAILED" if failures else "FINISHED")
    return study_id, failures


def _tune_models(
    executor: Executor, request: Request, plans: list[DatasetPlan], scope: StudyScope
) -> Workflow[None]:
    """Run every model's sweep side by side, and replace each base run by its winner."""
    from rual_platform.sweep.command import make_sweep_spec, open_sweep  # Optuna is slow to import
    from rual_platform.sweep.spec import SweepBudget

    assert scope.search
    budget = SweepBudget(scope.trials, top=1, seeds=scope.seeds)
    entries = []
    for plan in plans:
        for name in plan.base_runs:
            model_request, space = request.with_model(name), scope.search
            spec = make_sweep_spec(executor, model_request, plan.manifest, space, prune=False)
            entries.append((plan, name, spec))
    # Two names of one dataset share a sweep. Locking in key order prevents a deadlock.
    specs = dict(sorted({spec.key: spec for _, _, spec in entries}.items()))
    with ExitStack() as stack:
        sweeps = [stack.enter_context(open_sweep(spec, executor)) for spec in specs.values()]
        winners = yield from run_concurrently([sweep.find_best_params(budget) for sweep in sweeps])
    best_params = dict(zip(specs, winners, strict=True))
    for plan, name, spec in entries:
        plan.base_runs[name] = spec.make_run_spec(best_params[spec.key])
