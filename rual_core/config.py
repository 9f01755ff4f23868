"""The typed config. Profiles, ablations and `--set` all override it by dotted key."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from rual_core.errors import UserError, make_unknown_name_error
from rual_core.registry import ModelSpec, find_model_by_section, get_model_spec, get_section_name
from rual_core.sections import (
    ALL_MODALITIES,
    AudioConfig,
    DataConfig,
    ImageConfig,
    LossConfig,
    ModelConfig,
    PlusConfig,
    Section,
    TextConfig,
    TrainConfig,
    VisionConfig,
)

NO_ABLATION = "full"
SUBSET_PREFIX = "only-"
"""The variant `only-audio`, which every model has, reads that modality alone."""
PROFILES: dict[str, dict[str, Any]] = {
    "paper": {},
    # On frozen features attention sharpens during training, so it starts flatter.
    "quick": {
        "text.finetune": False,
        "train.lr": 5e-4,
        "train.batch_size": 32,
        "model.initial_u": 0.46,
        "model.initial_u_shift": 0,
    },
}
HEAD_KEYS = "model.pooling_heads", "model.encoder_heads"


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    plus: PlusConfig = PlusConfig()
    text: TextConfig = TextConfig()
    image: ImageConfig = ImageConfig()
    audio: AudioConfig = AudioConfig()
    vision: VisionConfig = VisionConfig()
    train: TrainConfig = TrainConfig()
    hyperparameters: dict[str, Any] = Field(default_factory=dict)
    """The selected model's own values, by field name. Its spec's `config_class` types them."""

    @property
    def is_finetuned(self) -> bool:
        return self.text.finetune or self.image.finetune

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> "Config":
        """Rebuild a stored config from its dotted keys. Its model need not be installed."""
        tree: dict[str, Any] = cls().model_dump()
        for key, value in params.items():
            section, _, name = key.rpartition(".")
            if key not in DEFAULTS:
                section = "hyperparameters"
            (tree[section] if section else tree)[name] = value
        return cls.model_validate(tree)

    def to_flat_dict(self) -> dict[str, Any]:
        """Return every value under its dotted key."""
        section = get_section_name(self.model.name)
        shared = flatten_tree(self.model_dump(exclude={"hyperparameters"}))
        return shared | flatten_tree(self.hyperparameters, f"{section}.")

    def override(self, values: Mapping[str, Any]) -> "Config":
        """Return a validated copy with these dotted keys replaced. Strings are parsed.

        The hyperparameters of models other than the selected one are validated and dropped.
        """
        parsed = {key: parse_value(key, value) for key, value in values.items()}
        shared = {
            key: value for key, value in (self.to_flat_dict() | parsed).items() if key in DEFAULTS
        }
        config = Config.from_params(shared)
        if parsed.keys() <= DEFAULTS.keys() - {"model.name", "model.width", *HEAD_KEYS}:
            return config.model_copy(update={"hyperparameters": self.hyperparameters})
        spec = get_model_spec(config.model.name)
        _check_heads(shared, spec)
        inherited = self.to_flat_dict() if self.model.name == spec.name else {}
        hyperparameters = spec.parse_hyperparameters(inherited | parsed).model_dump()
        return config.model_copy(update={"hyperparameters": hyperparameters})


def flatten_tree(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        flat |= flatten_tree(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return flat


DEFAULTS = flatten_tree(Config().model_dump(exclude={"hyperparameters"}))
"""Every key that all models share."""


def _check_heads(values: Mapping[str, Any], spec: ModelSpec) -> None:
    for key in filter(spec.reads_key, HEAD_KEYS):
        if values["model.width"] % values[key]:
            raise UserError(
                f"Invalid config model.width = {values['model.width']}: it must be a multiple of "
                f"{key.removeprefix('model.')}, which is {values[key]}."
            )


def parse_value(key: str, value: Any) -> Any:
    """Convert `value` to the type of `key`, checking the constraints of that key alone."""
    section, _, name = key.rpartition(".")
    if key in DEFAULTS:
        owner = type(getattr(Config(), section)) if section else Config
    elif spec := None if section in Config.model_fields else find_model_by_section(section):
        owner = spec.config_class
        if name not in owner.model_fields:
            raise make_unknown_name_error("config key", key, [*spec.hyperparameter_keys, *DEFAULTS])
    else:
        raise make_unknown_name_error("config key", key, DEFAULTS)
    field = owner.model_fields[name]
    is_container = isinstance(value, Mapping | list | tuple | set | None)
    if is_container or (isinstance(value, bool) and not isinstance(field.default, bool)):
        raise UserError(f"Invalid config {key}: it takes one value, such as {field.default}.")
    annotation: Any = field.rebuild_annotation()
    try:
        adapter = TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))
        return adapter.validate_python(value)
    except ValidationError as error:
        raise UserError(f"Invalid config {key} = {value!r}: {error.errors()[0]['msg']}.") from None


def make_config(
    profile: str = "paper", overrides: Mapping[str, Any] | None = None, variant: str = NO_ABLATION
) -> Config:
    """Apply a profile, then `overrides`, then the ablation, so that an ablation always ablates."""
    if profile not in PROFILES:
        raise make_unknown_name_error("profile", profile, PROFILES)
    config = Config().override({**PROFILES[profile], **(overrides or {})})
    return config.override(get_ablation(config.model.name, variant))


def get_ablation(model_name: str, variant: str) -> Mapping[str, Any]:
    """Return the overrides that define one of a model's ablations."""
    if variant == NO_ABLATION:
        return {}
    if variant.startswith(SUBSET_PREFIX) and variant not in get_model_spec(model_name).ablations:
        return {"data.modalities": variant.removeprefix(SUBSET_PREFIX)}
    return get_model_spec(model_name).get_ablation(variant)


def get_variant(config: Config) -> str:
    """Name the ablations that `config` amounts to, however they were requested."""
    ablations, values = get_model_spec(config.model.name).ablations, config.to_flat_dict()
    names = [name for name, overrides in ablations.items() if overrides.items() <= values.items()]
    if config.data.modalities != ALL_MODALITIES:
        names.append(SUBSET_PREFIX + config.data.modalities)
    return "+".join(names) or NO_ABLATION
