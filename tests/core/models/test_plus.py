import numpy as np
import pytest
import torch
from builders import CPU, pack_sequences, write_mvsa
from hypothesis import given
from hypothesis import strategies as st

from rual_core.data.catalog import open_dataset
from rual_core.data.features.corruptions import TrainingAugmentation
from rual_core.data.importers import import_dataset
from rual_core.data.inputs import Inputs
from rual_core.evaluation.predictions import predict
from rual_core.evaluation.protocols import CorruptionProtocols
from rual_core.evaluation.robustness import evaluate_robustness
from rual_core.models.rual.augmentation import inject_corruption
from rual_core.training.loop import Trainer, fit

PLUS_OVERRIDES = {
    "model.name": "rual-plus",
    "train.epochs": 8,
    "train.patience": 8,
    "train.lr": 2e-3,
}


@given(st.sampled_from([0, 0.3, 1]), st.sampled_from([0, 0.2]), st.booleans())
def test_augmentation_changes_only_masked_samples(rate, absence, has_shifts):
    torch.manual_seed(0)
    steps = pack_sequences(torch.randn(2000, 6, 4))
    augmented, corrupted_mask = inject_corruption(
        steps, rate, absence, torch.randn(3, 2, 4) if has_shifts else None
    )
    is_changed = (augmented.values != steps.values).view(2000, -1).any(1)
    assert not is_changed[~corrupted_mask].any()
    assert corrupted_mask.float().mean() == pytest.approx(min(1, rate + absence), abs=0.04)
    assert is_changed.sum() >= 0.95 * corrupted_mask.sum()  # erasure may keep every step
    assert (augmented.values.view(2000, -1) == 0).all(1).float().mean() >= 0.85 * absence


def test_plus_detects_corruption_and_prediction_errors(small_config):
    inputs = Inputs(open_dataset("demo"), small_config(PLUS_OVERRIDES), CPU)
    model = fit(inputs)[0]
    metrics = (
        evaluate_robustness(model, inputs)
        | CorruptionProtocols(inputs).evaluate_model(model).metrics
    )
    for case in "audio/missing", "vision/erasure", "text/missing", "text/erasure":
        assert (
            metrics[f"detection/{case}/auroc"] > 0.9 > metrics[f"detection/{case}/reference_auroc"]
        )
    clean = predict(model, inputs, "test")
    is_incorrect = (clean.values[:, 0] > 0) != (clean.labels > 0)
    assert clean.signals["u"][is_incorrect].mean() > 2 * clean.signals["u"][~is_incorrect].mean()


def test_augmentation_shifts_use_training_split_and_can_be_disabled(small_config, tmp_path):
    dataset = import_dataset(write_mvsa(tmp_path)[0], "pairs", tmp_path / "splits", replace=True)
    assert np.array_equal(TrainingAugmentation().select_rows(dataset), dataset.get_rows("train"))
    shifts = Trainer(Inputs(dataset, small_config(PLUS_OVERRIDES), CPU), None).model.shifts
    assert shifts["image"].shape == (18, 2, 16) and shifts["image"].flatten(1).any(1).all()
    disabled_config = small_config(PLUS_OVERRIDES | {"plus.damage": False})
    assert not Trainer(Inputs(dataset, disabled_config, CPU), None).model.shifts


def test_convolutional_grid_summary_ignores_first_cell(small_config, tmp_path):
    dataset = import_dataset(write_mvsa(tmp_path)[0], "pairs", tmp_path / "splits", replace=True)
    heads = Trainer(
        Inputs(dataset, small_config(PLUS_OVERRIDES), CPU), None
    ).model.get_auxiliary_heads("image")
    first, mean = heads.standard(torch.full((1, 32), 5.0)).chunk(2, 1)
    assert not first.any() and mean.abs().max() < 8  # sparse channels are not amplified
