"""What a model declares about itself."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

from pydantic import ValidationError

from rual_core.errors import UserError, make_unknown_name_error
from rual_core.sections import AudioConfig, Section, VisionConfig

COMMON_KEYS = frozenset(
    {
        *("seed", "model.name", "train.epochs", "train.batch_size", "train.lr", "train.warmup"),
        *("train.patience", "train.precision", "text.encoder", "text.revision", "text.finetune"),
        *("text.dropout", "text.lr", "text.layer_decay", "text.max_tokens", "data.modalities"),
    }
)
AUXILIARY_KEYS = frozenset(
    {
        *("image.encoder", "image.revision", "image.grid", "image.finetune", "image.lr"),
        *(f"audio.{name}" for name in AudioConfig.model_fields),
        *(f"vision.{name}" for name in VisionConfig.model_fields),
    }
)
"""With COMMON_KEYS, what the training loop and the encoders read on a model's behalf."""


@dataclass(frozen=True)
class Card:
    """A model's row of Table 4, and the data that it supports."""

    title: str
    fusion: str
    uncertainty: str = "no"
    missing_modalities: str = "no"
    robustness: str = ""
    """How its own paper tests robustness, where we have checked."""
    labels: Literal["any", "classes", "scores"] = "any"
    needs_others: bool = True
    """Whether it needs a second modality."""
    needs_text: bool = False


def get_section_name(model_name: str) -> str:
    """Return the prefix of a model's own config keys: `self_mm` for `self-mm`."""
    return re.sub(r"\W", "_", model_name)


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    version: int | None = None
    """Increment it when the numerics change. With None, the hash of the source stands for it."""
    config_keys: Collection[str] | None = None
    """The shared keys that it reads, beside COMMON_KEYS and AUXILIARY_KEYS. None means all."""
    config_class: type[Section] = Section
    """Its own hyperparameters, which become the keys `SECTION.FIELD`."""
    ablations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The overrides that define each ablation."""
    reads_auxiliary_modalities: bool = True
    diagnostics: str | None = None
    """`module:function`, called with a run's config, manifest and metrics. Returns findings."""
    # Registration fills in the rest.
    name: str = ""
    card: Card = Card("", "")
    class_path: str = ""
    """`module:Class`"""
    source_hash: str = ""
    """Of a user's model. Empty for a built-in one."""

    @property
    def section(self) -> str:
        return get_section_name(self.name)

    @property
    def hyperparameter_keys(self) -> list[str]:
        return [f"{self.section}.{name}" for name in self.config_class.model_fields]

    def reads_key(self, key: str) -> bool:
        """Whether `key` can change this model's results."""
        if key in AUXILIARY_KEYS:
            return self.reads_auxiliary_modalities
        if key in COMMON_KEYS or key in self.hyperparameter_keys:
            return True
        if self.config_keys is None:
            return key.partition(".")[0] in ("model", "loss", "plus", "image", "train")
        return key in self.config_keys

    def parse_hyperparameters(self, values: Mapping[str, Any]) -> Section:
        """Build `config_class` from the dotted keys among `values` that belong to this model."""
        fields = zip(self.config_class.model_fields, self.hyperparameter_keys, strict=True)
        try:
            return self.config_class(**{name: values[key] for name, key in fields if key in values})
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join([self.section, *map(str, problem["loc"])])
            raise UserError(f"Invalid config {key}: {problem['msg']}.") from None

    def diagnose(self, config: Any, manifest: Any, metrics: Mapping[str, float]) -> list[str]:
        """Return a sentence for each of the model's modules that had no effect in a run."""
        return resolve_name(self.diagnostics)(config, manifest, metrics) if self.diagnostics else []

    def get_ablation(self, name: str) -> Mapping[str, Any]:
        if not self.ablations:
            raise UserError(f"{name} is not an ablation of {self.name}, which declares none.")
        if name not in self.ablations:
            raise make_unknown_name_error(f"variant of {self.name}", name, self.ablations)
        return self.ablations[name]
