"""The hash of a user's model, whether it is defined in a package, a script or a notebook."""

import dis
import inspect
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pydantic import BaseModel

from rual_core.hashing import compute_checksum, hash_values
from rual_core.versions import hash_source

CLASS_METADATA = "__doc__", "__firstlineno__", "__dict__", "__weakref__", "_abc_impl"
ANNOTATION_MEMBERS = "__annotate_func__", "__annotations_cache__"


def is_importable(model_class: type) -> bool:
    return model_class.__module__ != "__main__" and "<locals>" not in model_class.__qualname__


def hash_model_source(model_class: type) -> str:
    """Comments, docstrings and formatting do not count."""
    if not is_importable(model_class):
        return hash_values(list(_serialize_object(model_class, model_class.__module__, set())))
    return _hash_source_files(model_class)


@cache  # a class keeps running the code that it was imported from
def _hash_source_files(model_class: type) -> str:
    user_classes = (
        base
        for base in model_class.__mro__
        if base.__module__.partition(".")[0] not in ("rual_core", "torch", "abc", "builtins")
    )
    paths = dict.fromkeys(path for base in user_classes for path in _list_package_files(base))
    return hash_values([hash_source.__wrapped__(path) for path in paths])


def _list_package_files(model_class: type) -> list[Path]:
    path, depth = Path(inspect.getfile(model_class)), model_class.__module__.count(".")
    depth += path.name == "__init__.py"
    return sorted(path.parents[depth - 1].rglob("*.py")) if depth else [path]


def _serialize_object(value: Any, module: str, visited: set[int]) -> Iterator[str]:
    """Yield the bytecode of what `module` defines, following the globals that it refers to."""
    children: list[Any]
    if isinstance(value, str | bytes | int | float | None):
        yield repr(value)
        return
    if isinstance(value, ModuleType):
        yield value.__name__
        return
    if isinstance(value, type | FunctionType):
        yield f"{value.__module__}.{value.__qualname__}"
        if value.__module__ != module or id(value) in visited:
            return
        visited.add(id(value))
        children = _list_members(value) if isinstance(value, type) else _list_references(value)
    elif isinstance(value, CodeType):
        children = list(_list_instructions(value))
    elif isinstance(value, staticmethod | classmethod):
        children = [value.__func__]
    elif isinstance(value, property):
        children = [value.fget]
    elif isinstance(value, Mapping):
        children = list(value.items())
    elif isinstance(value, list | tuple):
        children = list(value)
    elif isinstance(value, set | frozenset):
        children = sorted(map(repr, value))
    elif is_dataclass(value):
        children = [getattr(value, field.name) for field in fields(value)]
    elif hasattr(value, "tolist"):  # the pickle of a tensor holds its address
        children = [compute_checksum([pickle.dumps(value.tolist())])]
    else:
        children = [type(value), getattr(value, "__dict__", None)]
    for child in children:
        yield from _serialize_object(child, module, visited)


def _list_members(cls: type) -> list[Any]:
    if issubclass(cls, BaseModel):  # pydantic's own members hold addresses
        members = {name: member for name, member in vars(cls).items() if not name.startswith("_")}
        return [{name: field.default for name, field in cls.model_fields.items()}, members]
    skipped = *CLASS_METADATA, *ANNOTATION_MEMBERS
    return [
        cls.__bases__,
        {name: member for name, member in vars(cls).items() if name not in skipped},
    ]


def _list_references(function: FunctionType) -> list[Any]:
    names = sorted(_list_names(function.__code__) & function.__globals__.keys())
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, defaults, closure, [function.__globals__[name] for name in names]]


def _list_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    nested = (_list_names(value) for value in code.co_consts if isinstance(value, CodeType))
    return names.union(*nested)


def _list_instructions(code: CodeType) -> list[tuple[str, Any]]:
    """With their operands' values, since a docstring shifts the indices of constants."""
    steps = dis.get_instructions(code)
    return [(step.opname, step.argval) for step in steps]
