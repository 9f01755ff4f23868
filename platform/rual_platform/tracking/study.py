"""A study: one parent run in MLflow, which lists the runs that a report aggregates."""

from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Run
from pydantic import BaseModel

from rual_core.data.manifest import Manifest
from rual_core.errors import UserError
from rual_core.hashing import hash_values
from rual_platform.tracking.tracker import Tracker

STUDY_ARTIFACT = "study.json"


class StudyData(BaseModel):
    manifest: Manifest
    keys: dict[str, list[str]]
    """Each variant's run keys, one per seed. A baseline's model name counts as a variant."""
    left_out: list[str] = []
    """For each requested model that is not in `keys`, the reason for its exclusion."""


class Study(BaseModel):
    profile: str
    seeds: int
    datasets: list[StudyData]
    search: str | None = None
    """A description of the hyperparameter search that was run for each model."""

    @property
    def key(self) -> str:
        return hash_values(self.model_dump(exclude_defaults=True))

    @property
    def name(self) -> str:
        names = ", ".join(data.manifest.name for data in self.datasets) or "no data"
        return f"study: {names} ({self.profile})"[:250]


def open_study(tracker: Tracker, study: Study) -> str:
    tags = {"kind": "study", "profile": study.profile}
    study_id: str = tracker.open_run(study.key, study.name, tags).info.run_id
    tracker.client.log_text(study_id, study.model_dump_json(indent=2), STUDY_ARTIFACT)
    tracker.client.set_tag(study_id, "requested", datetime.now(UTC).isoformat())
    tracker.archive_run(study_id)
    return study_id


def load_study(tracker: Tracker, study_id: str | None) -> tuple[Run, Study]:
    """Load the study with `study_id`, or the most recently requested study if it is None."""
    run = (
        tracker.get_run(study_id)
        if study_id
        else tracker.find_run("kind", "study", sort_key="tags.requested")
    )
    if run is None:
        raise UserError("MLflow has no study yet. Run `rual reproduce` first.")
    if run.data.tags["kind"] != "study":
        raise UserError(f"{study_id} is not a study. Pass a study ID, or omit it for the latest.")
    with TemporaryDirectory() as directory:
        path = tracker.client.download_artifacts(run.info.run_id, STUDY_ARTIFACT, directory)
        return run, Study.model_validate_json(Path(path).read_bytes())
