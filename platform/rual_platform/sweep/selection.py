"""Candidate selection: the best trials and the starting values, retrained on fresh seeds."""

from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean

from filelock import Timeout
from mlflow.entities import Run
from optuna.trial import FrozenTrial, TrialState

from rual_core.evaluation.intervals import PairedDifference, estimate_differences
from rual_core.evaluation.metrics import get_scorer
from rual_platform.errors import RunsFailedError
from rual_platform.execution.executor import Executor
from rual_platform.execution.run_queue import get_run_lock
from rual_platform.execution.workflow import Workflow
from rual_platform.log import logger
from rual_platform.results import CandidateResult, Gain, Params
from rual_platform.runs.spec import EvaluationSuite, RunSpec
from rual_platform.sweep.spec import SweepBudget, SweepSpec
from rual_platform.tracking.predictions import StoredPredictions
from rual_platform.tracking.run_log import get_completed_suites, get_final_metrics, is_finished

SELECTION_BIAS = "This split selected the winner, so the gain is biased upward."


@dataclass(frozen=True)
class Candidate:
    trial: int | None
    """None for the starting values."""
    params: Params
    specs: list[RunSpec]


def rank_trials(sweep: SweepSpec, trials: list[FrozenTrial]) -> list[FrozenTrial]:
    complete = (trial for trial in trials if trial.state == TrialState.COMPLETE)
    return sorted(complete, key=lambda trial: -sweep.compute_score(trial.values))


def list_candidates(
    sweep: SweepSpec, trials: list[FrozenTrial], budget: SweepBudget, is_tagged: bool = True
) -> list[Candidate]:
    """Return the starting values, then the `budget.top` best other trials."""
    first_seed = 1 + max([sweep.base.config.seed, *(t.params.get("seed", 0) for t in trials)])
    seeds = range(first_seed, first_seed + budget.seeds)
    ranked = ((trial.number, trial.params) for trial in rank_trials(sweep, trials))
    candidates: list[Candidate] = []
    for number, trial_params in (None, sweep.start_params), *ranked:
        params = {key: value for key, value in trial_params.items() if key != "seed"}
        if len(candidates) <= budget.top and all(params != other.params for other in candidates):
            tags = (
                {"finalist": "start" if number is None else f"trial{number}"} if is_tagged else {}
            )
            specs = [replace(sweep.make_run_spec(params | {"seed": s}), tags=tags) for s in seeds]
            candidates.append(Candidate(number, params, specs))
    return candidates


def summarize_gain(difference: PairedDifference, sign: int) -> Gain:
    """`sign` is -1 if lower is better."""
    bounds = [sign * bound for bound in (difference.low, difference.high) if bound is not None]
    return Gain(
        mean=sign * difference.value,
        low=min(bounds, default=None),
        high=max(bounds, default=None),
        exceeds_seed_noise=difference.distinguishable and sign * difference.value > 0,
        reason=difference.reason,
    )


def _average_metric(runs: list[Run], key: str) -> float:
    return fmean(run.data.metrics[key] for run in runs)


@dataclass(frozen=True)
class CandidateSelector:
    sweep: SweepSpec
    executor: Executor
    parent_id: str | None

    def select_winner(self, candidates: list[Candidate]) -> Workflow[Candidate]:
        """Train every candidate, and compare on validation. A tie goes to the starting values."""
        seed_count = len(candidates[0].specs)
        logger.info(f"Selecting among {len(candidates)} candidates, on {seed_count} fresh seeds.")
        specs = [spec for candidate in candidates for spec in candidate.specs]
        failures = yield from self.executor.finish_runs(specs, self.parent_id)
        if not (finished := [candidate for candidate in candidates if self.get_runs(candidate)]):
            raise RunsFailedError(failures)
        return max(finished, key=self._compute_validation_score)

    def score_on_test(self, candidates: list[Candidate]) -> Workflow[None]:
        logger.info("Scoring the winner and the starting values on test.")
        specs = [
            replace(spec, suites=EvaluationSuite.TEST)
            for candidate in candidates
            for spec in candidate.specs
        ]
        if failures := (yield from self.executor.finish_runs(specs, self.parent_id)):
            raise RunsFailedError(failures)

    def get_runs(self, candidate: Candidate) -> list[Run]:
        """Return no runs at all if any seed is unfinished."""
        runs = [self.executor.tracker.find_run("key", spec.key) for spec in candidate.specs]
        is_complete = all(is_finished(run, candidate.specs[0].suites) for run in runs)
        return [run for run in runs if run and is_complete]

    def summarize_candidate(self, candidate: Candidate) -> CandidateResult:
        runs = self.get_runs(candidate)
        keys = get_final_metrics(runs[0]) if runs else {}
        shared_keys = [key for key in keys if all(key in run.data.metrics for run in runs)]
        return CandidateResult(
            trial=candidate.trial,
            params=candidate.params,
            seeds=[spec.config.seed for spec in candidate.specs],
            run_id=runs[0].info.run_id if runs else None,
            run_ids=[run.info.run_id for run in runs],
            metrics={key: _average_metric(runs, key) for key in shared_keys},
        )

    def estimate_gains(
        self, winner: Candidate, start: Candidate, comparison_count: int
    ) -> dict[str, Gain]:
        """Return the gains by metric key. Only the one on test has an interval."""
        sweep, winner_runs, start_runs = self.sweep, self.get_runs(winner), self.get_runs(start)
        estimates = {
            key: PairedDifference(
                _average_metric(winner_runs, key) - _average_metric(start_runs, key),
                reason=SELECTION_BIAS,
            )
            for key in sweep.objective_keys
        }
        winner_tables, start_tables = (
            [StoredPredictions(self.executor.tracker, run).load("test") for run in runs]
            for runs in (winner_runs, start_runs)
        )
        (estimates[f"test/{sweep.metric}"],) = estimate_differences(
            start_tables,
            [winner_tables],
            get_scorer(sweep.base.data),
            sweep.metric,
            comparison_count=comparison_count,
        )
        return {key: summarize_gain(estimate, sweep.sign) for key, estimate in estimates.items()}

    def discard_weights(self, candidates: list[Candidate]) -> None:
        """Keep those of a run that has test scores, or that another command is executing."""
        for spec in (spec for candidate in candidates for spec in candidate.specs):
            with suppress(Timeout), get_run_lock(spec.key):
                run = self.executor.tracker.find_run("key", spec.key)
                if run and EvaluationSuite.TEST not in get_completed_suites(run):
                    spec.directory.delete_directory()

    def _compute_validation_score(self, candidate: Candidate) -> float:
        runs = self.get_runs(candidate)
        means = [_average_metric(runs, key) for key in self.sweep.objective_keys]
        return self.sweep.compute_score(means)
