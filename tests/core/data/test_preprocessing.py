"""Preprocessing uses the model's training statistics, and truncation is reported."""

from dataclasses import replace

import numpy as np
import pytest
from builders import (
    CPU,
    make_mmsa_splits,
    make_small_samples,
    store_dataset,
    store_demo_for_model,
    write_mvsa,
    write_pickle,
)

from rual_core.data.importers import import_dataset
from rual_core.data.inputs import Inputs
from rual_core.errors import UserError
from rual_core.evaluation.predictions import predict
from rual_core.evaluation.protocols import CorruptionProtocols
from rual_core.prediction import Predictor
from rual_core.prediction.bundle import export
from rual_core.training.loop import fit


@pytest.fixture(scope="module")
def trained(small_config):
    inputs = Inputs(
        store_dataset("source", make_small_samples()), small_config({"model.name": "concat"}), CPU
    )
    return fit(inputs)[0], inputs


def make_shifted_samples(splits):
    """Return samples with shifted audio and uppercase text in `splits`."""
    return [
        replace(
            sample,
            text=sample.text.upper(),
            features=sample.features | {"audio": sample.features["audio"] + 100},
        )
        if sample.split in splits
        else sample
        for sample in make_small_samples()
    ]


def test_evaluation_ignores_other_training_split(trained):
    model, inputs = trained
    other_inputs = Inputs(
        store_dataset("other", make_shifted_samples(["train"])), inputs.config, CPU
    )
    expected = predict(model, inputs, "test").values
    np.testing.assert_allclose(predict(model, other_inputs, "test").values, expected, atol=1e-5)
    expected_metrics = CorruptionProtocols(inputs).evaluate_model(model).metrics
    assert CorruptionProtocols(other_inputs).evaluate_model(model).metrics == pytest.approx(
        expected_metrics, abs=1e-4
    )


def test_shifted_dataset_predictions_match_export(trained, tmp_path):
    model, inputs = trained
    samples = make_shifted_samples(["train", "valid", "test"])
    values = predict(
        model, Inputs(store_dataset("other", samples), inputs.config, CPU), "test"
    ).values
    export(model, inputs, tmp_path)
    rows = [
        {"text": sample.text, **sample.features} for sample in samples if sample.split == "test"
    ]
    expected = [result["prediction"] for result in Predictor(tmp_path, CPU).predict(rows)]
    assert values[:, 0] == pytest.approx(expected, abs=1e-4)
    assert np.abs(values - predict(model, inputs, "test").values).max() > 0.01


def test_other_dataset_images_use_training_moments(small_config, tmp_path):
    directory, splits = write_mvsa(tmp_path)
    inputs = Inputs(import_dataset(directory, "pairs", splits, replace=True), small_config(), CPU)
    model, _ = fit(inputs)
    expected = predict(model, inputs, "test").values
    for number in 2, 3, 4, 7, 8, 9:  # training images
        (directory / f"data/{number}.jpg").write_bytes((directory / "data/12.jpg").read_bytes())
    other_inputs = Inputs(
        import_dataset(directory, "other", splits, replace=True), small_config(), CPU
    )
    np.testing.assert_allclose(predict(model, other_inputs, "test").values, expected, atol=1e-5)


def test_incompatible_inputs_are_rejected(trained, small_config):
    model, inputs = trained
    with pytest.raises(UserError, match="has scores from -3 to 3, but two-classes has the classes"):
        predict(
            model, Inputs(store_demo_for_model("qmf", (33, 10, 12)), inputs.config, CPU), "test"
        )
    no_vision = [
        replace(sample, features={"audio": sample.features["audio"]})
        for sample in make_small_samples()
    ]
    with pytest.raises(UserError, match=r"other has the modalities text, audio \(12\)\."):
        predict(model, Inputs(store_dataset("other", no_vision), inputs.config, CPU), "test")
    with pytest.raises(UserError, match=r"trained with text\.finetune = False"):
        predict(model, Inputs(inputs.dataset, small_config(profile="paper"), CPU), "test")


def test_only_benchmark_layout_defaults_to_50_tokens(trained, small_config, tmp_path):
    path = write_pickle(tmp_path / "aligned_50.pkl", make_mmsa_splits())
    benchmark = Inputs(import_dataset(path, "mmsa", replace=True), small_config(), CPU)
    assert (benchmark.config.text.max_tokens, trained[1].config.text.max_tokens) == (50, 512)


def test_tokens_after_50_affect_prediction(trained, tmp_path):
    export(*trained, tmp_path)
    prefix = "the film " * 40
    rows = [{"text": prefix + "wonderful"}, {"text": prefix + "awful"}, {"text": "good " * 600}]
    positive, negative, overlong = Predictor(tmp_path, CPU).predict(rows)
    assert abs(positive["prediction"] - negative["prediction"]) > 1e-5
    assert [row["truncated_tokens"] for row in (positive, negative, overlong)] == [0, 0, 90]


def test_truncation_is_counted_per_row(trained, small_config):
    model, inputs = trained
    truncated_inputs = Inputs(inputs.dataset, small_config({"text.max_tokens": 9}), CPU)
    texts = [sample.text for sample in make_small_samples() if sample.split == "test"]
    expected = [max(0, len(text.split()) + 2 - 9) for text in texts]
    assert 0 in expected and max(expected) > 0
    assert (
        predict(model, truncated_inputs, "test").to_table()["truncated_tokens"].to_pylist()
        == expected
    )
