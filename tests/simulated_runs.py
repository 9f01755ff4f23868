"""Simulated prediction tables of two methods, with a known expected difference."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rual_core.evaluation.intervals import estimate_differences
from rual_core.evaluation.metrics import score_classification, score_regression

SCORERS = {"acc": score_classification, "mae": score_regression}
SMALL_SEED_NOISE, LARGE_SEED_NOISE = 0.02, 0.3
"""On a probit scale. They move accuracy by about 0.5 and 7 points (standard deviation)."""


@dataclass(frozen=True)
class Scenario:
    seed_count: int
    group_count: int | None
    """None for ungrouped samples."""
    seed_noise: float = SMALL_SEED_NOISE
    metric: str = "acc"
    same_runs: bool = False
    effect: float = 0.0
    """The second method's advantage. 0.2 is about 5 points of accuracy."""
    sample_count: int = 200
    group_noise: float = 0.15
    seed_noise_ratio: float = 1.0
    """The second method's seed noise over the first's. It preserves the null only for `mae`."""


def simulate_runs(scenario, rng):
    """Return two lists of tables, one table per seed.

    A prediction's quality is the sum of normal effects of the sample (shared by both methods),
    the method on the group, the method on the sample, the seed, and the seed on the sample.
    Group sizes are log-normal.
    """
    sample_count, group_count = scenario.sample_count, scenario.group_count
    group_ids = np.arange(sample_count)
    if group_count:
        proportions = rng.lognormal(0, 0.8, group_count)
        sizes = 1 + rng.multinomial(sample_count - group_count, proportions / proportions.sum())
        group_ids = np.repeat(np.arange(group_count), sizes)
    samples = pa.table(
        {
            "id": np.arange(sample_count),
            "group": group_ids + 1 if group_count else pa.nulls(sample_count),
            "label": np.zeros(sample_count),
        }
    )
    shape = scenario.seed_count, sample_count
    shared_quality = rng.normal(0.9, 1, sample_count)
    if scenario.same_runs:
        shared_quality = shared_quality + rng.normal(0, 0.3, shape)
    sides = []
    for effect, ratio in (0, 1), (scenario.effect, scenario.seed_noise_ratio):
        quality = (
            shared_quality
            + effect
            + rng.normal(0, scenario.group_noise, sample_count)[group_ids]
            + rng.normal(0, 0.2, sample_count)
            + rng.normal(0, ratio * scenario.seed_noise, (scenario.seed_count, 1))
            + rng.normal(0, 0.4, shape)
        )
        errors = (quality < 0).astype(float) if scenario.metric == "acc" else abs(3 - quality / 2)
        sides.append([samples.append_column("prediction", pa.array(row)) for row in errors])
    return sides


def count_claims(scenario, repeat_count, rng):
    """Count the simulations, of `repeat_count`, in which the two methods are distinguishable."""
    scorer, claim_count = SCORERS[scenario.metric], 0
    for _ in range(repeat_count):
        reference, side = simulate_runs(scenario, rng)
        (difference,) = estimate_differences(
            reference, [side], scorer, scenario.metric, scenario.same_runs
        )
        claim_count += difference.distinguishable
    return claim_count
