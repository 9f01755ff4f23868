"""Generate a study's report from MLflow data only, without training or evaluation."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from rual_core.errors import UserError
from rual_core.files import get_home
from rual_platform.report.outline import build_document
from rual_platform.report.render import render_document
from rual_platform.report.results import load_study_results
from rual_platform.tracking.tracker import Tracker


def write_report(study_id: str | None, output_directory: Path | None) -> Path:
    """Write the report, log its HTML page as a study artifact, and return the page's path."""
    with Tracker() as tracker, FileLock(get_home() / "reports.lock"):
        results = load_study_results(tracker, study_id)
        output_directory = output_directory or get_home() / "reports" / results.study.key
        with TemporaryDirectory() as temp_directory:
            render_document(build_document(results), Path(temp_directory))
            _copy_report(Path(temp_directory), output_directory)
        html_path = output_directory.resolve() / "index.html"
        tracker.client.log_artifact(results.study_id, str(html_path))
    return html_path


def _copy_report(source_directory: Path, output_directory: Path) -> None:
    """Copy the report. Overwrite a previous report, but never a user's file such as `fig3.pdf`."""
    source_by_destination = {
        output_directory / source.relative_to(source_directory): source
        for source in sorted(source_directory.rglob("*.*"))
    }
    existing_paths = [path for path in source_by_destination if path.exists()]
    if existing_paths and not (output_directory / "tables/summary.csv").exists():
        raise UserError(
            f"{existing_paths[0]} exists and is not part of a report. "
            "The runs are saved: use `rual report --out DIR` to write to another directory."
        )
    for destination, source in source_by_destination.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)
