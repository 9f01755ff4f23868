"""Models by name: the built-in ones, those of the `rual.models` entry point, and registered ones.

A name resolves only to such a model, so a config file cannot import other code.
"""

import re
from dataclasses import replace
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from rual_core.errors import UserError, make_unknown_name_error
from rual_core.registry.builtin import BUILTIN_MODELS
from rual_core.registry.source_hash import hash_model_source, is_importable
from rual_core.registry.spec import Card, ModelSpec, get_section_name
from rual_core.sections import ENCODER_SECTIONS

__all__ = [
    "BUILTIN_MODELS",
    "Card",
    "ModelSpec",
    "UserModel",
    "find_model_by_section",
    "get_model_spec",
    "get_section_name",
    "list_models",
    "list_registered_models",
    "load_model_class",
    "refresh_registered_models",
    "register_model",
    "restore_model",
]

ENTRY_POINT_GROUP = "rual.models"
SHARED_SECTIONS = (
    "seed",
    "data",
    "model",
    "loss",
    "plus",
    "train",
    "hyperparameters",
    *ENCODER_SECTIONS,
)
UserModel = tuple[ModelSpec, Any]
"""A spec and its class."""
_registered: dict[str, UserModel] = {}
_loaded_plugins: dict[tuple[str, type], ModelSpec] = {}


def list_models() -> list[str]:
    plugins = sorted(entry_points(group=ENTRY_POINT_GROUP).names)
    return list(dict.fromkeys([*BUILTIN_MODELS, *plugins, *_registered]))


def register_model(model_class: type, name: str | None = None) -> str:
    """Register a class in this process, and return its name: `gated-fusion` for `GatedFusion`."""
    class_path = _get_class_path(model_class)
    installed = {spec.class_path: spec.name for spec in BUILTIN_MODELS.values()}
    installed |= {plugin.value: plugin.name for plugin in entry_points(group=ENTRY_POINT_GROUP)}
    if not name and class_path in installed:
        return installed[class_path]
    registered_names = (
        spec.name for spec, _ in _registered.values() if spec.class_path == class_path
    )
    default_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", model_class.__name__).lower()
    if (name := name or next(registered_names, default_name)) in BUILTIN_MODELS:
        raise UserError(f"{name!r} is a built-in model. Give your class another name.")
    _registered[name] = _complete_spec(name, model_class), model_class
    return name


def refresh_registered_models() -> None:
    """Hash the registered classes again, since the globals of a notebook may have changed."""
    for spec, model_class in list_registered_models():
        register_model(model_class, spec.name)


def list_registered_models() -> list[UserModel]:
    return list(_registered.values())


def restore_model(model: UserModel) -> None:
    """Register, in a worker, a model that was pickled in the driver."""
    spec, model_class = model
    if is_importable(model_class):  # it was pickled by name, and its file may have changed
        spec = _complete_spec(spec.name, model_class)
    _registered[spec.name] = spec, model_class


def _get_class_path(model_class: type) -> str:
    return f"{model_class.__module__}:{model_class.__qualname__}"


def get_model_spec(name: str) -> ModelSpec:
    """Looking up a built-in model imports no torch."""
    if name in BUILTIN_MODELS:
        return BUILTIN_MODELS[name]
    if name in _registered:
        return _registered[name][0]
    key = name, load_model_class(name)
    if key not in _loaded_plugins:
        _loaded_plugins[key] = _complete_spec(*key)
    return _loaded_plugins[key]


def load_model_class(name: str) -> Any:
    if name in BUILTIN_MODELS:
        return resolve_name(BUILTIN_MODELS[name].class_path)
    if name in _registered:
        return _registered[name][1]
    if name not in (plugins := entry_points(group=ENTRY_POINT_GROUP)).names:
        raise make_unknown_name_error("model", name, list_models())
    try:
        return plugins[name].load()
    except (ImportError, AttributeError) as error:
        path = plugins[name].value
        raise UserError(f"Cannot load the model {name!r} from {path}: {error}.") from None


def find_model_by_section(section: str) -> ModelSpec | None:
    names = (name for name in list_models() if get_section_name(name) == section)
    return next(map(get_model_spec, names), None)


def _complete_spec(name: str, model_class: Any) -> ModelSpec:
    if not isinstance(getattr(model_class, "card", None), Card):
        raise UserError(f"The model {name!r} must subclass Model and define `card`.")
    if not re.fullmatch(r"[A-Za-z0-9_][\w.-]*", name):
        raise UserError(f"The model name {name!r} must consist of letters, digits, _ . and -.")
    spec = vars(model_class).get("spec")
    if not isinstance(spec, ModelSpec):  # a parent's version and keys say nothing about a subclass
        spec = ModelSpec(config_class=model_class.get_config_class())
    section, fields = get_section_name(name), spec.config_class.model_fields
    if fields and section in (*SHARED_SECTIONS, *map(get_section_name, BUILTIN_MODELS)):
        raise UserError(f"The config section {section!r} is taken. Rename the model {name!r}.")
    for field_name, field in fields.items():
        if not isinstance(field.default, str | int | float):
            raise UserError(
                f"{section}.{field_name} needs a number, string or bool as its default."
            )
    # An ablation may name the model's own hyperparameters without their section.
    ablations = {
        ablation: {f"{section}.{key}" if key in fields else key: values[key] for key in values}
        for ablation, values in spec.ablations.items()
    }
    return replace(
        spec,
        name=name,
        card=model_class.card,
        ablations=ablations,
        class_path=_get_class_path(model_class),
        source_hash=hash_model_source(model_class),
    )
