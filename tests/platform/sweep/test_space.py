import shutil
import subprocess
import sys
import zipfile

import optuna
import pytest
from commands import ROOT
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import TrialState

from rual_core.config import make_config
from rual_core.errors import UserError
from rual_core.models.baselines.concat import Concat
from rual_core.registry import register_model
from rual_platform.config_file import format_config, read_config
from rual_platform.runs.request import Request, Resources, make_request
from rual_platform.sweep.sampling import propose_params, suggest_params
from rual_platform.sweep.space import load_space, restrict_space


@pytest.fixture
def parse_space(tmp_path):
    def parse_space(text):
        (tmp_path / "space.yaml").write_text(text)
        return load_space(str(tmp_path / "space.yaml"))

    return parse_space


@pytest.mark.parametrize("name", ["paper", "wide", "robust", "common", "plus"])
@pytest.mark.parametrize("profile", ["paper", "quick"])
def test_builtin_space_contains_paper_values(name, profile):
    values = make_config(profile).to_flat_dict()
    assert load_space(name).contains_params(values)


def test_any_config_key_is_searchable(parse_space):
    for key, value in make_config().to_flat_dict().items():
        space = parse_space(f"parameters: {{{key}: {{choices: [{value}]}}}}")
        assert space.describe_parameters() == {key: {"choices": [value]}}


def test_range_is_cast_to_key_type(parse_space):
    space = parse_space(
        "parameters:\n  train:\n    lr: {low: 1e-5, high: 1}\n    epochs: {low: 1.0, high: 3}"
    )
    expected = {"train.lr": FloatDistribution(1e-5, 1.0), "train.epochs": IntDistribution(1, 3)}
    assert space.parameters == expected


def test_mapping_and_file_give_same_space(parse_space):
    expected = parse_space("parameters: {loss.tau: {low: 0, high: 1}}").parameters
    parameters = {"loss.tau": {"low": 0, "high": 1}}
    for mapping in parameters, {"parameters": parameters}:
        assert load_space(mapping).parameters == expected


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("loss.tao: {low: 0, high: 1}", "Did you mean 'loss.tau'"),
        ("loss.tau: {low: 0, high: 2}", "less than or equal to 1"),
        ("loss.tau: {low: 0.5, high: 0.5}", "below high"),
        ("loss.tau: {low: 0, high: 1, log: true}", "above 0"),
        ("loss.tau: {low: 0, high: 1, step: 1}", "Unknown field"),
        ("loss.tau: [0.1, 0.9]", "choices"),
        ("loss.tau: {choices: []}", "choices"),
        ("loss.tau: {choices: [.nan]}", "loss.tau"),
        ("loss.tau: {choices: [true]}", "one value"),
        ("loss.tau: {choices: [yes]}", "valid number"),
        ("loss.tau: {low: 0.1, high: 1, log: often}", "true or false"),
        ("loss.tau: {choices: [0]}, loss.tau: {choices: [1]}", "twice"),
        ("loss.tau: {choices: [0]}, loss: {tau: {choices: [1]}}", "twice"),
        ("model.pooling: {low: attention, high: mean}", "needs choices"),
        ("train.epochs: {low: 1, high: 2.5}", "integer"),
        ("seed: !!python/name:os.system ", "not valid YAML"),
        ("", "at least one"),
    ],
)
def test_invalid_space_raises_user_error(parameters, message, parse_space):
    with pytest.raises(UserError, match=f"space.yaml: .*{message}"):
        parse_space(f"parameters: {{{parameters}}}")


@given(st.floats(1e-12, 1e12), st.text(min_size=1), st.booleans())
def test_config_round_trips_through_yaml(tmp_path_factory, learning_rate, encoder, finetune):
    values = {"train.lr": learning_rate, "text.encoder": encoder, "text.finetune": finetune}
    file = tmp_path_factory.mktemp("config") / "best.yaml"
    file.write_text(format_config("quick", values))
    assert read_config(str(file)) == ("quick", values)


def test_wheel_contains_all_modules_and_builtin_spaces(tmp_path):
    source_directory, site_directory = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source_directory, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build")
    )
    pip_command = (
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--wheel-dir",
        tmp_path,
        source_directory,
    )
    subprocess.run(pip_command, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site_directory)
    for package in source_directory / "rual_core", source_directory / "platform/rual_platform":
        files = (file for file in package.rglob("*.*") if file.suffix != ".pyc")
        assert all((site_directory / file.relative_to(package.parent)).exists() for file in files)
    script = (
        "from rual_platform.sweep.space import *; "
        "print(SHIPPED_DIRECTORY, *load_space('paper').parameters)"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=site_directory, text=True)
    assert stdout.startswith(str(site_directory)) and "model.alpha_res" in stdout


def test_sampler_avoids_failed_values(parse_space):
    space, study = parse_space("parameters: {loss.tau: {low: 0, high: 1}}"), optuna.create_study()
    for _ in range(40):
        study.enqueue_trial(propose_params(study, space, seed=0))
        tau = suggest_params(trial := study.ask(), space)["loss.tau"]
        study.tell(trial, *((None, TrialState.FAIL) if tau > 0.5 else (abs(tau - 0.25), None)))
    failed = [trial.state == TrialState.FAIL for trial in study.trials]
    assert any(failed[:10]) and sum(failed[10:]) <= 6


def test_model_without_spec_can_search_any_key(monkeypatch):
    class CustomModel(Concat): ...

    monkeypatch.setattr("rual_core.registry._registered", {})
    request = Request("quick", {"model.name": register_model(CustomModel)}, Resources())
    assert restrict_space(load_space("paper"), request) == load_space("paper")


def test_sweep_searches_only_keys_used_by_model():
    request = Request("quick", {"model.name": "misa"}, Resources())
    expected = ["model.dropout", "train.batch_size", "train.lr", "train.warmup"]
    assert list(restrict_space(load_space("wide"), request).parameters) == expected


def test_unused_config_key_is_reported(capsys):
    overrides = {"model.name": "tmc", "loss.tau": 0.5, "train.lr": 0.1}
    make_request("quick", None, overrides, Resources()).warn_unread_keys()
    assert "tmc does not read loss.tau, so" in capsys.readouterr().err
