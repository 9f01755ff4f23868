import os
from stat import S_IMODE

import pytest

from rual_core.files import get_home


@pytest.fixture(autouse=True)
def permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.parametrize(
    ("is_configured", "exists", "expected_mode"),
    [(False, False, 0o700), (False, True, 0o700), (True, False, 0o700), (True, True, 0o755)],
)
def test_home_is_private_unless_configured_and_existing(
    is_configured, exists, expected_mode, tmp_path, monkeypatch
):
    directory = tmp_path / ("scratch/results" if is_configured else ".rual")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RUAL_HOME", str(directory) if is_configured else "")
    if exists:
        directory.mkdir(parents=True)
    assert get_home() == directory
    assert S_IMODE(directory.stat().st_mode) == expected_mode


def test_get_home_ignores_creation_failure(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RUAL_HOME", str(tmp_path / "file/home"))
    assert get_home() == tmp_path / "file/home"
