"""Fixtures that test the platform through the `rual` command, on real Ray and MLflow."""

import pytest
from commands import CommandRunner


@pytest.fixture(scope="session")
def new_user(tmp_path_factory, text_encoder, image_encoder):
    """Return a factory of runners with an empty HOME, a new RUAL_HOME and a clean environment."""
    settings = [f"text.encoder={text_encoder}", f"image.encoder={image_encoder}", "train.epochs=2"]
    return lambda: CommandRunner(tmp_path_factory.mktemp("user"), settings)


@pytest.fixture(scope="module")
def rual(new_user):
    return new_user()
