"""The results that the Python API returns. Their fields are those of the CLI's `--json`."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

Params = dict[str, Any]
"""Config values by dotted key."""
DataStatus = Literal["current", "replaced", "unknown"]


class RunResult(BaseModel):
    run_id: str
    name: str
    metrics: dict[str, float]
    config: Params
    tags: dict[str, str]


class TrialResult(BaseModel):
    number: int
    run_id: str | None
    state: str
    """complete, pruned or failed"""
    params: Params
    metrics: dict[str, float]


class CandidateResult(BaseModel):
    trial: int | None
    """None for the starting values."""
    params: Params
    seeds: list[int]
    run_id: str | None
    run_ids: list[str]
    """Empty if any seed failed."""
    metrics: dict[str, float]
    """Means over the seeds."""


class Gain(BaseModel):
    """The winner's score over that of the starting values. Positive is better."""

    mean: float
    low: float | None
    high: float | None
    exceeds_seed_noise: bool
    reason: str | None
    """Why there is no interval."""


class WinnerResult(CandidateResult):
    gain: dict[str, Gain]
    config: str
    """The location of `best.yaml`."""
    command: str
    """The command that retrains it."""


class SweepResult(BaseModel):
    run_id: str
    data: str
    provenance: str
    objectives: list[str]
    trials: list[TrialResult]
    best: WinnerResult
    finalists: list[CandidateResult]
    start: str
    """What the starting values are called."""
    scored_on_test: int
    pareto_front: list[int] = []
    importance: dict[str, dict[str, float]]
    optuna: str
    """The URL of the Optuna storage."""

    def format_verdict(self) -> list[str]:
        """Name the winner, and say whether its gain supports a claim."""
        if self.best.trial is None:
            return [
                f"Winner on validation: {self.start}.",
                "No trial beat them on fresh seeds, so there is no gain beyond seed noise.",
            ]
        gains = (format_gain(key, gain) for key, gain in self.best.gain.items())
        return [f"Winner on validation: trial {self.best.trial}.", *gains]


def format_gain(key: str, gain: Gain) -> str:
    subject = f"Its gain in {key}, {gain.mean:+.4f}"
    if gain.low is None:
        return f"{subject}, has no interval and supports no claim. {gain.reason}"
    conclusion = "exceeds" if gain.exceeds_seed_noise else "is no gain beyond"
    interval = f"95% interval {gain.low:+.4f} to {gain.high:+.4f}"
    return f"{subject} ({interval}), {conclusion} seed noise and sample noise."


class GroupResult(BaseModel):
    """The seeds of one setting."""

    name: str
    profile: str
    run_ids: list[str]
    mean: float
    differs: dict[str, str]
    """Its settings that differ from the reference's."""


class GroupDifference(GroupResult):
    value: float
    """Its mean minus the reference's."""
    low: float | None
    high: float | None
    distinguishable: bool
    reason: str | None
    """Why no difference can be claimed."""


class ComparisonResult(BaseModel):
    data: str
    data_fingerprint: str
    data_status: DataStatus
    provenance: str
    on: str
    metric: str
    level: float
    resampled: str
    """What the interval treats as independent: samples or videos."""
    reference: GroupResult
    comparisons: list[GroupDifference]


class StudyResult(BaseModel):
    study_id: str | None
    """None if only the plan was requested."""
    report: Path | None
    failures: dict[str, str]
    """The error of each failed run, by name."""
