"""Published settings and scores of the paper and its baselines."""

from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

PUBLISHED: dict[str, Any] = YAML(typ="base", pure=True).load(
    files("rual_platform.report").joinpath("published.yaml").read_bytes()
)
BENCHMARKS: dict[str, Any] = PUBLISHED["benchmarks"]
