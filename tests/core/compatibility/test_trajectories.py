"""trajectories.json holds each model's training losses under each numerics version."""

import json
from pathlib import Path

import pytest
from builders import CPU

from rual_core.config import make_config
from rual_core.data.inputs import Inputs
from rual_core.data.store import Dataset
from rual_core.models.identity import get_numerics_version
from rual_core.registry import BUILTIN_MODELS
from rual_core.training.loop import fit

TRAJECTORIES = json.loads(Path(__file__).with_name("trajectories.json").read_text())
OVERRIDES = {
    "train.precision": "fp32",
    "train.epochs": 3,
    "train.batch_size": 16,
    "model.encoder_layers": 1,
}


def compute_losses(directory, case):
    stored = TRAJECTORIES[case]
    encoders = {"text.encoder": str(directory / "bert"), "image.encoder": str(directory / "resnet")}
    config = make_config(stored["profile"], OVERRIDES | encoders | {"model.name": stored["model"]})
    _, history = fit(Inputs(Dataset(directory / f"data/{stored['data']}.arrow"), config, CPU))
    return [epoch["loss"] for epoch in history.epochs]


def test_every_model_has_a_trajectory():
    assert BUILTIN_MODELS.keys() <= {stored["model"] for stored in TRAJECTORIES.values()}


@pytest.mark.parametrize("case", TRAJECTORIES)
def test_losses_change_only_with_the_numerics_version(case, release_directory):
    stored, losses = TRAJECTORIES[case], compute_losses(release_directory, case)
    version = get_numerics_version(stored["model"]).partition("+")[0]
    assert version in stored["losses"], f"Add to trajectories.json: {version!r}: {losses}"
    assert losses == pytest.approx(stored["losses"][version], rel=2e-4), (
        "The numerics changed. Increment the model's version, or one in rual_core/versions.py."
    )
