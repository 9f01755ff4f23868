"""The search: Optuna's TPE proposes each trial, and its ASHA may prune one. It reads no test data.

Ray's `OptunaSearch` is not used: it records a pruned trial as complete, and a resume loses
ASHA's rungs and repeats the first random points.
"""

import warnings
from collections import deque
from dataclasses import replace

import optuna
from optuna.trial import Trial, TrialState

from rual_core.errors import UserError
from rual_core.training.history import History
from rual_platform.execution.run_queue import RunQueue
from rual_platform.log import logger
from rual_platform.results import Params
from rual_platform.runs.spec import RunSpec, get_run_directory
from rual_platform.sweep.sampling import propose_params, suggest_params
from rual_platform.sweep.spec import SweepSpec
from rual_platform.sweep.study_file import StudyFile
from rual_platform.tracking.run_log import get_run_state
from rual_platform.tracking.tracker import Tracker

TRIAL_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class TrialQueue(RunQueue):
    """A sweep's trials. Those that an earlier command left running come first."""

    def __init__(self, sweep: SweepSpec, file: StudyFile, tracker: Tracker, parent_id: str) -> None:
        super().__init__(parent_id)
        self._sweep, self._file, self._study, self._tracker = sweep, file, file.study, tracker
        self._has_start_trial = sweep.space.contains_params(sweep.start_params)
        self._active: dict[str, Trial] = {}
        self._unfinished: deque[int] = deque()
        self._unasked_count = 0

    def resume_search(self, trial_count: int) -> None:
        """Queue what is left of `trial_count` trials."""
        # Rungs after epochs 2, 4, 8…: the first epoch is mostly warm-up.
        self._study.pruner = optuna.pruners.SuccessiveHalvingPruner(2, reduction_factor=2)
        trials = self._study.get_trials(deepcopy=False)
        if not trials and self._has_start_trial:
            self._study.enqueue_trial(self._sweep.start_params)
        asked_count = sum(trial.state != TrialState.WAITING for trial in trials)
        self._unasked_count = max(0, trial_count - asked_count)
        running = [trial.number for trial in trials if trial.state == TrialState.RUNNING]
        self._unfinished.extend(number for number in running if not self._tell_result(number))

    @property
    def waiting_count(self) -> int:
        return len(self._unfinished) + self._unasked_count

    def take_run(self) -> RunSpec | None:
        while self.waiting_count:
            trial, sweep = self._get_next_trial(), self._sweep
            params = suggest_params(trial, sweep.space)
            self._file.upload_study()
            key, tags = sweep.get_trial_key(trial.number), sweep.get_trial_tags(trial.number)
            try:
                spec = replace(sweep.make_run_spec(params), explicit_key=key, tags=tags)
            except UserError as error:  # each value is valid, but their combination is not
                self._fail_trial(trial.number, params, error)
                continue
            self._active[key] = trial
            return spec
        return None

    def should_prune(self, spec: RunSpec, history: History) -> bool:
        trial, epoch_count = self._active[spec.key], len(history.epochs)
        if not self._sweep.prune or not epoch_count or history.should_stop(spec.config.train):
            return False
        with warnings.catch_warnings(action="ignore"):  # a resumed trial repeats its last report
            trial.report(history.best_epoch[f"valid_{self._sweep.metric}"], epoch_count)
        return trial.should_prune() and not (self._has_start_trial and trial.number == 0)

    def on_run_end(self, spec: RunSpec) -> None:
        self._tell_result(self._active.pop(spec.key).number)

    def _get_next_trial(self) -> Trial:
        if self._unfinished:  # Optuna has no call that resumes a trial
            get_trial_id = self._file.storage.get_trial_id_from_study_id_trial_number
            return Trial(self._study, get_trial_id(self._file.study_id, self._unfinished.popleft()))
        if not self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            seed = self._sweep.base.config.seed
            self._study.enqueue_trial(propose_params(self._study, self._sweep.space, seed))
        self._unasked_count -= 1
        return self._study.ask()

    def _tell_result(self, number: int) -> bool:
        """Tell Optuna how a trial ended, if MLflow has recorded it. Returns whether it had."""
        key = self._sweep.get_trial_key(number)
        run = self._tracker.find_run("key", key)
        if not run or not (state := get_run_state(run)):
            return False
        get_run_directory(key).delete_directory()
        objectives = self._sweep.objective_keys
        values = [run.data.metrics[name] for name in objectives] if state == "complete" else None
        self._study.tell(number, values, TRIAL_STATES[state])
        self._file.upload_study()
        return True

    def _fail_trial(self, number: int, params: Params, error: UserError) -> None:
        tags = self._sweep.get_trial_tags(number)
        name = replace(self._sweep.base, tags=tags).name
        run = self._tracker.open_run(self._sweep.get_trial_key(number), name, tags)
        self._tracker.attach_to_parent(run, self.parent_id)
        self._tracker.set_tags(run.info.run_id, {"state": "failed", "error": f"{error} {params}"})
        self._tracker.end_run(run.info.run_id, "FAILED")
        self._tell_result(number)
        logger.warning(f"{name}: failed: {error}")
