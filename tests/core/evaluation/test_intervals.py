import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from simulated_runs import LARGE_SEED_NOISE, Scenario, count_claims

from rual_core.errors import UserError
from rual_core.evaluation.intervals import (
    SINGLE_CLUSTER,
    SINGLE_SEED,
    PairedDifference,
    estimate_differences,
)
from rual_core.evaluation.metrics import (
    compute_metrics,
    score_classification,
    score_regression,
    score_sims,
)


def make_run(errors, group_size=1):
    """Return a prediction table whose absolute errors are `errors`."""
    indices = np.arange(len(errors))
    groups = (indices // group_size).astype(str) if group_size > 1 else pa.nulls(len(errors))
    return pa.table(
        {"id": indices.astype(str), "group": groups, "label": 0.0 * indices, "prediction": errors}
    )


def compare_mae(reference, *sides, **options):
    return estimate_differences(reference, sides, score_regression, "mae", **options)[0]


def get_margin(difference):
    return (difference.high - difference.low) / 2


@given(
    st.lists(st.tuples(*[st.integers(-6, 6)] * 2, st.integers(1, 3)), min_size=1), st.integers(0, 2)
)
def test_weights_equal_repeated_samples(rows, scorer_index):
    scorer = [score_regression, score_sims, score_classification][scorer_index]
    predictions, labels, copies = np.array(rows).T
    weighted = scorer(predictions / 4, labels / 4, copies[None].astype(float))
    for name, value in compute_metrics(
        scorer, predictions.repeat(copies) / 4, labels.repeat(copies) / 4
    ).items():
        assert weighted[name][0] == pytest.approx(value, abs=1e-9)


def test_pairing_detects_small_consistent_gain():
    errors = np.random.default_rng(0).uniform(1, 3, 1000)
    difference = compare_mae([make_run(errors)] * 2, [make_run(errors - 0.01)] * 2)
    assert difference.distinguishable and difference.value == pytest.approx(-0.01)


@pytest.mark.parametrize("group_count", [2, 3, 10])
def test_group_noise_gives_t_interval_of_group_means(group_count):
    gains = np.random.default_rng(0).normal(0, 0.5, group_count)
    reference, side = (make_run(5 + values.repeat(500), 500) for values in (0 * gains, gains))
    difference = compare_mae([reference] * 2, [side] * 2)
    expected = stats.ttest_1samp(gains, 0).confidence_interval()
    assert (difference.low, difference.high) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "level"),
    [({}, 0.95), ({"same_runs": True}, 0.95), ({"comparison_count": 5}, 0.99)],
)
def test_seed_noise_gives_welch_or_paired_t_interval(options, level):
    scores = [2.0, 2.3, 2.1], [2.2, 3.2, 2.5]
    reference, side = ([make_run(np.full(1000, score)) for score in row] for row in scores)
    difference = compare_mae(reference, side, **options)
    if "same_runs" in options:
        result = stats.ttest_rel(scores[1], scores[0])
    else:
        result = stats.ttest_ind(scores[1], scores[0], equal_var=False)
    expected = result.confidence_interval(level)
    assert (difference.low, difference.high) == pytest.approx(expected, abs=1e-3)


def test_multiple_comparisons_use_bonferroni_correction():
    reference, side = [make_run(np.ones(50))] * 2, [make_run(np.linspace(1, 2, 50))] * 2
    corrected = compare_mae(reference, side, side, side)
    assert corrected == compare_mae(reference, side, comparison_count=3)
    assert get_margin(corrected) > get_margin(compare_mae(reference, side))


@pytest.mark.parametrize(
    ("seed_counts", "group_size", "reason"),
    [
        ((1, 1), 1, SINGLE_SEED),
        ((1, 5), 1, SINGLE_SEED),
        ((5, 1), 1, SINGLE_SEED),
        ((3, 3), 50, SINGLE_CLUSTER),
    ],
)
def test_one_seed_or_one_group_gives_no_interval(seed_counts, group_size, reason):
    reference = [make_run(np.zeros(50), group_size)] * seed_counts[0]
    side = [make_run(np.ones(50), group_size)] * seed_counts[1]
    assert compare_mae(reference, side) == PairedDifference(1.0, None, None, False, reason)


def test_metric_defined_by_one_group_gives_no_interval():
    run = make_run(np.ones(4), 2).set_column(2, "label", [[0.0, 0.0, 1.0, -1.0]])
    (difference,) = estimate_differences([run] * 2, [[run] * 2], score_regression, "acc2_non0")
    assert difference == PairedDifference(0.0, reason=SINGLE_CLUSTER)


@pytest.mark.parametrize("same_runs", [False, True])
@pytest.mark.parametrize("gained_count", range(8))
def test_identical_seeds_match_sign_test(gained_count, same_runs):
    reference, side = make_run(1.0 * (np.arange(50) < gained_count)), make_run(np.zeros(50))
    (difference,) = estimate_differences(
        [reference] * 2, [[side] * 2], score_classification, "acc", same_runs
    )
    assert difference.low < difference.value == pytest.approx(gained_count / 50)
    assert difference.distinguishable == (2 * 0.5**gained_count < 0.05)


def test_two_groups_with_small_gain_are_indistinguishable():
    reference = make_run(1.0 * (np.arange(50) % 25 == 0), 25)
    difference = compare_mae([reference] * 2, [make_run(np.zeros(50), 25)] * 2)
    assert difference.low < 0 < difference.high


def test_noise_draws_are_averaged():
    errors = np.random.default_rng(0).uniform(1, 2, 30)
    reference = [make_run(np.ones(30))] * 2
    draws = pa.concat_tables([make_run(errors - 0.5), make_run(errors + 0.5)])
    actual, expected = (compare_mae(reference, [run] * 2) for run in (draws, make_run(errors)))
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high))


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(2, None, LARGE_SEED_NOISE),
        Scenario(2, 31, LARGE_SEED_NOISE, "mae", same_runs=True),
        Scenario(2, 2, metric="mae", group_noise=0.5),
        Scenario(3, 5, group_noise=0.5),
    ],
)
def test_false_positive_rate_is_at_most_5_percent(scenario):
    claim_count = count_claims(scenario, 200, np.random.default_rng(0))
    assert claim_count <= stats.binom.ppf(0.99, 200, 0.05)


def test_three_seeds_detect_5_point_gain():
    scenario = Scenario(3, None, effect=0.2, sample_count=686)
    assert count_claims(scenario, 50, np.random.default_rng(0)) >= 40


def test_pairing_rejects_different_samples():
    with pytest.raises(UserError, match="different samples"):
        compare_mae([make_run(np.ones(5))], [make_run(np.ones(5)).take([1, 0, 2, 3, 4])])
