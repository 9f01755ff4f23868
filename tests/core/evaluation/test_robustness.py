import numpy as np
import pytest
import torch
from builders import CPU, make_small_samples, store_dataset

from rual_core.data.inputs import Inputs
from rual_core.evaluation import predictions
from rual_core.evaluation.robustness import evaluate_robustness, sample_unit_noise
from rual_core.training.loop import fit


@pytest.fixture(scope="module")
def run(small_config):
    inputs = Inputs(
        store_dataset("robust", make_small_samples((128, 10, 40))),
        small_config(profile="paper"),
        CPU,
    )
    model, _ = fit(inputs)
    return model, inputs, evaluate_robustness(model, inputs)


@pytest.mark.parametrize("target", ["audio", "vision", "all"])
@pytest.mark.parametrize("sigma", [None, 0.0, 0.3, 1.0])
def test_cases_match_full_forward_passes(target, sigma, run):
    model, inputs, metrics = run
    batch, errors = inputs.get_batch(inputs.dataset.get_rows("test")), []
    for draw in range(3):
        corrupted = dict(batch.inputs)
        for name in ["audio", "vision"] if target == "all" else [target]:
            values = corrupted[name].values
            values = (
                0 * values
                if sigma is None
                else values + sigma * sample_unit_noise(batch, name, draw)
            )
            corrupted[name] = corrupted[name].with_values(values)
        errors.append((model(corrupted).scores[:, 0] - batch.labels).abs().mean().item())
    key = f"missing/{target}/mae" if sigma is None else f"noise/{target}/mae_at_{sigma}"
    assert metrics[key] == pytest.approx(np.mean(errors), abs=1e-6)


def test_noise_is_standard_normal_and_independent(run):
    batch = run[1].get_batch(np.arange(128))
    first, second = (sample_unit_noise(batch, "audio", draw) for draw in (0, 1))
    assert (first.mean().item(), first.std().item()) == pytest.approx((0, 1), abs=0.03)
    assert abs(torch.corrcoef(torch.stack([first.ravel(), second.ravel()]))[0, 1]) < 0.03
    assert len(first.unique(dim=0)) == len(first)


def test_evaluation_encodes_text_once_and_is_batch_size_invariant(run, monkeypatch):
    model, inputs, metrics = run
    monkeypatch.setattr(predictions, "BATCH_SIZE", 7)
    batch_sizes = []
    with model.text_encoder.register_forward_hook(
        lambda _, __, output: batch_sizes.append(len(output.lengths))
    ):
        assert evaluate_robustness(model, inputs) == pytest.approx(metrics, abs=1e-4)
    assert sum(batch_sizes) == 40


def test_proxy_weights_sum_to_one_and_exclude_missing_modality(run):
    metrics = run[2]
    for scenario in "clean", "noisy", "missing":
        assert sum(
            metrics[f"weights/{scenario}/proxy_{modality}"]
            for modality in ("text", "audio", "vision")
        ) == pytest.approx(1)
    assert metrics["weights/missing/proxy_audio"] == pytest.approx(0, abs=1e-5)
    assert metrics["weights/missing/gamma"] < metrics["weights/clean/gamma"]
