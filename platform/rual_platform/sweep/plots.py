"""Optuna's plots of a study, as files."""

from pathlib import Path
from typing import Any

import numpy as np
import optuna
from matplotlib import pyplot
from optuna.trial import TrialState
from optuna.visualization import matplotlib as plots


def save_plots(
    study: optuna.Study, keys: list[str], directory: Path
) -> dict[str, dict[str, float]]:
    """Return each parameter's importance for each objective, where the trials determine it."""
    # Load the backend first, or the block would undo the settings that a notebook's backend makes.
    pyplot.close(pyplot.figure())
    # Optuna's plots change the style, and a notebook would display each figure.
    with pyplot.rc_context(), pyplot.ioff():
        return _draw_plots(study, keys, directory)


def _draw_plots(
    study: optuna.Study, keys: list[str], directory: Path
) -> dict[str, dict[str, float]]:
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    importances = {}
    for index, key in enumerate(keys if trials else []):
        suffix = f"-{key.partition('/')[0]}.png" if len(keys) > 1 else ".png"
        options: dict[str, Any] = {"target_name": key}
        if len(keys) > 1:
            options["target"] = lambda trial, index=index: trial.values[index]
        history = plots.plot_optimization_history(study, **options)
        _save_figure(history, directory / f"history{suffix}")
        _save_figure(plots.plot_slice(study, **options), directory / f"slice{suffix}")
        if len({trial.values[index] for trial in trials}) > 1:
            evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, max_depth=6, seed=0)
            importances[key] = optuna.importance.get_param_importances(
                study, evaluator=evaluator, target=options.get("target")
            )
            _save_figure(_draw_importance(importances[key], key), directory / f"importance{suffix}")
    if trials and len(keys) > 1:
        _save_figure(plots.plot_pareto_front(study, target_names=keys), directory / "pareto.png")
    return importances


def _draw_importance(importance: dict[str, float], key: str) -> Any:
    _, axes = pyplot.subplots(figsize=(6, 1 + 0.4 * len(importance)))
    axes.barh(list(importance)[::-1], list(importance.values())[::-1])
    axes.set_xlabel(f"Fraction of the variance in {key} (fANOVA)")
    return axes


def _save_figure(axes: Any, path: Path) -> None:
    figure = np.ravel(axes)[0].figure
    figure.savefig(path, dpi=110, bbox_inches="tight")
    pyplot.close(figure)
