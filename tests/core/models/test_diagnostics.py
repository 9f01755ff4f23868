import pytest

from rual_core.config import make_config
from rual_core.data.catalog import load_manifest
from rual_core.models.rual.diagnostics import find_inactive_modules

ACTIVE_SIGNALS = {
    "u_text": 0.4,
    "u_audio": 0.4,
    "u_vision": 0.4,
    "gamma": 0.3,
    "u_spread": 0.05,
    "usd_pass_rate": 0.5,
    "usd_gap": 0.1,
}


def get_findings(signals, variant="full", overrides=None):
    metrics = {f"train/{name}": value for name, value in (ACTIVE_SIGNALS | signals).items()}
    return find_inactive_modules(
        make_config("quick", overrides, variant), load_manifest("demo"), metrics
    )


@pytest.mark.parametrize(
    ("signals", "expected_prefix"),
    [
        ({"u_audio": 0.99}, "GMHA was inactive on audio"),
        ({"gamma": 0.001}, "UACCL was inactive"),
        ({"u_spread": 0.0}, "UWL was inactive"),
        ({"usd_pass_rate": 0.01}, "U-SD was inactive"),
        ({"usd_pass_rate": 0.99}, "U-SD's threshold was inactive"),
    ],
)
def test_diagnostics_report_inactive_module(signals, expected_prefix):
    (finding,) = get_findings(signals)
    assert finding.startswith(expected_prefix)


def test_diagnostics_ignore_active_and_disabled_modules():
    assert not get_findings({})
    assert not get_findings({"usd_pass_rate": 0.0}, "no-usd")
    assert get_findings({}, overrides={"model.alpha_res": 0}) == [
        "UACCL was inactive: α_res·γ stayed near 0."
    ]
