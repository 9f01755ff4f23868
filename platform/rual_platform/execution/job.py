"""A job: the runs that one Tune trial carries, encoded as that trial's config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rual_core.config import Config
from rual_core.registry import get_model_spec
from rual_platform.runs.spec import EvaluationSuite, RunSpec, Transcripts


@dataclass(frozen=True)
class RunTask:
    """What a worker needs to know about one run."""

    key: str
    data_name: str
    data_fingerprint: str
    model_source_hash: str
    suites: EvaluationSuite
    config: Config
    transcripts: Transcripts


def encode_job(specs: Sequence[RunSpec]) -> dict[str, Any]:
    """Return a trial config of plain values, so that Ray's tools can display it."""
    runs = (
        {
            "key": spec.key,
            "name": spec.name,
            "data_name": spec.data.name,
            "data_fingerprint": spec.data.fingerprint,
            "model_source_hash": get_model_spec(spec.config.model.name).source_hash,
            "suites": [suite.name for suite in spec.suites],
            "config": spec.config.to_flat_dict(),
            # Tune would flatten a mapping into one parameter for each row.
            "transcripts": [(name, [*texts.items()]) for name, texts in spec.transcripts.items()],
        }
        for spec in specs
    )
    return {"runs": {str(index): run for index, run in enumerate(runs)}}


def decode_job(trial_config: Mapping[str, Any]) -> list[RunTask]:
    return [
        RunTask(
            run["key"],
            run["data_name"],
            run["data_fingerprint"],
            run["model_source_hash"],
            EvaluationSuite(sum(EvaluationSuite[name].value for name in run["suites"])),
            Config.from_params(run["config"]),
            {name: dict(texts) for name, texts in run["transcripts"]},
        )
        for run in trial_config["runs"].values()
    ]


def list_run_keys(trial_config: Mapping[str, Any]) -> list[str]:
    return [run["key"] for run in trial_config["runs"].values()]
