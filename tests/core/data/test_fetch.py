import hashlib
import pickle

import pytest
from builders import make_mmsa_splits
from mirror import serve_download

from rual_core.data import fetch
from rual_core.data.catalog import list_imported_datasets
from rual_core.data.importers.mmsa import PUBLISHED_SHA256
from rual_core.errors import UserError

CONTENT = pickle.dumps(make_mmsa_splits((400, 10, 10)))
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(empty_home, monkeypatch):
    monkeypatch.setattr(fetch, "MAX_ATTEMPTS", 2)
    with serve_download(CONTENT) as server:
        yield server


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_fetch_resumes_verifies_and_imports(supports_ranges, server, empty_home, monkeypatch):
    monkeypatch.setitem(PUBLISHED_SHA256, "mosi", CHECKSUM)
    server.truncate_offset, server.supports_ranges, progress_updates = 1 << 17, supports_ranges, []
    with pytest.raises(UserError, match="same command resumes"):
        fetch.fetch_dataset("mosi", url=server.url)
    assert not list_imported_datasets()
    server.truncate_offset = None
    dataset = fetch.fetch_dataset(
        "mosi", url=server.url, on_progress=lambda *update: progress_updates.append(update[1:])
    )
    assert server.range_starts[-1] == 1 << 17 and progress_updates[-1] == (
        len(CONTENT),
        len(CONTENT),
    )
    assert dataset.manifest.source.origin == "published"
    assert not list((empty_home / "downloads").iterdir())


def test_fetch_deletes_mismatched_file_unless_checksum_is_passed(server, empty_home):
    with pytest.raises(
        UserError, match=f"{CHECKSUM}, and {PUBLISHED_SHA256['mosei']} was expected"
    ):
        fetch.fetch_dataset("mosei", url=server.url)
    assert not list_imported_datasets() and not list((empty_home / "downloads").iterdir())
    assert fetch.fetch_dataset("mosei", url=server.url, checksum=CHECKSUM).manifest.is_stand_in
    with pytest.raises(UserError, match="exists"):
        fetch.fetch_dataset("mosei", url=server.url, checksum=CHECKSUM)
    assert len(server.range_starts) == 2


def test_fetch_error_redacts_url_credentials(server):
    url = server.url.replace("//", "//me:secret@").replace("file", "gone?token=secret")
    with pytest.raises(UserError, match="/gone: HTTP 404") as exc_info:
        fetch.fetch_dataset("mosi", url=url)
    assert "secret" not in str(exc_info.value)
