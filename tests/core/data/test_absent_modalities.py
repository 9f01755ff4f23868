"""An absent modality is the same input in training, evaluation and prediction."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import CPU, make_small_samples, pack_sequences, store_dataset
from hypothesis import given
from hypothesis import strategies as st

from rual_core.data.inputs import Inputs
from rual_core.evaluation.predictions import predict
from rual_core.evaluation.robustness import evaluate_robustness
from rual_core.models.rual.augmentation import inject_corruption
from rual_core.prediction import Predictor
from rual_core.prediction.bundle import export
from rual_core.training.loop import Trainer, fit

NO_AUDIO = np.zeros((0, 12))


def make_samples(should_drop_audio=lambda index: index % 3 == 0):
    """Return samples with every fifth text blank, and audio offset so that zeros are outliers."""
    return [
        replace(
            sample,
            text="" if index % 5 == 0 else sample.text,
            features=sample.features
            | {"audio": NO_AUDIO if should_drop_audio(index) else sample.features["audio"] + 10},
        )
        for index, sample in enumerate(make_small_samples())
    ]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=8))
def test_fill_absent_changes_only_empty_sequences(lengths):
    sequences = [torch.rand(length, 3) + 1 for length in lengths]
    filled = pack_sequences(sequences).fill_absent()
    expected = [steps if len(steps) else torch.zeros(2, 3) for steps in sequences]
    assert torch.equal(filled.values, torch.cat(expected))
    assert filled.compute_presence_mask().tolist() == [length > 0 for length in lengths]


def test_moments_exclude_absent_rows(small_config):
    samples = make_samples()
    inputs = Inputs(store_dataset("incomplete", samples), small_config(), CPU)
    present_steps = np.concatenate(
        [sample.features["audio"] for sample in samples if sample.split == "train"]
    )
    expected = np.stack([present_steps.mean(0), present_steps.std(0)])
    np.testing.assert_allclose(inputs.preprocessing.moments["audio"], expected, rtol=1e-5)


@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_absent_modality_has_zero_features_and_full_uncertainty(profile, small_config):
    inputs = Inputs(store_dataset("incomplete", make_samples()), small_config(profile=profile), CPU)
    model, batch = Trainer(inputs, None).model, inputs.get_batch(np.array([0]))
    signals = model(batch.inputs).signals
    for modality in "text", "audio":
        assert not model.features(modality, batch.inputs[modality]).values.any()
        assert signals[f"u_{modality}"].item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "profile"),
    [("rual", "paper"), ("rual-plus", "quick"), ("mult", "quick"), ("mag-bert", "paper")],
)
def test_prediction_matches_evaluation_on_incomplete_rows(name, profile, small_config, tmp_path):
    samples = make_samples()
    inputs = Inputs(
        store_dataset("incomplete", samples), small_config({"model.name": name}, profile), CPU
    )
    model, _ = fit(inputs)
    export(model, inputs, tmp_path)
    rows = [
        {"text": sample.text, **sample.features} for sample in samples if sample.split == "test"
    ]
    results = Predictor(tmp_path, CPU).predict(rows)
    assert {"text", "audio"} <= {name for result in results for name in result["absent"]}
    expected = predict(model, inputs, "test").values[:, 0].clip(-3, 3)
    assert [result["prediction"] for result in results] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["rual", "self-mm", "cubemlp"])
def test_missing_protocol_matches_absent_test_modality(name, small_config):
    config = small_config({"model.name": name})
    inputs = Inputs(store_dataset("complete", make_samples(lambda _: False)), config, CPU)
    model, _ = fit(inputs)
    no_audio_inputs = Inputs(
        store_dataset("silent", make_samples(lambda index: index >= 43)), config, CPU
    )
    expected = evaluate_robustness(model, inputs)["missing/audio/mae"]
    assert predict(model, no_audio_inputs, "test").metrics()["mae"] == pytest.approx(
        expected, abs=1e-6
    )
    noisy_mae = evaluate_robustness(model, no_audio_inputs)["noise/audio/mae_at_1.0"]
    assert noisy_mae == pytest.approx(expected, abs=1e-6)


def test_initial_uncertainty_is_calibrated_on_present_rows(small_config):
    dataset = store_dataset("sparse", make_samples(lambda index: index % 3 > 0))
    inputs = Inputs(dataset, small_config(), CPU)
    batch = inputs.get_batch(np.arange(0, 33, 3))
    uncertainty = Trainer(inputs, None).model(batch.inputs).signals["u_audio"]
    assert uncertainty.mean().item() == pytest.approx(inputs.config.model.initial_u, abs=0.01)


def test_augmentation_marks_absent_modality_as_corrupted():
    steps = pack_sequences([torch.zeros(2, 4), torch.ones(3, 4)])
    augmented, is_corrupted = inject_corruption(steps, 0, 0, None)
    assert is_corrupted.tolist() == [True, False]
    assert torch.equal(augmented.values, steps.values)
