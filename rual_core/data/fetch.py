"""Benchmark download, verified against the publisher's SHA-256."""

import os
import shutil
import time
from http import HTTPStatus
from pathlib import Path

import requests

from rual_core.data.catalog import check_name_available
from rual_core.data.importers import import_dataset
from rual_core.data.importers.mmsa import PUBLISHED_SHA256
from rual_core.data.manifest import DOWNLOAD_SIZES
from rual_core.data.store import Dataset
from rual_core.errors import UserError, make_unknown_name_error
from rual_core.files import get_home
from rual_core.hashing import compute_sha256, hash_values
from rual_core.progress import ProgressCallback, do_nothing
from rual_core.storage import lock_for_writing

# The publisher hosts the files on Google Drive, which is unreliable for automated downloads.
MIRROR_URL = (
    "https://huggingface.co/datasets/tamb2203579/CMU-{}/resolve/main/Processed/aligned_50.pkl"
)
MAX_ATTEMPTS = 5
"""The limit on consecutive attempts that download no new bytes."""


def get_download_url(benchmark: str, url: str | None = None) -> str:
    if benchmark not in DOWNLOAD_SIZES:
        raise make_unknown_name_error("benchmark", benchmark, DOWNLOAD_SIZES)
    url_override = url or os.environ.get(f"RUAL_{benchmark.upper()}_URL")
    return url_override or MIRROR_URL.format(benchmark.upper())


def redact_url(url: str) -> str:
    """Return `url` without the credentials and query string, which may contain secrets."""
    scheme, _, rest = url.partition("?")[0].partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def fetch_dataset(
    benchmark: str,
    name: str | None = None,
    url: str | None = None,
    checksum: str | None = None,
    replace: bool = False,
    on_progress: ProgressCallback = do_nothing,
) -> Dataset:
    """Download, verify and import `benchmark`. An interrupted download resumes on the next call."""
    url, name = get_download_url(benchmark, url), name or benchmark
    checksum_override = checksum or os.environ.get(f"RUAL_{benchmark.upper()}_SHA256")
    accepted_checksums = (
        [checksum_override.lower()]
        if checksum_override
        else [PUBLISHED_SHA256[benchmark], PUBLISHED_SHA256[f"{benchmark} unaligned"]]
    )
    path = get_home() / "downloads" / f"{benchmark}-{hash_values(redact_url(url))}.pkl"
    with lock_for_writing(path):
        check_name_available(name, replace)
        path.parent.mkdir(parents=True, exist_ok=True)
        _download_with_retries(url, path, on_progress)
        if (actual_checksum := compute_sha256(path)) not in accepted_checksums:
            size = path.stat().st_size
            path.unlink()
            raise UserError(
                f"{redact_url(url)} returned {size:,} bytes with SHA-256 {actual_checksum}, "
                f"and {accepted_checksums[0]} was expected. "
                "The file was deleted without being parsed. Retry, or pass another --url."
            )
        dataset = import_dataset(path, name, replace=replace)
        path.unlink()
    return dataset


def _download_with_retries(url: str, path: Path, on_progress: ProgressCallback) -> None:
    path.touch()
    failure_count, max_size = 0, 0
    while True:
        try:
            return _resume_download(url, path, on_progress)
        except requests.RequestException as error:
            size = path.stat().st_size
            failure_count, max_size = (
                1 if size > max_size else failure_count + 1,
                max(size, max_size),
            )
            if failure_count == MAX_ATTEMPTS or not size:
                response = error.response  # str(error) would expose the unredacted URL
                cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
                raise UserError(
                    f"Cannot download {redact_url(url)}: {cause}. The same command "
                    "resumes. Or pass another --url, or run `rual data import` on a local copy."
                ) from None
            time.sleep(failure_count - 1)


def _resume_download(url: str, path: Path, on_progress: ProgressCallback) -> None:
    downloaded_bytes = path.stat().st_size
    headers = {"Accept-Encoding": "identity"} | (
        {"Range": f"bytes={downloaded_bytes}-"} if downloaded_bytes else {}
    )
    with requests.get(url, headers=headers, stream=True, timeout=30) as response:
        if downloaded_bytes and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # the file is already complete
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            downloaded_bytes = 0
        remaining_bytes = int(response.headers.get("Content-Length", 0))
        if remaining_bytes > shutil.disk_usage(path).free:
            raise UserError(
                f"The download needs {remaining_bytes / 1e9:.1f} GB more, "
                f"which exceeds the free space in {get_home()}."
            )
        total_bytes = downloaded_bytes + remaining_bytes
        with path.open("ab" if downloaded_bytes else "wb") as file:
            for chunk in response.iter_content(1 << 16):
                downloaded_bytes += file.write(chunk)
                on_progress("downloading", downloaded_bytes, max(downloaded_bytes, total_bytes))
