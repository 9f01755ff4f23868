"""Reading and writing configs and search spaces as YAML 1.2."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from io import StringIO
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SafeConstructor, ScalarNode, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError

from rual_core.config import Config, parse_value
from rual_core.errors import UserError
from rual_core.registry import find_model_by_section
from rual_core.sections import Section
from rual_core.versions import check_format

FORMAT = 1
MAX_BYTES = 100_000
"""Applies to the file, and to its content with every alias and merge key expanded."""
MAX_DEPTH = 20
DEPTH_MESSAGE = f"its nesting depth exceeds the limit of {MAX_DEPTH} levels."
SECTIONS = {name for name, value in Config() if isinstance(value, Section)}


class _NumericScalar(str):
    """The source text of a number, which a string key such as `text.revision` must preserve."""

    number: int | float


class _Constructor(SafeConstructor):
    def construct_number(self, node: ScalarNode) -> str:
        text: str = self.construct_scalar(node)
        with suppress(ValueError, IndexError):  # ruamel also resolves `0x_` and `-_` as numbers
            scalar = _NumericScalar(text)
            scalar.number = SafeConstructor.yaml_constructors[node.tag](self, node)
            return scalar
        return text


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.construct_number)
_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_number)
# YAML 1.2's core schema has no timestamps.
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def read_yaml(location: object) -> dict[str, Any]:
    """Read the mapping at a path or S3 URI, without `format`. Its values need `parse_scalar`."""
    from rual_core.storage import StoragePath

    with (
        StoragePath.from_location(str(location)).open_local_copy() as path,
        path.open("rb") as file,
    ):
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError(f"it is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        document = _load_document(content)
    except MaxDepthExceededError:
        raise UserError(DEPTH_MESSAGE) from None
    # ruamel raises the built-in types for some invalid tags, keys, escapes and directives.
    except (YAMLError, AssertionError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise UserError(f"not valid YAML: {' '.join(str(error).split())}") from None
    check_format("it", document.pop("format", FORMAT), FORMAT)
    return {str(key): value for key, value in document.items()}


def _load_document(content: bytes) -> dict[Any, Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = _Constructor, MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    root = yaml.compose(content)
    if yaml.version not in (None, (1, 2)):
        raise UserError(
            "only YAML 1.2 is supported, in which 064 is decimal. Remove the %YAML directive."
        )
    if not isinstance(root, MappingNode) or root.tag != "tag:yaml.org,2002:map":
        raise UserError("it must contain KEY: VALUE lines.")
    _validate_nodes(root)
    return dict(yaml.constructor.construct_document(root))


def _validate_nodes(root: Node) -> None:
    """Check the limits and key uniqueness before construction expands merge keys."""
    expanded_size, stack = 0, [(root, 1)]
    while stack:
        node, depth = stack.pop()
        expanded_size += len(node.value)  # characters of a scalar, or entries of a collection
        if expanded_size > MAX_BYTES:
            raise UserError(f"its aliases expand beyond the limit of {MAX_BYTES:,} bytes.")
        if depth > MAX_DEPTH:
            raise UserError(DEPTH_MESSAGE)
        if isinstance(node, MappingNode):
            # ruamel skips its duplicate check in a mapping that has a merge key.
            keys = Counter(key.value for key, _ in node.value if isinstance(key, ScalarNode))
            if duplicates := [key for key, count in keys.items() if count > 1]:
                raise UserError(f"{duplicates[0]} is given twice.")
            stack += ((child, depth + 1) for pair in node.value for child in pair)
        elif not isinstance(node, ScalarNode):
            stack += ((child, depth + 1) for child in node.value)


def parse_scalar(key: str, value: Any) -> Any:
    """Convert a value from `read_yaml` to the type of the config key."""
    if not isinstance(value, _NumericScalar):
        return parse_value(key, value)
    with suppress(UserError):
        return parse_value(key, str(value))
    return parse_value(key, value.number)  # notations that only YAML parses, such as 0x40


def dump_yaml(document: Mapping[str, Any]) -> str:
    """Serialize `document` as ASCII in block style, preserving the key order."""
    yaml, stream = YAML(typ="safe", pure=True), StringIO()
    yaml.default_flow_style, yaml.allow_unicode, yaml.width = False, False, MAX_BYTES
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(dict(document), stream)
    return stream.getvalue()


def flatten_sections(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """Flatten nested sections, so that `loss: {tau: x}` becomes `loss.tau: x`."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        is_section = name in SECTIONS or ("." not in str(name) and find_model_by_section(name))
        is_nested = is_section and isinstance(value, Mapping)
        pairs = [(f"{name}.{key}", item) for key, item in value.items()] if is_nested else None
        for key, item in pairs or [(str(name), value)]:
            if key in flat:
                raise UserError(f"{key} is given twice.")
            flat[key] = item
    return flat
