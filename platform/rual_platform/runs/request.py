"""What a training command requests. It is validated before any heavy library loads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rual_core.config import NO_ABLATION, Config, make_config
from rual_core.data.manifest import Manifest
from rual_core.errors import UserError
from rual_core.registry import get_model_spec
from rual_core.sections import DEFAULT_MODEL
from rual_platform.config_file import read_config
from rual_platform.log import logger

MIN_GPU_FRACTION = 0.01
DEMO_ENCODER = "google/bert_uncased_L-2_H-128_A-2"
# The profiles' English encoder maps most of these scripts to [UNK] or to single letters.
ENCODERS_BY_SCRIPT: dict[str | None, str] = {
    "chinese": "google-bert/bert-base-chinese",
    "other": "google-bert/bert-base-multilingual-cased",
}


@dataclass(frozen=True)
class Resources:
    """What the user asked for. None leaves the choice to the cluster's capacity."""

    workers: int = 1
    gpus: float | None = None
    parallel: int | None = None
    runs_per_job: int = 1
    """How many runs share one worker, taking turns by epoch."""

    def __post_init__(self) -> None:
        if min(self.workers, self.runs_per_job, 1 if self.parallel is None else self.parallel) < 1:
            raise UserError("workers, parallel and runs_per_job must be at least 1.")
        if self.gpus and not MIN_GPU_FRACTION <= self.gpus <= 1:
            raise UserError(f"--gpus must be 0, or between {MIN_GPU_FRACTION} and 1.")
        if self.workers > 1 and 0 < (self.gpus or 0) < 1:
            raise UserError("The workers of one run cannot share a GPU. Omit --gpus.")


@dataclass(frozen=True)
class Request:
    profile: str
    overrides: Mapping[str, Any]
    resources: Resources
    variant: str = NO_ABLATION
    fixed_keys: frozenset[str] = frozenset()
    """The overrides that the caller set directly. A search leaves them alone."""

    @property
    def model(self) -> str:
        return str(self.overrides.get("model.name", DEFAULT_MODEL))

    def with_model(self, name: str) -> Request:
        return replace(self, overrides={**self.overrides, "model.name": name})

    def make_config(self, manifest: Manifest) -> Config:
        script = manifest.text_script or ("chinese" if manifest.is_sims else None)  # format 1
        encoder = DEMO_ENCODER if manifest.name == "demo" else ENCODERS_BY_SCRIPT.get(script)
        defaults = {"text.encoder": encoder} if encoder else {}
        return make_config(self.profile, {**defaults, **self.overrides}, self.variant)

    def warn_unread_keys(self, *other_models: str) -> None:
        models = self.model, *other_models
        specs = [get_model_spec(name) for name in models]
        if keys := sorted(k for k in self.fixed_keys if not any(s.reads_key(k) for s in specs)):
            subject = f"{' and '.join(models)} {'do' if other_models else 'does'}"
            logger.warning(f"{subject} not read {', '.join(keys)}, so that changes nothing.")


def merge_overrides(overrides: Mapping[str, Any] | None, *pairs: tuple[str, Any]) -> dict[str, Any]:
    """Add the `pairs` whose value is not None. A key may not get two different values."""
    merged = dict(overrides or {})
    for key, value in pairs:
        if value is not None and str(merged.setdefault(key, value)) != str(value):
            raise UserError(f"{key} is given twice, as {merged[key]} and {value}.")
    return merged


def make_request(
    profile: str | None,
    config_file: object | None,
    overrides: Mapping[str, Any],
    resources: Resources,
    variant: str = NO_ABLATION,
    default_profile: str = "paper",
) -> Request:
    """`profile` and `overrides` take precedence over the config file."""
    file_profile, file_values = read_config(str(config_file)) if config_file else (None, {})
    profile, values = profile or file_profile or default_profile, {**file_values, **overrides}
    make_config(profile, values, variant)
    return Request(profile, values, resources, variant, frozenset(overrides))
