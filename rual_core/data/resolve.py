"""Resolution of a config's automatic values to concrete ones."""

import re

from rual_core.config import Config
from rual_core.data.manifest import IMAGE, TEXT, Manifest
from rual_core.encoders.pretrained import pin_revision, read_token_limit
from rual_core.errors import make_unknown_name_error
from rual_core.sections import ALL_MODALITIES, ENCODER_SECTIONS, NO_ENCODER

RESOLVED_KEYS = {
    *("train.precision", "data.modalities", "text.finetune", "text.max_tokens", "image.finetune"),
    *(f"{section}.{name}" for section in ENCODER_SECTIONS for name in ("encoder", "revision")),
}


def restrict_manifest(manifest: Manifest, config: Config) -> Manifest:
    """Keep the modalities that `data.modalities` names."""
    if (selection := config.data.modalities.strip().lower()) == ALL_MODALITIES:
        return manifest
    for name in (names := re.split(r"[+,\s]+", selection)):
        if name not in manifest.modality_specs:
            category = f"modality of {manifest.name}"
            raise make_unknown_name_error(category, name, manifest.modality_specs)
    return manifest.select_modalities(names)


def select_modalities(config: Config, manifest: Manifest) -> Config:
    """Spell `data.modalities` in one way, and disable the encoders that it leaves out."""
    manifest = restrict_manifest(manifest, config)
    selection = "+".join(manifest.modality_specs) if manifest.is_subset else ALL_MODALITIES
    overrides: dict[str, object] = {"data.modalities": selection}
    if TEXT not in manifest.encoded_modalities:
        overrides |= {"text.encoder": NO_ENCODER, "text.finetune": False}
    if IMAGE not in manifest.encoded_modalities:
        overrides["image.finetune"] = False
    return config.override(overrides)


def resolve_config(config: Config, manifest: Manifest, native_precision: str) -> Config:
    """Pin the modalities, precision, token limit and revisions. This is idempotent."""
    config, manifest = select_modalities(config, manifest), restrict_manifest(manifest, config)
    overrides: dict[str, object] = {}
    if config.train.precision == "auto":
        overrides["train.precision"] = native_precision
    for name in manifest.encoded_modalities:
        section = getattr(config, name)
        encoder, revision = pin_revision(section.encoder, section.revision)
        overrides |= {f"{name}.encoder": encoder, f"{name}.revision": revision}
        if name == TEXT and config.text.max_tokens == "auto":
            token_limit = read_token_limit(encoder, revision) or manifest.default_max_tokens
            overrides["text.max_tokens"] = min(token_limit, manifest.default_max_tokens)
    return config.override(overrides)
