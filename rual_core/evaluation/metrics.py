"""Standard sentiment metrics, as MMSA defines them. Accuracy and F1 range from 0 to 1.

Each scorer takes (resamples, samples) weights, so that one call scores all resamples.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rual_core.data.manifest import Manifest

MetricValues = dict[str, np.ndarray]
"""(resamples,) values per metric; NaN where the metric is undefined."""
Weights = Any
"""An array, or an equivalent linear operator."""
Scorer = Callable[[np.ndarray, np.ndarray, Weights], MetricValues]


def get_scorer(manifest: Manifest) -> Scorer:
    return SCORERS[manifest.metrics[0]]


def compute_metrics(
    scorer: Scorer, predictions: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    """Compute unweighted metrics, omitting those that are undefined."""
    scores = scorer(predictions, labels, np.ones((1, len(labels))))
    return {name: float(values[0]) for name, values in scores.items() if not np.isnan(values[0])}


def score_regression(predictions: np.ndarray, labels: np.ndarray, weights: Weights) -> MetricValues:
    predictions, labels = predictions.astype(float), labels.astype(float)
    scores = _compute_accuracy_and_f1(
        "acc2_has0", "f1_has0", predictions >= 0, labels >= 0, weights
    )
    scores |= _compute_accuracy_and_f1(
        "acc2_non0", "f1_non0", predictions > 0, labels > 0, weights, labels != 0
    )
    for name, limit in ("acc5", 2), ("acc7", 3):
        is_correct = predictions.clip(-limit, limit).round() == labels.clip(-limit, limit).round()
        (scores[name],) = _compute_means(weights, is_correct)
    return scores | _compute_mae_and_correlation(predictions, labels, weights)


def score_sims(predictions: np.ndarray, labels: np.ndarray, weights: Weights) -> MetricValues:
    """Compute the CH-SIMS metrics. Inputs are clipped to ±1, and bins include their upper edge."""
    clipped = np.stack([predictions, labels]).astype(np.float32).clip(-1, 1)
    scores = _compute_accuracy_and_f1("acc2", "f1", clipped[0] > 0, clipped[1] > 0, weights)
    for name, edges in ("acc3", [-0.1, 0.1]), ("acc5", [-0.7, -0.1, 0.1, 0.7]):
        classes = np.digitize(clipped, np.array(edges, np.float32), right=True)
        (scores[name],) = _compute_means(weights, classes[0] == classes[1])
    return scores | _compute_mae_and_correlation(
        clipped[0].astype(float), clipped[1].astype(float), weights
    )


def score_classification(
    predictions: np.ndarray, labels: np.ndarray, weights: Weights
) -> MetricValues:
    return _compute_accuracy_and_f1("acc", "f1", predictions, labels, weights)


SCORERS: dict[str, Scorer] = {
    "acc": score_classification,
    "acc2": score_sims,
    "acc2_non0": score_regression,
}
"""Scorers by primary metric."""


def _compute_means(weights: Weights, *columns: np.ndarray) -> np.ndarray:
    """Return (columns, resamples) weighted means, in one pass over `weights`."""
    totals: np.ndarray = (weights @ np.stack([np.ones(len(columns[0])), *columns], 1)).T
    return totals[1:] / totals[0]


@np.errstate(invalid="ignore", divide="ignore")
def _compute_mae_and_correlation(
    predictions: np.ndarray, labels: np.ndarray, weights: Weights
) -> MetricValues:
    x, y = predictions - predictions[0], labels - labels[0]  # a constant becomes exactly 0
    errors = np.abs(predictions - labels)
    mx, my, xx, yy, xy, mae = _compute_means(weights, x, y, x * x, y * y, x * y, errors)
    corr = (xy - mx * my) / np.sqrt((xx - mx * mx) * (yy - my * my))
    return {"mae": mae, "corr": np.where(np.isfinite(corr), corr, np.nan)}


@np.errstate(invalid="ignore")
def _compute_accuracy_and_f1(
    accuracy_key: str,
    f1_key: str,
    predictions: np.ndarray,
    labels: np.ndarray,
    weights: Weights,
    sample_mask: np.ndarray | bool = True,
) -> MetricValues:
    """Compute accuracy and support-weighted F1. A class absent from `labels` has weight 0."""
    classes = np.unique(labels)[:, None]
    label_mask, prediction_mask = (
        (labels == classes) & sample_mask,
        (predictions == classes) & sample_mask,
    )
    columns = np.concatenate(
        [label_mask, prediction_mask, label_mask & prediction_mask], dtype=float
    ).T
    support, predicted_counts, true_positives = np.split(weights @ columns, 3, 1)
    class_f1 = np.nan_to_num(2 * true_positives / (support + predicted_counts))
    total = support.sum(1)
    return {
        accuracy_key: true_positives.sum(1) / total,
        f1_key: (class_f1 * support).sum(1) / total,
    }
