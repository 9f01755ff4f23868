"""Run identity, and checks that stored weights match the current model source."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rual_core.config import DEFAULTS, Config
from rual_core.data.manifest import Manifest
from rual_core.errors import ModelChangedError
from rual_core.registry import BUILTIN_MODELS, ModelSpec, get_model_spec, load_model_class
from rual_core.registry.spec import AUXILIARY_KEYS
from rual_core.sections import ENCODER_SECTIONS
from rual_core.versions import FEATURE_VERSION, MODEL_SOURCES, TRAINING_VERSION, hash_edits

FINETUNING_KEYS = "text.lr", "text.layer_decay", "text.dropout"
ENCODER_LOCATION_KEYS = tuple(f"{section}.encoder" for section in ENCODER_SECTIONS)
"""A resolved revision identifies an encoder's files, regardless of their location."""


def is_key_used(key: str, config: Config, manifest: Manifest) -> bool:
    """Return whether `key` can change the results of this config on this dataset."""
    if not is_section_used(key, manifest):
        return False
    if key in FINETUNING_KEYS and not config.text.finetune:
        return False
    if key == "image.lr" and not config.image.finetune:
        return False
    return get_model_spec(config.model.name).reads_key(key)


def is_section_used(key: str, manifest: Manifest) -> bool:
    """Return False for a key of an encoder that this dataset does not need."""
    section = key.partition(".")[0]
    return section not in ENCODER_SECTIONS or section in manifest.encoded_modalities


def reset_unused_keys(config: Config, manifest: Manifest) -> Config:
    """Reset the keys that do not identify the run, so that its results cannot depend on them."""
    input_keys = {key for key in AUXILIARY_KEYS - {"image.lr"} if is_section_used(key, manifest)}
    input_keys |= {"text.encoder", "text.finetune"}
    keys = (key for key in DEFAULTS.keys() - input_keys if not is_key_used(key, config, manifest))
    return config.override({key: DEFAULTS[key] for key in keys})


def get_identity_values(config: Config, manifest: Manifest) -> dict[str, Any]:
    """Return the values of a resolved config that identify its run.

    Keys at their defaults are omitted, so that adding a key does not invalidate earlier runs.
    A user model includes all its hyperparameters, since no version covers their defaults.
    """
    spec, values = get_model_spec(config.model.name), config.to_flat_dict()
    hyperparameters = spec.parse_hyperparameters(values)
    identity = {
        key: values[key]
        for key, default in DEFAULTS.items()
        if values[key] != default
        and key not in ENCODER_LOCATION_KEYS
        and is_key_used(key, config, manifest)
    }
    model_values = hyperparameters.model_dump(exclude_defaults=not spec.source_hash)
    return identity | {f"{spec.section}.{name}": value for name, value in model_values.items()}


def get_numerics_version(model_name: str) -> str:
    """Return `FEATURE.TRAINING.MODEL` versions, and the hash of any edits to `rual_core`."""
    spec = get_model_spec(model_name)
    model_version = spec.source_hash if spec.version is None else spec.version
    edits_hash = hash_edits(excluded=_list_unrelated_modules(spec))
    return f"{FEATURE_VERSION}.{TRAINING_VERSION}.{model_version}" + (
        edits_hash and f"+{edits_hash}"
    )


def _list_unrelated_modules(spec: ModelSpec) -> frozenset[str]:
    """Return the other built-in models' files, or none for a user model, which may import any."""
    if spec.source_hash:
        return frozenset()
    modules = {builtin.class_path.partition(":")[0] for builtin in BUILTIN_MODELS.values()}
    modules -= {base.__module__ for base in load_model_class(spec.name).__mro__}
    return frozenset(Path(*name.split(".")[1:]).with_suffix(".py").as_posix() for name in modules)


class ModelSource(BaseModel):
    """The source that trained the weights. The defaults describe format 1, which omits it."""

    version: int | None = None
    source_hash: str | None = None
    edits_hash: str = ""

    @classmethod
    def from_model_name(cls, model_name: str) -> "ModelSource":
        spec = get_model_spec(model_name)
        edits_hash = hash_edits(MODEL_SOURCES, _list_unrelated_modules(spec))
        return cls(version=spec.version, source_hash=spec.source_hash, edits_hash=edits_hash)

    def check_unchanged(self, model_name: str, weights: object) -> bool:
        """Raise ModelChangedError if the model source is known to differ from this record.

        Return False if a change cannot be ruled out: for a user model whose source was not
        recorded, or has changed under the same declared version.
        """
        current = ModelSource.from_model_name(model_name)
        if self.edits_hash == current.edits_hash:
            if not current.source_hash or self.source_hash == current.source_hash:
                return True
            has_same_version = self.version is not None and self.version == current.version
            if self.source_hash is None or has_same_version:
                return False
        raise make_model_changed_error(model_name, weights)


def make_model_changed_error(model_name: str, weights: object) -> ModelChangedError:
    return ModelChangedError(
        f"The source of the model {model_name!r} has changed since {weights} was trained, so "
        "those weights would give incorrect results. Restore that source, or train a new run."
    )
