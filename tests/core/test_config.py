import pytest

from rual_core.config import Config, get_variant, make_config
from rual_core.errors import UserError
from rual_core.registry.builtin import RUAL


def test_defaults_match_paper():
    config = make_config("paper")
    assert (config.loss.lambda_sup, config.loss.lambda_sd, config.loss.tau) == (10, 0.2, 0.4)
    assert (config.model.alpha_res, config.model.width, config.text.max_tokens) == (1, 72, "auto")
    assert config.text.finetune and not make_config("quick").text.finetune


def test_config_round_trips_through_strings():
    config = make_config("quick", {"loss.tau": 1 / 3, "text.revision": "0123", "seed": 7})
    assert (
        Config().override({key: str(value) for key, value in config.to_flat_dict().items()})
        == config
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"loss.lamda_sd": 1}, "Did you mean 'loss.lambda_sd'"),
        ({"loss.tau": "2"}, "loss.tau = '2'"),
        ({"train.lr": "nan"}, "finite"),
        ({"train.epochs": "1.5"}, "integer"),
        ({"model.width": 70}, "multiple of pooling_heads"),
    ],
)
def test_invalid_override_error_names_cause(overrides, message):
    with pytest.raises(UserError, match=message):
        make_config("paper", overrides)


@pytest.mark.parametrize("variant", ["full", *RUAL.ablations])
def test_variant_takes_precedence_and_is_detected(variant):
    assert get_variant(make_config("quick", {"loss.lambda_sd": 5}, variant)) == variant
