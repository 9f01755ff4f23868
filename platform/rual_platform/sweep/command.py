"""A sweep's stages. Each does only what an earlier command left unfinished."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlflow.entities import Param
from optuna.exceptions import ExperimentalWarning
from optuna.trial import FrozenTrial

from rual_core.data.manifest import Manifest
from rual_core.errors import UserError
from rual_core.hashing import hash_values
from rual_platform.errors import RunsFailedError
from rual_platform.execution.executor import Executor, open_executor
from rual_platform.execution.workflow import Workflow, drain_queue
from rual_platform.log import logger
from rual_platform.results import CandidateResult, Gain, Params, SweepResult
from rual_platform.runs.request import Request
from rual_platform.sweep.publishing import publish_sweep
from rual_platform.sweep.search import TrialQueue
from rual_platform.sweep.selection import CandidateSelector, list_candidates, rank_trials
from rual_platform.sweep.space import SearchSpace
from rual_platform.sweep.spec import SweepBudget, SweepSpec
from rual_platform.sweep.study_file import StudyFile

warnings.filterwarnings("ignore", category=ExperimentalWarning)  # its plots, and metric names
SweepOutcome = tuple[list[CandidateResult], CandidateResult, dict[str, Gain]]
"""The candidates, the winner and its gains."""


def execute_sweep(
    request: Request, manifest: Manifest, space: SearchSpace, budget: SweepBudget, prune: bool
) -> SweepResult:
    with open_executor(request.resources) as executor:
        spec = make_sweep_spec(executor, request, manifest, space, prune)
        with open_sweep(spec, executor) as sweep:
            workflow = sweep.search_and_test(budget)
            outcome = executor.execute_workflow(workflow, [spec.base], space.may_finetune)
            return publish_sweep(spec, sweep.file, executor.tracker, sweep.run_id, *outcome)


def make_sweep_spec(
    executor: Executor, request: Request, manifest: Manifest, space: SearchSpace, prune: bool
) -> SweepSpec:
    base, precision = executor.resolve_run(request, manifest), executor.cluster.hardware.precision
    return SweepSpec(space, request.make_config(manifest), base, precision, prune)


@contextmanager
def open_sweep(spec: SweepSpec, executor: Executor) -> Iterator[Sweep]:
    """Lock the sweep, and create or resume its Optuna study and its MLflow run."""
    data, profile, tracker = spec.base.data, spec.base.profile, executor.tracker
    tags = {"kind": "sweep", "data": data.name, "data_provenance": data.provenance}
    name = f"sweep: {spec.space.name} for {spec.base.config.model.name} on {data.name} ({profile})"
    with StudyFile(spec).open_exclusively() as file:
        run_id = tracker.open_run(spec.key, name[:250], tags | {"profile": profile}).info.run_id
        parameters = spec.space.describe_parameters()
        params = [Param(key, json.dumps(fields)[:2000]) for key, fields in parameters.items()]
        tracker.client.log_batch(run_id, params=params)
        tracker.archive_run(run_id)
        yield Sweep(spec, file, executor, run_id)


@dataclass(frozen=True)
class Sweep:
    spec: SweepSpec
    file: StudyFile
    executor: Executor
    run_id: str

    def run_trials(self, trial_count: int) -> Workflow[list[FrozenTrial]]:
        queue = TrialQueue(self.spec, self.file, self.executor.tracker, self.run_id)
        queue.resume_search(trial_count)
        if count := queue.waiting_count:
            logger.info(f"Trials to run: {count}. Watch: optuna-dashboard {self.file.url}")
        failures = yield from drain_queue(queue)
        trials = self.file.study.get_trials(deepcopy=False)
        if not any(trial.values for trial in trials[:trial_count]):
            raise RunsFailedError(failures or {"Every trial": UserError("see MLflow.")})
        return trials

    def search_and_test(self, budget: SweepBudget) -> Workflow[SweepOutcome]:
        trials = yield from self.run_trials(budget.trials)
        candidates = list_candidates(self.spec, trials, budget)
        selector = CandidateSelector(self.spec, self.executor, self.run_id)
        start, winner = candidates[0], (yield from selector.select_winner(candidates))
        tested = [start, winner] if start is not winner and selector.get_runs(start) else [winner]
        tested_count = self._record_test_scoring([candidate.params for candidate in tested])
        yield from selector.score_on_test(tested)
        selector.discard_weights(candidates)
        # A lucky seed is lucky on both splits, so every candidate counts as a comparison, and so
        # do the candidates behind each earlier winner of an extended sweep.
        comparison_count = (len(candidates) - 1) * (tested_count - 1)
        gains = selector.estimate_gains(winner, start, comparison_count) if len(tested) > 1 else {}
        results = [selector.summarize_candidate(candidate) for candidate in candidates]
        return results, results[candidates.index(winner)], gains

    def find_best_params(self, budget: SweepBudget) -> Workflow[Params]:
        """Tune for a study, without test data. The best trial must also win on fresh seeds."""
        # A longer sweep may share this Optuna study, and every model must get the same budget.
        trials = (yield from self.run_trials(budget.trials))[: budget.trials]
        # The winner's runs will be the study's, so they get no candidate tag, and no parent yet.
        candidates = list_candidates(self.spec, trials, budget, is_tagged=False)
        winner, tracker = candidates[0], self.executor.tracker
        if rank_trials(self.spec, trials)[0].params != winner.params:
            selector = CandidateSelector(self.spec, self.executor, parent_id=None)
            winner = yield from selector.select_winner(candidates)
            losers = [candidate for candidate in candidates if candidate is not winner]
            selector.discard_weights(losers)
            for run in (run for loser in losers for run in selector.get_runs(loser)):
                tracker.attach_to_parent(run, self.run_id)
        if tracker.get_run(self.run_id).info.status != "FINISHED":
            tracker.end_run(self.run_id, "FINISHED")
        return winner.params

    def _record_test_scoring(self, configurations: list[Params]) -> int:
        """Return how many configurations the sweep has scored on test, extensions included."""
        study = self.file.study
        hashes = {*study.user_attrs.get("scored_on_test", []), *map(hash_values, configurations)}
        study.set_user_attr("scored_on_test", sorted(hashes))
        self.file.upload_study()
        return len(hashes)
