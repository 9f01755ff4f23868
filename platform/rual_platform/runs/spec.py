"""A run, keyed by the config values that it reads, its data, device, workers and versions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cached_property

from rual_core.config import Config, get_variant
from rual_core.data.manifest import Manifest
from rual_core.data.resolve import restrict_manifest
from rual_core.hashing import hash_values
from rual_core.models.identity import get_identity_values, get_numerics_version, reset_unused_keys
from rual_core.registry import load_model_class
from rual_core.storage import StoragePath, get_storage
from rual_core.training.history import WEIGHTS_FILE

Transcripts = Mapping[str, Mapping[int, str]]
"""Alternative test texts, by name and row."""


class EvaluationSuite(Flag):
    """What a run is evaluated on, beside clean validation data. Suites can be added later."""

    VALID = 0
    CORRUPTED = auto()
    """Corrupted validation data."""
    TEST = auto()
    ROBUSTNESS = auto()
    """The paper's protocols, on test data."""
    PROTOCOLS = auto()
    """The field's other protocols."""
    UNCERTAINTY = auto()
    """It is computed with TEST, but a run of an earlier release may lack it."""
    SIGNAL = auto()
    """Corrupted clips. Only a run that reads clips can have it."""
    FORCE = auto()
    """No run has this suite, so the run is executed: to score transcripts or restore weights."""
    REPORT = TEST | ROBUSTNESS
    ALL_PROTOCOLS = REPORT | PROTOCOLS


@dataclass(frozen=True)
class RunSpec:
    config: Config
    data: Manifest
    profile: str
    workers: int
    """Each worker draws its own dropout masks, so their number changes the result."""
    device: str
    numerics_version: str
    suites: EvaluationSuite = EvaluationSuite.TEST
    explicit_key: str | None = None
    """For a trial, and for a stored run, whose key an earlier release may have computed."""
    tags: Mapping[str, str] = field(default_factory=dict)
    transcripts: Transcripts = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        if self.explicit_key:
            return self.explicit_key
        values = get_identity_values(self.config, self.data)
        return hash_values(
            values, self.data.content_key, self.workers, self.device, self.numerics_version
        )

    @property
    def name(self) -> str:
        config, tags = self.config, self.tags
        if "trial" in tags:
            return f"{self.data.name} {config.model.name} trial{tags['trial']}"
        label = f"final-{tags['finalist']}" if "finalist" in tags else get_variant(config)
        return f"{self.data.name} {config.model.name} {label} seed{config.seed}"

    @property
    def directory(self) -> StoragePath:
        return get_run_directory(self.key)

    @property
    def has_weights(self) -> bool:
        return (self.directory / WEIGHTS_FILE).exists()


def get_run_directory(key: str) -> StoragePath:
    return get_storage() / "runs" / key


def make_run_spec(
    config: Config, manifest: Manifest, profile: str, workers: int, device: str
) -> RunSpec:
    """`config` must be resolved. Raises UnsupportedDataError if its model cannot use the data."""
    manifest = restrict_manifest(manifest, config)
    config = reset_unused_keys(config, manifest)
    load_model_class(config.model.name).check_supported(config, manifest)
    version = get_numerics_version(config.model.name)
    return RunSpec(config, manifest, profile, workers, device, version)
