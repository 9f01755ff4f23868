"""Evaluation of uncertainty: error ranking, calibration and corruption detection."""

from collections.abc import Iterable

import numpy as np

from rual_core.evaluation.cases import COVERAGES
from rual_core.evaluation.conformal import DEFAULT_COVERAGE, ConformalCalibration
from rual_core.evaluation.predictions import Predictions

BIN_COUNT = 10
COVERAGE_LEVELS = 0.5, 0.6, 0.7, 0.8, 0.9


def compute_auroc(positive: np.ndarray, negative: np.ndarray) -> float:
    """Return the probability that a positive scores above a negative. A tie counts as 0.5.

    scikit-learn's implementation would add a second of import time to each worker.
    """
    ordered = np.sort(negative)
    below = ordered.searchsorted(positive, "left") + ordered.searchsorted(positive, "right")
    return float(below.mean() / 2 / len(negative))


def compute_risk_curve(uncertainty: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the mean error of the k least uncertain samples, for k = 1, 2, …

    Samples with equal `uncertainty` get the mean of their `errors`.
    """
    _, tie_ids, tie_sizes = np.unique(uncertainty, return_inverse=True, return_counts=True)
    ordered = np.repeat(np.bincount(tie_ids, errors) / tie_sizes, tie_sizes)
    return ordered.cumsum() / np.arange(1, len(errors) + 1)


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error (ECE) over equal-width confidence bins."""
    bins = np.minimum(confidence * BIN_COUNT, BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(is_correct))


def compute_reference_uncertainty(predictions: Predictions) -> np.ndarray:
    """Return a model-agnostic uncertainty: 1 - max probability, or -|score| for regression."""
    values: np.ndarray = predictions.values
    return 1 - values.max(1) if values.shape[1] > 1 else -np.abs(values[:, 0])


def evaluate_error_ranking(predictions: Predictions) -> dict[str, float]:
    """Evaluate how well each uncertainty ranks the errors.

    For regression, AUROC uses sign errors on nonzero labels, and risk is the absolute error.
    """
    labels, values = predictions.labels, predictions.values
    if values.shape[1] > 1:
        errors = is_wrong = values.argmax(1) != labels
        is_correct = ~is_wrong
    else:
        errors, has_same_sign = np.abs(values[:, 0] - labels), (values[:, 0] > 0) == (labels > 0)
        is_wrong, is_correct = ~has_same_sign & (labels != 0), has_same_sign & (labels != 0)
    uncertainties = {
        "reference": compute_reference_uncertainty(predictions),
        "constant": np.zeros(len(labels)),
    }
    uncertainties |= {"u": predictions.signals["u"]} if "u" in predictions.signals else {}
    metrics: dict[str, float] = {}
    for name, uncertainty in uncertainties.items():
        curve = compute_risk_curve(uncertainty, errors.astype(float))
        ranking_metrics = {
            f"risk_at_{coverage}": curve[max(0, round(coverage * len(curve)) - 1)]
            for coverage in COVERAGES
        }
        ranking_metrics["aurc"] = curve.mean()
        if is_wrong.any() and is_correct.any():
            ranking_metrics["auroc"] = compute_auroc(uncertainty[is_wrong], uncertainty[is_correct])
        metrics |= {
            f"uncertainty/{name}/{key}": float(value) for key, value in ranking_metrics.items()
        }
    return metrics


def evaluate_calibration(predictions: Predictions, held_out: Predictions) -> dict[str, float]:
    """Evaluate the model and a constant baseline: `held_out`'s class frequencies or median."""
    held_out_labels, width = held_out.labels, predictions.values.shape[1]
    constant = (
        np.bincount(held_out_labels.astype(int), minlength=width) / len(held_out_labels)
        if width > 1
        else np.median(held_out_labels, keepdims=True)
    )
    predictors = {
        "model": (predictions, held_out),
        "constant": tuple(
            Predictions(source.dataset, source.rows, np.tile(constant, (len(source.rows), 1)), {})
            for source in (predictions, held_out)
        ),
    }
    metrics: dict[str, float] = {}
    for name, (evaluated, calibration) in predictors.items():
        conformal = ConformalCalibration.from_predictions(
            calibration.values, calibration.signals, held_out_labels
        )
        scores = (_evaluate_class_calibration if width > 1 else _evaluate_interval_calibration)(
            evaluated, conformal
        )
        metrics |= {f"calibration/{name}/{key}": float(value) for key, value in scores.items()}
    return metrics


def _evaluate_class_calibration(
    predictions: Predictions, conformal: ConformalCalibration
) -> dict[str, float]:
    values, one_hot_labels = (
        predictions.values,
        predictions.labels[:, None] == np.arange(predictions.values.shape[1]),
    )
    sets = conformal.compute_sets(values, DEFAULT_COVERAGE)
    return {
        "ece": compute_calibration_error(values.max(1), values.argmax(1) == predictions.labels),
        "brier": np.square(values - one_hot_labels).sum(1).mean(),
        "coverage": sets[one_hot_labels].mean(),
        "size": sets.sum(1).mean(),
    }


def _evaluate_interval_calibration(
    predictions: Predictions, conformal: ConformalCalibration
) -> dict[str, float]:
    limit, coverages = predictions.dataset.manifest.limit, {}
    labels = predictions.labels.clip(-limit, limit)
    for level in COVERAGE_LEVELS:
        low, high = conformal.compute_intervals(
            predictions.values, predictions.signals, level, limit
        )
        coverages[level] = ((low <= labels) & (labels <= high)).mean()
    return {
        "ece": np.abs(np.subtract(list(coverages.values()), COVERAGE_LEVELS)).mean(),
        "coverage": coverages[DEFAULT_COVERAGE],
        "size": np.ptp(
            conformal.compute_intervals(
                predictions.values, predictions.signals, DEFAULT_COVERAGE, limit
            ),
            0,
        ).mean(),
    }


def evaluate_detection(
    modality: str,
    corruption: str,
    clean: Predictions,
    draws: Iterable[Predictions],
    corrupted_mask: np.ndarray | slice = slice(None),
) -> dict[str, float]:
    """Evaluate how well uncertainty separates corrupted samples from their clean versions."""
    draws, signal_name = list(draws), f"u_{modality}"
    uncertainties = {
        "reference_auroc": [
            compute_reference_uncertainty(predictions)[corrupted_mask]
            for predictions in (clean, *draws)
        ]
    }
    if signal_name in clean.signals:
        uncertainties["auroc"] = [
            predictions.signals[signal_name][corrupted_mask] for predictions in (clean, *draws)
        ]
    if not len(clean.rows[corrupted_mask]):
        return {}
    metrics = {
        name: compute_auroc(np.concatenate(corrupted_values), clean_values)
        for name, (clean_values, *corrupted_values) in uncertainties.items()
    }
    if "auroc" in uncertainties:
        metrics["rise"] = float(
            np.mean(uncertainties["auroc"][1:]) - uncertainties["auroc"][0].mean()
        )
    return {f"detection/{modality}/{corruption}/{name}": value for name, value in metrics.items()}
