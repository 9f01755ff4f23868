"""Every model learns and resumes, and each custom loss matches a hand-computed value."""

import math

import numpy as np
import pytest
import torch
from builders import CPU, make_minimal_samples, pack_sequences, store_dataset, store_demo_for_model
from torch import tensor

from rual_core.data.inputs import Inputs
from rual_core.distributed import BatchShard
from rual_core.errors import UnsupportedDataError
from rual_core.evaluation.predictions import predict
from rual_core.models.base import build_model
from rual_core.models.baselines import mag_bert, misa, mmim, qmf, self_mm, tmc
from rual_core.registry import BUILTIN_MODELS
from rual_core.training.loop import Trainer, fit


def make_inputs(name, small_config, split_sizes, overrides):
    profile = "paper" if name in ("mag-bert", "text-only") else "quick"
    config = small_config({"model.name": name, "model.encoder_layers": 1} | overrides, profile)
    return Inputs(store_demo_for_model(name, split_sizes), config, CPU)


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_model_learns_demo_dataset(name, small_config):
    overrides = {
        "train.epochs": 6,
        "train.patience": 6,
        "train.lr": 3e-3,
        "text.lr": 3e-3,
        "train.batch_size": 32,
    }
    inputs = make_inputs(name, small_config, (640, 160, 1), overrides)
    metrics = predict(fit(inputs)[0], inputs, "valid").metrics()
    assert metrics.get("acc", metrics.get("acc2_non0")) > 0.7


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_model_resumes_exactly_and_is_batch_invariant(name, small_config, tmp_path):
    inputs = make_inputs(
        name, small_config, (33, 10, 12), {"train.epochs": 3, "train.batch_size": 16}
    )
    for history in Trainer(inputs, tmp_path).run_epochs():
        if len(history.epochs) == 2:
            break
    resumed, uninterrupted = Trainer(inputs, tmp_path), Trainer(inputs, None)
    assert len(list(resumed.run_epochs())) == 1 and len(list(uninterrupted.run_epochs())) == 3
    torch.testing.assert_close(
        resumed.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0
    )
    model, rows = fit(inputs, tmp_path)[0], np.arange(4)
    unbatched = torch.cat([model(inputs.get_batch(rows[[row]]).inputs).scores for row in rows])
    torch.testing.assert_close(
        model(inputs.get_batch(rows).inputs).scores, unbatched, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "profile", "step_count", "reason"),
    [
        ("qmf", "quick", 2, "labels must be classes"),
        ("mult", "quick", 0, "a second modality"),
        ("mag-bert", "quick", 2, "text.finetune=true"),
        ("mag-bert", "paper", 300, "word-aligned features"),
    ],
)
def test_model_reports_unsupported_data(name, profile, step_count, reason, small_config):
    dataset = store_dataset(
        "unfit",
        make_minimal_samples(features={"audio": np.ones((step_count, 2))} if step_count else {}),
    )
    with pytest.raises(UnsupportedDataError, match=f"cannot train on unfit: .*{reason}"):
        fit(Inputs(dataset, small_config({"model.name": name}, profile), CPU))


def test_misa_moment_discrepancy_and_difference_loss():
    first, second = tensor([[0.0], [1.0]]), tensor([[0.25], [0.25]])
    assert misa.compute_moment_discrepancy(first, second, 5) == pytest.approx(
        0.25 + 0.5**2 + 0.5**4
    )
    axis_vectors, uncorrelated = (
        tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]]),
        tensor([[1.0], [1], [-1], [-1]]),
    )
    assert misa.compute_difference_loss(axis_vectors, uncorrelated) == 0
    assert misa.compute_difference_loss(axis_vectors, axis_vectors) == pytest.approx(
        (2**2 + 2**2) / 4
    )


def test_self_mm_relative_distance_and_label_update():
    memory_bank, labels = (
        tensor([[1.0], [3], [-2], [50]]),
        tensor([1.0, 2, -1, 0]),
    )  # centroids 2 and -2
    assert self_mm.compute_relative_distance(
        tensor([[1.0], [-1]]), memory_bank, labels
    ).tolist() == pytest.approx([2, -2 / 3])
    pseudo_label = (1 * 3 / 2 + 1 + 3 - 2) / 2
    label = self_mm.update_label(*map(tensor, (0.5, 1.0, 3.0, 2.0)), epoch=3)
    assert label == pytest.approx(0.5 / 2 + pseudo_label / 2)


def test_self_mm_weights_unimodal_loss_by_label_difference(small_config):
    inputs = make_inputs("self-mm", small_config, (33, 10, 12), {"model.dropout": 0})
    model, batch = Trainer(inputs, None).model, inputs.get_batch(np.arange(8))
    task_loss = (model(batch.inputs).scores[:, 0] - batch.labels).abs().mean().item()
    assert model.loss(batch, BatchShard.from_rows(batch.rows))[0].item() == pytest.approx(task_loss)
    model._update_pseudo_labels = lambda *_: None
    model.labels[:8, 1:] = tensor([1.0, 0, 0]) + batch.labels[:, None]
    text_scores = model.heads["text"](
        model.unimodal["text"](model.read("text", batch.inputs["text"]))
    )
    unimodal_loss = math.tanh(1) * (text_scores[:, 0] - batch.labels - 1).abs().mean().item()
    assert model.loss(batch, BatchShard.from_rows(batch.rows))[0].item() == pytest.approx(
        task_loss + unimodal_loss, abs=1e-5
    )


def test_mmim_log_likelihood_and_info_nce():
    variance = math.exp(0.5)
    log_likelihood = mmim.compute_log_likelihood(tensor([[1.0, math.atanh(0.5)]]), tensor([[3.0]]))
    assert log_likelihood.item() == pytest.approx(-(4 / variance + math.log(variance)) / 2)
    assert mmim.compute_info_nce(5 * torch.eye(2), torch.eye(2)) == pytest.approx(
        math.log(1 + 1 / math.e)
    )


def test_mmim_first_pass_trains_only_gaussians(small_config):
    inputs = make_inputs("mmim", small_config, (33, 10, 12), {})
    model, batch = Trainer(inputs, None).model, inputs.get_batch(np.arange(8))
    model.loss(batch, BatchShard.from_rows(batch.rows))[0].backward()
    assert {
        name.split(".")[0]
        for name, parameter in model.named_parameters()
        if parameter.grad is not None
    } == {"gaussians"}


def test_mag_bert_bounds_shift_and_aligns_frames():
    tokens = tensor([[3.0, 4], [3, 4]])
    assert mag_bert.apply_bounded_shift(
        tokens, tensor([[0.0, 50], [0, 2]]), 1
    ).ravel().tolist() == pytest.approx([3, 9, 3, 6])
    frames = pack_sequences([tensor([[1.0], [2], [3]]), tensor([[4.0], [5]])])
    text = pack_sequences([torch.zeros(3), torch.zeros(4)])
    assert mag_bert.align_frames_to_tokens(frames, text)[:, 0].tolist() == [1, 2, 3, 4, 4, 5, 5]


def test_tmc_evidence_combination_and_loss():
    # Beliefs (1/2, 0) with u = 1/2, and (1/4, 1/4) with u = 1/2. Their conflict is 1/8.
    beliefs, u = np.array([1 / 8 + 1 / 4 + 1 / 8, 1 / 8]) / (7 / 8), (1 / 4) / (7 / 8)
    combined = tmc.combine_evidence(tensor([[2.0, 0]]), tensor([[1.0, 1]]))
    assert combined[0].tolist() == pytest.approx(beliefs * 2 / u)
    # ψ(5) − ψ(3), and the KL of Dir(1, 2) from Dir(1, 1).
    expected = 1 / 3 + 1 / 4 + 0.5 * (math.log(2) - 1 / 2)
    assert tmc.compute_evidential_loss(
        tensor([[2.0, 1]]), tensor([0]), 0.5
    ).item() == pytest.approx(expected)


def test_qmf_fusion_weights_and_ranking_loss(small_config):
    model = build_model(small_config({"model.name": "qmf"}), {"text": 2, "image": 2}, 2)
    views = tensor([[[1.0, 1], [0, 0]]], requires_grad=True)
    scores = model.combine_views(views).scores
    assert scores[0].tolist() == pytest.approx([(1 + math.log(2)) / 10] * 2)
    assert torch.autograd.grad(scores[0, 0], views)[0][0, 0, 1] == 0  # the weight is detached
    difficulty = tensor([[0.2], [0.7]])
    assert qmf.compute_ranking_loss(tensor([[0.4], [0.3]]), difficulty) == pytest.approx(0.5 - 0.1)
    assert qmf.compute_ranking_loss(tensor([[0.9], [0.3]]), difficulty) == 0


def test_late_fusion_loss_sums_unimodal_and_fused_errors(small_config):
    inputs = make_inputs("late-fusion", small_config, (33, 10, 12), {})
    model, batch = Trainer(inputs, None).model, inputs.get_batch(np.arange(1))
    model.compute_views = lambda _: batch.labels + tensor([[[1.0], [-2], [4]]])
    assert model.loss(batch, BatchShard.from_rows(batch.rows))[0].item() == pytest.approx(
        1 + 2 + 4 + 1
    )
