import numpy as np
import pytest
from builders import make_minimal_samples, store_dataset
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from rual_core.data.samples import Sample
from rual_core.errors import UserError
from rual_core.evaluation import uncertainty
from rual_core.evaluation.conformal import ConformalCalibration
from rual_core.evaluation.predictions import Predictions

SMALL_ARRAYS = st.lists(st.integers(0, 5), min_size=1, max_size=20).map(np.array)


def make_predictions(labels, values, classes=(), **signals):
    samples = [Sample(str(index), "test", "", label) for index, label in enumerate(labels)]
    dataset = store_dataset("uncertainty", [*samples, *make_minimal_samples()], classes)
    signals = {name: np.array(signal, float) for name, signal in signals.items()}
    return Predictions(dataset, np.arange(len(samples)), np.array(values, float), signals)


@given(SMALL_ARRAYS, SMALL_ARRAYS)
def test_auroc_matches_scikit_learn_with_ties(positive, negative):
    labels = [1] * len(positive) + [0] * len(negative)
    expected = roc_auc_score(labels, [*positive, *negative])
    assert uncertainty.compute_auroc(positive, negative) == pytest.approx(expected)


@given(SMALL_ARRAYS, st.randoms())
def test_risk_curve_ignores_order_of_ties(uncertainties, rng):
    errors, order = (
        np.arange(len(uncertainties), dtype=float),
        rng.sample(range(len(uncertainties)), len(uncertainties)),
    )
    curve = uncertainty.compute_risk_curve(uncertainties, errors)
    assert curve == pytest.approx(
        uncertainty.compute_risk_curve(uncertainties[order], errors[order])
    )
    assert curve[-1] == pytest.approx(errors.mean())


def test_class_error_ranking_matches_manual_calculation():
    values = [[0.9, 0.1], [0.6, 0.4], [0.2, 0.8], [0.3, 0.7]]
    metrics = uncertainty.evaluate_error_ranking(
        make_predictions([0, 0, 0, 1], values, "ab", u=[0, 1, 3, 2])
    )
    assert metrics["uncertainty/u/auroc"] == 1
    assert metrics["uncertainty/u/aurc"] == pytest.approx((0 + 0 + 0 + 1 / 4) / 4)
    assert metrics["uncertainty/reference/auroc"] == pytest.approx(1 / 3)
    assert metrics["uncertainty/reference/risk_at_0.5"] == 0.5
    assert (metrics["uncertainty/constant/auroc"], metrics["uncertainty/constant/aurc"]) == (
        0.5,
        0.25,
    )


def test_regression_ranking_uses_sign_and_absolute_error():
    metrics = uncertainty.evaluate_error_ranking(
        make_predictions([1, -1, 0], [[2], [0.5], [-0.25]])
    )
    assert metrics["uncertainty/reference/auroc"] == 1  # the sample with label 0 is excluded
    assert metrics["uncertainty/reference/aurc"] == pytest.approx((1 + 2.5 / 2 + 2.75 / 3) / 3)
    assert "uncertainty/u/aurc" not in metrics


def test_calibration_matches_manual_calculation():
    values = [[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]]
    predictions = make_predictions([0, 1, 1, 1], values, "ab")
    metrics = uncertainty.evaluate_calibration(predictions, predictions)
    assert metrics["calibration/model/ece"] == pytest.approx((0.45 + 0.35) / 2)
    assert metrics["calibration/constant/ece"] == 0
    assert metrics["calibration/constant/brier"] == pytest.approx((2 * 0.75**2 + 3 * 2 / 16) / 4)
    assert metrics["calibration/model/size"] == 2  # four samples cannot guarantee 90% coverage


def test_detection_uses_only_corrupted_samples():
    clean = make_predictions([1, 1, 1], [[1]] * 3, u_audio=[0.1, 0.2, 0.9])
    noisy = make_predictions([1, 1, 1], [[1]] * 3, u_audio=[0.5, 0.6, 0.9])
    metrics = uncertainty.evaluate_detection(
        "audio", "noise", clean, [noisy], np.array([True, True, False])
    )
    expected = {"auroc": 1, "rise": 0.4, "reference_auroc": 0.5}
    assert metrics == pytest.approx({f"detection/audio/noise/{k}": v for k, v in expected.items()})


@given(st.integers(1, 40), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_leave_one_out_coverage_matches_target(calibration_size, coverage):
    """Leave-one-out coverage is the conformal guarantee for exchangeable samples."""
    rng = np.random.default_rng(calibration_size)
    values, labels = (
        rng.normal(size=(calibration_size + 1, 1)),
        rng.normal(size=calibration_size + 1),
    )
    scale, covered_count = rng.uniform(0.5, 2, calibration_size + 1), 0
    for index in range(calibration_size + 1):
        calibration_mask = np.arange(calibration_size + 1) != index
        conformal = ConformalCalibration.from_predictions(
            values[calibration_mask], {"scale": scale[calibration_mask]}, labels[calibration_mask]
        )
        low, high = conformal.compute_intervals(
            values[[index]], {"scale": scale[[index]]}, coverage, 99
        )
        covered_count += (low <= labels[index] <= high).item()
    assert (
        coverage
        <= covered_count / (calibration_size + 1) + 1e-9
        < coverage + 1 / (calibration_size + 1)
    )


def test_conformal_set_applies_threshold_and_includes_top_class():
    conformal = ConformalCalibration(np.linspace(0, 0.62, 99))
    sets = conformal.compute_sets(np.array([[0.5, 0.45, 0.05], [0.35, 0.33, 0.32]]), 0.9)
    assert sets.tolist() == [[True, True, False], [True, False, False]]
    with pytest.raises(UserError, match="between 0 and 1"):
        conformal.get_threshold(90)
