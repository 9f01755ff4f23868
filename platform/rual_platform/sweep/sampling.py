"""TPE's proposal for the next trial."""

from copy import copy

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import Trial, TrialState

from rual_platform.results import Params
from rual_platform.sweep.space import Distribution, SearchSpace


def suggest_params(trial: Trial, space: SearchSpace) -> Params:
    """Unlike `Study.ask(distributions)`, this also serves a resumed trial."""
    return {key: _suggest_value(trial, key, space.parameters[key]) for key in space.parameters}


def _suggest_value(trial: Trial, key: str, distribution: Distribution) -> object:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(key, distribution.choices)
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(key, distribution.low, distribution.high, log=distribution.log)
    return trial.suggest_float(key, distribution.low, distribution.high, log=distribution.log)


def propose_params(study: optuna.Study, space: SearchSpace, seed: int) -> Params:
    """The result depends only on the trials, so a resumed sweep continues as an unbroken one.

    TPE ignores failed trials, so values that diverge would look unexplored and attract it.
    It therefore samples from a copy of the study, in which they are the worst pruned trials.
    """
    trials = [copy(trial) for trial in study.get_trials(deepcopy=False)]
    for trial in trials:
        if trial.state == TrialState.FAIL:
            trial.state, trial.intermediate_values = TrialState.PRUNED, {}
    trial_seed = np.random.SeedSequence([seed, len(trials)]).generate_state(1)[0]
    sampler = optuna.samplers.TPESampler(seed=int(trial_seed))
    study_copy = optuna.create_study(directions=study.directions, sampler=sampler)
    study_copy.add_trials(trials)
    return suggest_params(study_copy.ask(), space)
