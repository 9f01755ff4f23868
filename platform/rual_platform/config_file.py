"""The `--config` file format: a profile name and the keys that override it."""

from collections.abc import Mapping
from typing import Any

from rual_core.errors import UserError, prefix_errors
from rual_platform.yaml_files import FORMAT, dump_yaml, flatten_sections, parse_scalar, read_yaml


def read_config(location: str) -> tuple[str | None, dict[str, Any]]:
    with prefix_errors(location):
        document = read_yaml(location)
        if not isinstance(document.get("profile", ""), str):
            raise UserError("`profile` must be the name of a profile, such as quick.")
        profile = document.pop("profile", None)
        values = {
            key: parse_scalar(key, value) for key, value in flatten_sections(document).items()
        }
    return None if profile is None else str(profile), values


def format_config(profile: str, values: Mapping[str, Any]) -> str:
    return dump_yaml({"format": FORMAT, "profile": profile, **values})
