"""Compare each equation with a per-sample float64 reference implementation."""

import math

import numpy as np
import pytest
import torch
from builders import pack_sequences
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from rual_core.config import make_config
from rual_core.data.inputs import Batch
from rual_core.distributed import BatchShard
from rual_core.models.base import Output
from rual_core.models.rual.attention_pooling import AttentionPooling
from rual_core.models.rual.model import GatedCrossAttention, Rual
from rual_core.models.rual.token_encoder import OneTokenLayer

WIDTHS = {"text": 6, "audio": 4, "vision": 3}
LENGTHS = st.lists(st.integers(1, 12), min_size=1, max_size=6)


def randomize_parameters(module):
    """Randomize all weights, since the default zeros and identities would hide errors."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.5)
    return module.eval()


def to_numpy(tensor):
    return tensor.detach().double().numpy()


def compute_softmax(scores):
    exponentials = np.exp(scores - scores.max())
    return exponentials / exponentials.sum()


def compute_reference_gmha(pooling, x):
    keys, values = x @ to_numpy(pooling.key.weight).T, x @ to_numpy(pooling.value.weight).T  # Eq. 4
    heads, entropies = [], []
    for i, query in enumerate(to_numpy(pooling.queries)):
        head_slice = slice(i * len(query), (i + 1) * len(query))
        alpha = compute_softmax(keys[:, head_slice] @ query / math.sqrt(len(query)))  # Eq. 5
        heads.append(alpha @ values[:, head_slice])  # Eq. 6
        entropies.append(-(alpha * np.log(alpha + 1e-9)).sum())  # Eq. 8
    u = np.mean(entropies) / math.log(len(x)) if len(x) > 1 else None  # Eq. 9
    return to_numpy(pooling.output.weight) @ np.concatenate(heads), u  # Eq. 7


def compute_reference_uaccl(coupling, text, auxiliary, u):
    query = to_numpy(coupling.query.weight) @ text
    keys, values = (
        auxiliary @ to_numpy(coupling.key.weight).T,
        auxiliary @ to_numpy(coupling.value.weight).T,
    )
    supplement = compute_softmax(keys @ query / math.sqrt(len(text))) @ values  # Eq. 11
    gamma = (1 - u) / (1 + math.exp(-coupling.alpha.item()))
    return text + coupling.alpha_res * gamma * supplement  # Eq. 12


def make_model(overrides=None, widths=WIDTHS, classes=0, variant="full"):
    defaults = {"model.width": 8, "model.pooling_heads": 2, "train.precision": "fp32"}
    return randomize_parameters(
        Rual(make_config("quick", defaults | (overrides or {}), variant), widths, classes)
    )


def make_samples(lengths, widths=WIDTHS):
    """Return random sequences, with `lengths` rotated differently for each modality."""
    return {
        name: [torch.randn(length, width) for length in np.roll(lengths, shift)]
        for shift, (name, width) in enumerate(widths.items())
    }


def make_batch(classes=0):
    inputs = {
        name: pack_sequences(sequences)
        for name, sequences in make_samples([4, 9, 2, 7, 5, 3]).items()
    }
    return Batch(np.arange(6), inputs, torch.randint(classes, (6,)) if classes else torch.randn(6))


@given(LENGTHS, st.sampled_from([1, 2, 4]))
def test_gmha_matches_eqs_4_to_9(lengths, heads):
    pooling = randomize_parameters(AttentionPooling(8, heads))
    sequences = [torch.randn(length, 8) * 3 for length in lengths]
    for sequence, pooled, u in zip(sequences, *pooling(pack_sequences(sequences)), strict=True):
        expected, expected_u = compute_reference_gmha(pooling, to_numpy(sequence))
        np.testing.assert_allclose(to_numpy(pooled), expected, atol=2e-4)
        assert u.item() == pytest.approx(expected_u or 0, abs=1e-5)


@pytest.mark.parametrize("target", [0.2, 0.45, 0.8])
@pytest.mark.parametrize("scale", [0.1, 10])
def test_query_calibration_reaches_target_uncertainty(target, scale):
    pooling = AttentionPooling(8, 2)
    steps = pack_sequences([torch.randn(length, 8) * scale for length in range(2, 40)])
    pooling.calibrate_query_scale(steps, target)
    assert pooling(steps)[1].mean().item() == pytest.approx(target, abs=0.01)


def test_one_token_layer_matches_torch_transformer_layer():
    layer, reference = (
        randomize_parameters(OneTokenLayer(8, 4, 0.1)),
        randomize_parameters(nn.TransformerEncoderLayer(8, 4, 32)),
    )
    attention = reference.self_attn
    layer.value.load_state_dict(
        {"weight": attention.in_proj_weight[16:], "bias": attention.in_proj_bias[16:]}
    )
    layer.output, layer.expand, layer.contract = (
        attention.out_proj,
        reference.linear1,
        reference.linear2,
    )
    layer.first_norm, layer.second_norm = reference.norm1, reference.norm2
    tokens = torch.randn(5, 8)
    torch.testing.assert_close(layer(tokens), reference(tokens[None])[0])


@given(st.floats(0, 1), st.floats(0, 3), st.integers(1, 3))
def test_uaccl_matches_eqs_11_and_12(u, alpha_res, modality_count):
    coupling = randomize_parameters(GatedCrossAttention(8, alpha_res))
    text, auxiliary = torch.randn(1, 8), torch.randn(1, modality_count, 8)
    expected = compute_reference_uaccl(coupling, to_numpy(text[0]), to_numpy(auxiliary[0]), u)
    np.testing.assert_allclose(
        to_numpy(coupling(text, auxiliary, torch.tensor([u]))[0][0]), expected, atol=1e-4
    )


@given(
    LENGTHS,
    st.integers(1, 3),
    st.sampled_from(["full", "no-gmha", "no-uaccl", "mean-pooling-keep-u"]),
)
def test_batched_forward_matches_per_sample_reference(lengths, modality_count, variant):
    widths = dict(list(WIDTHS.items())[:modality_count])
    model = make_model({"model.alpha_res": 0.7}, widths, variant=variant)
    samples = make_samples(lengths, widths)
    output = model({name: pack_sequences(sequences) for name, sequences in samples.items()})
    for row in range(len(lengths)):
        encoded, uncertainties = [], []
        for name, branch in zip(widths, model.branches, strict=True):
            x = to_numpy(branch.norm(branch.projection(samples[name][row])))
            pooled, u = compute_reference_gmha(branch.pooling, x)
            pooled = x.mean(0) if variant in ("no-gmha", "mean-pooling-keep-u") else pooled
            encoded.append(to_numpy(model.encoder(torch.tensor(pooled).float()[None])[0]))
            uncertainties += [] if u is None or variant == "no-gmha" else [u]
        u = np.mean(uncertainties or 0)  # Eq. 10
        if modality_count > 1 and variant != "no-uaccl":
            encoded[0] = compute_reference_uaccl(
                model.coupling, encoded[0], np.stack(encoded[1:]), u
            )
        expected = model.head(torch.tensor(np.concatenate(encoded)).float())
        assert output.signals["u"][row].item() == pytest.approx(u, abs=1e-5)
        assert output.scores[row].item() == pytest.approx(expected.item(), abs=1e-3)


def test_head_widths_match_paper():
    head = Rual(make_config("quick"), WIDTHS, 3).head
    shapes = [tuple(layer.weight.shape) for layer in head if isinstance(layer, nn.Linear)]
    assert shapes == [(72, 216), (128, 72), (256, 128), (128, 256), (3, 128)]


def test_zeroed_modality_has_uncertainty_one():
    inputs = make_batch().inputs
    inputs["audio"] = inputs["audio"].with_values(torch.zeros_like(inputs["audio"].values))
    torch.testing.assert_close(make_model()(inputs).signals["u_audio"], torch.ones(6))


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("weighting", ["confidence", "none", "batch-mean", "as-printed"])
@pytest.mark.parametrize("tau", [0.0, 0.35, 1.0])
def test_loss_matches_eqs_13_to_15(classes, weighting, tau):
    overrides = {
        "loss.weighting": weighting,
        "loss.tau": tau,
        "loss.lambda_sup": 3,
        "loss.lambda_sd": 7,
    }
    model = make_model(overrides, classes=classes)
    batch = make_batch(classes)
    teacher = Output(
        torch.randn(6, classes or 1), {"u": torch.tensor([0.1, 0.9, 0.3, 0.5, 0.2, 0.6])}
    )
    model.run_teacher_forward = lambda *_: teacher
    student = model(batch.inputs)
    u, labels = to_numpy(student.signals["u"]), batch.labels.numpy()
    student_values, teacher_values = (
        [compute_softmax(row) if classes else row for row in to_numpy(output.scores)]
        for output in (student, teacher)
    )
    errors = [
        -math.log(prediction[label]) if classes else abs(prediction[0] - label)
        for prediction, label in zip(student_values, labels, strict=True)
    ]
    weights = {"none": 1, "batch-mean": 1 - u.mean()}.get(weighting, 1 - u)
    confident_indices = [i for i in range(6) if teacher.signals["u"][i] < tau]
    distillation = sum(
        ((student_values[i] - teacher_values[i]) ** 2).sum() for i in confident_indices
    ) / (len(confident_indices) + 1e-9)
    loss, signals = model.loss(batch, BatchShard.from_rows(batch.rows))
    assert loss.item() == pytest.approx(
        3 * np.mean(weights * np.array(errors)) + 7 * distillation, rel=1e-4
    )
    assert signals["usd_pass_rate"].sum() == len(confident_indices)


@pytest.mark.parametrize(
    ("weighting", "requires_grad"),
    [("confidence", False), ("batch-mean", False), ("as-printed", True)],
)
def test_only_as_printed_weighting_backpropagates_to_u(weighting, requires_grad):
    weights = make_model({"loss.weighting": weighting}).compute_sample_weights(
        torch.rand(4, requires_grad=True), BatchShard.from_rows(np.arange(4))
    )
    assert weights.requires_grad == requires_grad


def test_teacher_pass_is_stochastic_and_detached():
    model, batch = make_model().train(), make_batch()
    assert (model.loss(batch, BatchShard.from_rows(batch.rows))[1]["usd_gap"] > 0).all()
    assert not model.run_teacher_forward(batch, model.read_all(batch.inputs)).scores.requires_grad
