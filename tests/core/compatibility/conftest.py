import tarfile
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).parents[2] / "released/0.4.0.tar.xz"


@pytest.fixture(scope="package")
def release_directory(tmp_path_factory):
    """What 0.4.0 stored for every model, on generated data, with the example plugin installed."""
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory / "plugin")
        yield directory
