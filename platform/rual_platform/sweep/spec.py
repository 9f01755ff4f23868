"""What a sweep searches and how it ranks. These inputs key it, so the same command resumes it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from rual_core.config import DEFAULTS, Config
from rual_core.data.resolve import RESOLVED_KEYS, resolve_config
from rual_core.errors import UserError
from rual_core.hashing import hash_values
from rual_core.models.identity import get_numerics_version
from rual_core.registry import find_model_by_section
from rual_platform.results import Params
from rual_platform.runs.spec import EvaluationSuite, RunSpec, make_run_spec
from rual_platform.sweep.space import OBJECTIVES, SearchSpace

STRUCTURAL_KEYS = {"model.name", "text.finetune", "image.finetune", "data.modalities"}
"""Searching one of these changes which other keys a trial reads."""


@dataclass(frozen=True)
class SweepBudget:
    trials: int
    top: int
    seeds: int

    def __post_init__(self) -> None:
        if not (1 <= self.trials <= 10_000 and 1 <= self.top <= 100 and 1 <= self.seeds <= 100):
            raise UserError("trials must be from 1 to 10,000, and top and seeds from 1 to 100.")


@dataclass(frozen=True)
class SweepSpec:
    space: SearchSpace
    requested: Config
    """With the starting values, before precision and revisions are resolved."""
    base: RunSpec
    precision: str
    prune: bool

    def __post_init__(self) -> None:
        data, objectives = self.base.data, self.space.objectives
        if self.metric not in (metrics := data.metrics):
            raise UserError(
                f"{data.name} has no metric {self.metric}. It has {', '.join(metrics)}."
            )
        if "corrupted" in objectives and not data.auxiliary_modalities:
            raise UserError(f"{data.name} has only text, so `corrupted` cannot be an objective.")
        if self.prune and objectives != ("clean",):
            raise UserError("--prune compares clean scores, so `clean` must be the only objective.")

    @cached_property
    def key(self) -> str:
        parts = [self.base.key, self.space.describe_parameters(), self.objective_keys, self.prune]
        if self.space.parameters.keys() & STRUCTURAL_KEYS:  # the base run's key omits what they add
            values = self.requested.to_flat_dict()
            parts.append(
                {key: value for key, value in values.items() if DEFAULTS.get(key) != value}
            )
            parts.append([*map(get_numerics_version, self.space.list_models(values["model.name"]))])
        return hash_values("sweep", *parts)

    @property
    def metric(self) -> str:
        return self.space.metric or ("acc" if self.base.data.classes else "mae")

    @property
    def objective_keys(self) -> list[str]:
        return [f"{OBJECTIVES[name]}/{self.metric}" for name in self.space.objectives]

    @property
    def sign(self) -> int:
        """-1 if lower is better."""
        return -1 if self.metric == "mae" else 1

    @property
    def start_params(self) -> Params:
        """The profile's values, unless a config file gave others."""
        values = self.requested.to_flat_dict()
        for key in self.space.parameters.keys() - values.keys():  # of another searched model
            section, _, name = key.partition(".")
            spec = find_model_by_section(section)
            values[key] = spec and spec.config_class.model_fields[name].default
        if values["text.max_tokens"] == "auto":
            values["text.max_tokens"] = self.base.config.text.max_tokens
        return {key: values[key] for key in self.space.parameters}

    def compute_score(self, objective_values: list[float]) -> float:
        """Higher is better. Two objectives share a unit, and have equal weight."""
        return self.sign * fmean(objective_values)

    def make_run_spec(self, params: Mapping[str, Any]) -> RunSpec:
        base = self.base
        if params.keys() & {*RESOLVED_KEYS, *STRUCTURAL_KEYS}:
            config = resolve_config(self.requested.override(params), base.data, self.precision)
        else:
            config = base.config.override(params)
        spec = make_run_spec(config, base.data, base.profile, base.workers, base.device)
        is_corrupted = "corrupted" in self.space.objectives
        suites = EvaluationSuite.CORRUPTED if is_corrupted else EvaluationSuite.VALID
        return replace(spec, suites=suites)

    def get_trial_key(self, number: int) -> str:
        return hash_values(self.key, number)

    def get_trial_tags(self, number: int) -> dict[str, str]:
        return {"kind": "trial", "sweep": self.key, "trial": str(number)}
