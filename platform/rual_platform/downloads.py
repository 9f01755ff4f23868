"""Fetching benchmarks, with the source and the progress logged."""

from collections.abc import Sequence
from typing import Any

from rual_core.data.catalog import list_imported_datasets, load_readable_manifests
from rual_core.data.fetch import fetch_dataset, get_download_url, redact_url
from rual_core.data.manifest import DOWNLOAD_SIZES
from rual_core.data.store import Dataset
from rual_core.errors import UserError
from rual_core.progress import do_nothing
from rual_platform.log import Progress, ThrottledLogger, end_progress, logger


def fetch_benchmark(benchmark: str, url: str | None = None, **options: Any) -> Dataset:
    logger.info(f"Fetching {benchmark} from {redact_url(get_download_url(benchmark, url))}")
    progress_logger = ThrottledLogger()

    def report_progress(_: str, completed_bytes: int, total_bytes: int) -> None:
        progress = Progress(benchmark, f"{benchmark}, MB", completed_bytes >> 20, total_bytes >> 20)
        progress_logger.log(f"{progress.completed:,} of {progress.total:,} MB", progress)

    try:
        return fetch_dataset(benchmark, url=url, on_progress=report_progress, **options)
    finally:
        end_progress(benchmark)


def fetch_missing_benchmarks(names: Sequence[str], plan_only: bool) -> None:
    """Fetch those among `names`, or all if it is empty. A failed download is only logged."""
    imported = list_imported_datasets()
    sources = [] if names else [m.source for m in load_readable_manifests(imported, do_nothing)]
    present = {*imported, *(source.benchmark for source in sources if source.origin == "published")}
    missing = (DOWNLOAD_SIZES.keys() & (names or DOWNLOAD_SIZES)) - present
    for benchmark in sorted(missing, key=DOWNLOAD_SIZES.__getitem__):
        if plan_only:
            size = DOWNLOAD_SIZES[benchmark] / 1e9
            logger.info(f"Not in this plan: {benchmark}, a download of {size:.1f} GB.")
            continue
        try:
            fetch_benchmark(benchmark)
        except UserError as error:
            logger.warning(f"{error}\nThe report will show {benchmark} as absent.")
