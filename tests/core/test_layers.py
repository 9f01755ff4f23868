import pytest
import torch

from rual_core.layers import Dropout, Projection


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_matches_rate_and_rescales(rate):
    torch.manual_seed(0)
    dropped = Dropout(rate)(torch.ones(50_000, 8))
    torch.testing.assert_close(
        (dropped == 0).float().mean(0), torch.full((8,), rate), atol=0.01, rtol=0
    )
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])


def test_dropout_is_disabled_in_eval_mode():
    assert Dropout(0.5).eval()(torch.ones(101)).sum() == 101


@pytest.mark.parametrize("step_count", [1, 32, 45])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_projection_output_and_gradients_match_linear(step_count, dtype):
    torch.manual_seed(0)
    projection, linear, values = (
        Projection(40, 8),
        torch.nn.Linear(40, 8),
        torch.randn(step_count, 40).to(dtype),
    )
    linear.load_state_dict(projection.state_dict())
    actual, expected = projection(values), linear(values.float())
    for output in actual, expected:
        output.sin().sum().backward()
    tolerances = {"atol": 0.1, "rtol": 0.02} if dtype == torch.bfloat16 else {}
    torch.testing.assert_close(
        (actual, projection.weight.grad, projection.bias.grad),
        (expected, linear.weight.grad, linear.bias.grad),
        **tolerances,
    )
