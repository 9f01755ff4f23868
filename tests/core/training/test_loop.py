from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import CPU, make_small_samples, store_dataset, write_mvsa

from rual_core.config import make_config
from rual_core.data.catalog import open_dataset
from rual_core.data.importers import import_dataset
from rual_core.data.inputs import Inputs
from rual_core.errors import DivergedError, UserError
from rual_core.evaluation import predictions
from rual_core.evaluation.predictions import predict
from rual_core.registry.builtin import RUAL
from rual_core.training import checkpoint
from rual_core.training.loop import compute_lr_scale, fit


@pytest.fixture(scope="module")
def dataset():
    return store_dataset("loop", make_small_samples((65, 20, 20)))


def train_and_predict(dataset, config, directory=None, **callbacks):
    inputs = Inputs(dataset, config, CPU)
    return predict(fit(inputs, directory, **callbacks)[0], inputs, "valid").values


def test_fit_learns_demo_dataset_with_active_modules(small_config):
    inputs = Inputs(open_dataset("demo"), small_config({"train.epochs": 6}), CPU)
    model, history = fit(inputs)
    assert predict(model, inputs, "valid").metrics()["acc2_non0"] > 0.85
    assert 0.05 < np.mean([epoch["usd_pass_rate"] for epoch in history.epochs]) < 0.95
    assert {"u_text", "u_audio", "u_vision", "gamma"} < history.epochs[0].keys()


def test_fit_learns_classes_from_text_and_images(small_config, tmp_path):
    source_directory, splits_directory = write_mvsa(tmp_path, 90)
    config = small_config({"train.epochs": 8, "train.batch_size": 8})
    inputs = Inputs(import_dataset(source_directory, "classes", splits_directory), config, CPU)
    assert predict(fit(inputs)[0], inputs, "test").metrics()["acc"] > 0.9


@pytest.mark.parametrize("profile", ["quick", "paper"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_seed_determines_predictions(profile, precision, dataset, small_config):
    first, repeated, other_seed = (
        train_and_predict(
            dataset, small_config({"seed": seed, "train.precision": precision}, profile)
        )
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, other_seed)


@pytest.mark.parametrize(
    "overrides",
    [
        {"loss.lambda_sd": 0.5},
        {"loss.tau": 0.5},
        {"model.alpha_res": 0.5},
        *RUAL.ablations.values(),
    ],
    ids=str,
)
def test_each_hyperparameter_and_module_changes_predictions(overrides, dataset, small_config):
    assert (
        np.abs(
            train_and_predict(dataset, small_config())
            - train_and_predict(dataset, small_config(overrides))
        ).max()
        > 1e-5
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_finetuning_updates_encoder_and_teacher_reruns_it(precision, dataset, small_config):
    from safetensors.torch import load_file

    config = small_config({"train.precision": precision, "text.dropout": True}, "paper")
    inputs = Inputs(dataset, config, CPU)
    model, _ = fit(inputs)
    name = "encoder.layer.0.attention.self.query.weight"
    assert not torch.equal(
        model.text_encoder.model.get_parameter(name),
        load_file(f"{config.text.encoder}/model.safetensors")[name],
    )
    batch = inputs.get_batch(np.arange(8))
    readings = model.train().read_all(batch.inputs)
    assert not torch.equal(
        model.run_teacher_forward(batch, readings).signals["u_text"], readings["text"].u
    )


@pytest.mark.parametrize("profile", ["quick", "paper"])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_predictions_are_batch_invariant(profile, batch_size, dataset, small_config, monkeypatch):
    inputs = Inputs(dataset, small_config(profile=profile), CPU)
    model, _ = fit(inputs)
    expected = predict(model, inputs, "test").values
    monkeypatch.setattr(predictions, "BATCH_SIZE", batch_size)
    np.testing.assert_allclose(predict(model, inputs, "test").values, expected, atol=1e-5)


def test_training_ignores_test_split(dataset, small_config):
    altered = [
        replace(
            sample,
            label=-sample.label,
            text="bad",
            features={name: values * 9 for name, values in sample.features.items()},
        )
        if sample.split == "test"
        else sample
        for sample in make_small_samples((65, 20, 20))
    ]
    np.testing.assert_allclose(
        train_and_predict(store_dataset("altered", altered), small_config()),
        train_and_predict(dataset, small_config()),
        atol=1e-5,
    )


@pytest.fixture(scope="module")
def reversed_dataset():
    """A dataset with negated validation labels, so that training worsens the validation score."""
    return store_dataset(
        "misleading",
        [
            replace(sample, label=-sample.label) if sample.split == "valid" else sample
            for sample in make_small_samples((128, 40, 5))
        ],
    )


def test_training_stops_early_and_returns_best_epoch(reversed_dataset, small_config):
    inputs = Inputs(reversed_dataset, small_config({"train.epochs": 20, "train.patience": 2}), CPU)
    model, history = fit(inputs)
    assert len(history.epochs) == history.best + 2 < 20
    assert predict(model, inputs, "valid").metrics()["mae"] == min(
        epoch["valid_mae"] for epoch in history.epochs
    )


def test_lr_schedule_warms_up_then_decays():
    assert [compute_lr_scale(step, 6, 1 / 3) for step in range(1, 7)] == [
        0.5,
        1,
        1,
        0.75,
        0.5,
        0.25,
    ]
    assert compute_lr_scale(1, 1, 0.1) == compute_lr_scale(1, 5, 0) == 1


@pytest.mark.parametrize("profile", ["quick", "paper"])
@pytest.mark.parametrize("fixture_name", ["dataset", "reversed_dataset"])
def test_interrupted_run_resumes_to_same_result(
    profile, fixture_name, request, small_config, tmp_path
):
    dataset, config = (
        request.getfixturevalue(fixture_name),
        small_config({"train.epochs": 5, "train.patience": 5}, profile),
    )

    def interrupt_training(epoch, _):
        if epoch == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_and_predict(dataset, config, tmp_path, on_epoch=interrupt_training)
    epochs = []
    for _ in "resumed", "finished":
        actual = train_and_predict(
            dataset, config, tmp_path, on_epoch=lambda epoch, _: epochs.append(epoch)
        )
        assert np.array_equal(actual, train_and_predict(dataset, config))
    assert epochs == [4, 5]
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


def test_fit_rejects_weights_of_other_config_or_format(
    dataset, small_config, tmp_path, monkeypatch
):
    train_and_predict(dataset, small_config(), tmp_path)
    with pytest.raises(UserError, match="another config"):
        train_and_predict(dataset, small_config({"seed": 1}), tmp_path)
    monkeypatch.setattr(checkpoint, "FORMAT", 1)
    with pytest.raises(UserError, match="format version 2"):
        train_and_predict(dataset, small_config(), tmp_path)


def test_non_finite_loss_fails_without_checkpoint(dataset, small_config, tmp_path):
    with pytest.raises(DivergedError, match="loss became nan in epoch 1"):
        train_and_predict(dataset, small_config({"train.lr": 1e30}), tmp_path)
    assert not list(tmp_path.iterdir())


def test_distillation_is_active_on_mosi_transcripts(real_data):
    """Train on MOSI transcripts only, with a small pretrained BERT and otherwise default config."""
    import csv

    from rual_core.data.samples import Sample

    with (real_data / "mosi/label.csv").open() as file:
        rows = list(csv.DictReader(file))
    dataset = store_dataset(
        "transcripts",
        [
            Sample(str(index), row["mode"], row["text"], float(row["label"]))
            for index, row in enumerate(rows)
        ],
    )
    config = make_config("quick", {"text.encoder": "google/bert_uncased_L-2_H-128_A-2"})
    _, history = fit(Inputs(dataset, config, CPU))
    assert 0.05 < np.mean([epoch["usd_pass_rate"] for epoch in history.epochs]) < 0.95
