import os
from pathlib import Path

import pytest
import torch
from builders import save_image_encoder, save_text_encoder, save_whisper
from hypothesis import settings

from rual_core.config import make_config

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def rual_home(tmp_path_factory):
    """Isolate the tests from the user's results, cluster and tracking server."""
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUAL_HOME", str(directory := tmp_path_factory.mktemp("rual-home")))
        for name in "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "RUAL_STORAGE":
            patch.delenv(name, raising=False)
        yield directory


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("RUAL_HOME", str(tmp_path / "rual-home"))
    return tmp_path / "rual-home"


@pytest.fixture(scope="session")
def real_data():
    if not (directory := os.environ.get("RUAL_TEST_DATA")):
        pytest.skip("RUAL_TEST_DATA is not set to the real data directory; see docs/development.md")
    return Path(directory)


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    return save_text_encoder(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def image_encoder(tmp_path_factory):
    return save_image_encoder(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="session")
def media_overrides(tmp_path_factory, image_encoder):
    """Return the config overrides that select small audio and vision encoders."""
    pytest.importorskip("av")
    whisper = save_whisper(tmp_path_factory.mktemp("whisper"))
    return {"audio.encoder": whisper, "vision.encoder": image_encoder, "vision.size": 24}


@pytest.fixture(scope="session")
def small_config(text_encoder, image_encoder):
    """Return a config factory that uses small, randomly initialized encoders in fp32."""

    def make_small_config(overrides=None, profile="quick", variant="full"):
        base = {
            "text.encoder": text_encoder,
            "image.encoder": image_encoder,
            "train.precision": "fp32",
            "train.epochs": 2,
        }
        return make_config(profile, base | (overrides or {}), variant)

    return make_small_config
