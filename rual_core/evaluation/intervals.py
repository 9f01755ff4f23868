"""Confidence intervals for the difference between two methods, over seeds and test samples.

Seeds and clusters (videos, speakers or single samples) are crossed random effects. The cluster
variance comes from the jackknife, the bootstrap's linear approximation, which is paired across
runs and does not underestimate the variance of few clusters. Each variance is scaled by its own
t quantile (Banerjee's interval), because pooled degrees of freedom are too high for 2 or 3 seeds.
`tests/benchmarks/false_positives.py` measures the false-positive rate and the power.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator
from scipy.special import stdtrit

from rual_core.errors import UserError
from rual_core.evaluation.metrics import Scorer

CONFIDENCE_LEVEL = 0.95
PSEUDO_SAMPLE_COUNT = 2
"""Bonett and Price's adjustment: the variance includes one more sample in favor of either side.

Otherwise runs that differ on a few samples, all in one direction, would have almost no variance.
"""
SINGLE_SEED = "Seed noise cannot be estimated from one seed. Use at least 2 seeds per side."
SINGLE_CLUSTER = "Sample noise cannot be estimated: the metric depends on a single group or sample."


@dataclass(frozen=True)
class PairedDifference:
    """A side's mean score minus the reference's. `low` and `high` are None if not estimable."""

    value: float
    low: float | None = None
    high: float | None = None
    distinguishable: bool = False
    reason: str | None = None
    """Why no difference can be claimed, whatever `value` is."""


def estimate_differences(
    reference: Sequence[pa.Table],
    sides: Sequence[Sequence[pa.Table]],
    scorer: Scorer,
    metric: str,
    same_runs: bool = False,
    comparison_count: int | None = None,
) -> list[PairedDifference]:
    """Compare every side with `reference`, from one prediction table per seed.

    The intervals have the Bonferroni correction for `comparison_count` comparisons, by default
    `len(sides)`. With `same_runs`, the sides are the reference's runs on other inputs, so seeds
    are paired too.
    """
    sample_count = len(reference[0]["id"].unique())  # a table repeats its ids per noise draw
    samples = reference[0].slice(0, sample_count)
    cluster_ids = _get_cluster_ids(samples)
    weights = _build_jackknife_weights(cluster_ids)
    reference_scores, *side_scores = (
        np.array([_score_run(run, samples, scorer, metric, weights) for run in runs])
        for runs in (reference, *sides)
    )
    quantile = 1 - (1 - CONFIDENCE_LEVEL) / 2 / (comparison_count or len(sides))
    return [
        _estimate_difference(
            [scores - reference_scores] if same_runs else [scores, -reference_scores],
            np.bincount(cluster_ids),
            quantile,
        )
        for scores in side_scores
    ]


def _estimate_difference(
    terms: list[np.ndarray], cluster_sizes: np.ndarray, quantile: float
) -> PairedDifference:
    """Estimate the sum of the seed means of `terms`.

    Each term is (seeds, 1 + clusters), and the terms have independent seeds.
    """
    estimates = np.sum([term.mean(0) for term in terms], 0)
    value = float(estimates[0])
    seed_counts = np.array([len(term) for term in terms])
    if seed_counts.min() < 2:
        return PairedDifference(value, reason=SINGLE_SEED)
    if len(cluster_sizes) < 2 or np.isnan(estimates).any():
        return PairedDifference(value, reason=SINGLE_CLUSTER)

    seed_variances = np.array([term[:, 0].var(ddof=1) for term in terms]) / seed_counts
    seed_variance = seed_variances.sum()
    seed_t = stdtrit(_compute_welch_df(seed_variances, seed_counts), quantile)

    sample_count = cluster_sizes.sum()
    cluster_variance = _compute_jackknife_variance(estimates)
    # Kish's effective count: a few large clusters have fewer degrees of freedom than equal ones.
    effective_cluster_count = sample_count**2 / np.square(cluster_sizes).sum()
    cluster_t = stdtrit(max(1, effective_cluster_count - 1), quantile)

    # Both variances include the seed-by-cluster interaction, which must count only once.
    interaction_variance = sum(
        _compute_jackknife_variance(term - term.mean(0)).sum() / (len(term) * (len(term) - 1))
        for term in terms
    )
    squared_margin = (
        seed_t**2 * seed_variance
        + cluster_t**2 * (cluster_variance + PSEUDO_SAMPLE_COUNT / sample_count**2)
        - min(seed_t, cluster_t) ** 2 * min(interaction_variance, seed_variance, cluster_variance)
    )
    margin = float(np.sqrt(squared_margin))
    return PairedDifference(value, value - margin, value + margin, abs(value) > margin)


def _compute_welch_df(variances: np.ndarray, seed_counts: np.ndarray) -> float:
    """Return the Welch-Satterthwaite degrees of freedom of a sum of variances."""
    if not variances.any():
        return float(seed_counts.min() - 1)
    return float(1 / (np.square(variances / variances.sum()) / (seed_counts - 1)).sum())


def _compute_jackknife_variance(scores: np.ndarray) -> np.ndarray:
    """Reduce (..., 1 + clusters) to (...).

    Centering on the full-sample score allows for unequal cluster sizes.
    """
    deviations = scores[..., 1:] - scores[..., :1]
    return np.asarray((deviations.shape[-1] - 1) * np.square(deviations).mean(-1))


def _get_cluster_ids(samples: pa.Table) -> np.ndarray:
    """Return (samples,) indices from 0. A sample without a group is a cluster of size 1."""
    rows = zip(samples["id"].to_pylist(), samples["group"].to_pylist(), strict=True)
    names = [f"g{group}" if group else f"s{sample_id}" for sample_id, group in rows]
    return np.unique(names, return_inverse=True)[1]


def _build_jackknife_weights(cluster_ids: np.ndarray) -> LinearOperator:
    """Return (1 + clusters, samples) weights. Row 0 has all samples; row 1 + i omits cluster i."""
    sample_count = len(cluster_ids)
    omitted = csr_array((np.ones(sample_count), (1 + cluster_ids, np.arange(sample_count))))

    def sum_rows(values: np.ndarray) -> np.ndarray:
        cluster_sums = omitted @ values
        return np.asarray(cluster_sums.sum(0) - cluster_sums)

    return LinearOperator(omitted.shape, matvec=sum_rows, matmat=sum_rows, dtype=float)


@np.errstate(invalid="ignore")  # omitting the only cluster gives NaN
def _score_run(
    run: pa.Table, samples: pa.Table, scorer: Scorer, metric: str, weights: LinearOperator
) -> np.ndarray:
    """Return (1 + clusters,) scores, averaged over the run's noise draws."""
    draws = [run.slice(start, len(samples)) for start in range(0, len(run), len(samples))]
    if not all(draw[name].equals(samples[name]) for draw in draws for name in ("id", "label")):
        raise UserError("These runs were scored on different samples, so they cannot be paired.")
    labels = np.array(samples["label"].to_pylist())
    scores = [scorer(np.array(draw["prediction"].to_pylist()), labels, weights) for draw in draws]
    if any(metric not in draw or np.isnan(draw[metric][0]) for draw in scores):
        raise UserError(f"These runs have no metric {metric}.")
    return np.asarray(np.mean([draw[metric] for draw in scores], 0))
