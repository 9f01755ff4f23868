"""A search space, from YAML or a mapping. It is validated before Ray or MLflow loads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import TypeAdapter, ValidationError

from rual_core.config import get_ablation
from rual_core.errors import UserError, make_unknown_name_error, prefix_errors
from rual_core.registry import get_model_spec
from rual_platform.log import logger
from rual_platform.runs.request import Request
from rual_platform.sources import CHECKOUT, PLATFORM
from rual_platform.yaml_files import flatten_sections, parse_scalar, read_yaml

SHIPPED_DIRECTORY = (CHECKOUT or PLATFORM) / "search_spaces"
OBJECTIVES = {"clean": "valid", "corrupted": "valid_corrupted"}
"""The group of metrics that each objective reads."""
Distribution = CategoricalDistribution | FloatDistribution | IntDistribution


@dataclass(frozen=True)
class SearchSpace:
    name: str
    parameters: dict[str, Distribution]
    objectives: tuple[str, ...] = ("clean",)
    metric: str | None = None
    """By default the one that selects the epoch: accuracy, or MAE."""

    @property
    def may_finetune(self) -> bool:
        return any(key.endswith(".finetune") for key in self.parameters)

    def contains_params(self, params: Mapping[str, Any]) -> bool:
        return all(
            params[key] in distribution.choices
            if isinstance(distribution, CategoricalDistribution)
            else distribution.low <= params[key] <= distribution.high
            for key, distribution in self.parameters.items()
        )

    def describe_parameters(self) -> dict[str, dict[str, Any]]:
        """Return the parameters as a file states them. This enters the sweep's key."""
        return {
            key: {"choices": list(distribution.choices)}
            if isinstance(distribution, CategoricalDistribution)
            else {"low": distribution.low, "high": distribution.high, "log": distribution.log}
            for key, distribution in self.parameters.items()
        }

    def list_models(self, default_model: str) -> list[str]:
        return list(
            self.describe_parameters().get("model.name", {}).get("choices", [default_model])
        )


def load_space(source: str | Path | Mapping[str, Any]) -> SearchSpace:
    """`source` is a path, a URI, a shipped space's name, or a file's content as a mapping."""
    if isinstance(source, Mapping):
        is_document = "parameters" in source
        return _parse_space("custom", dict(source) if is_document else {"parameters": source})
    name = str(source)
    shipped = {path.stem: path for path in SHIPPED_DIRECTORY.glob("*.yaml")}
    is_file = "://" in name or Path(name).expanduser().is_file()
    if not is_file and name not in shipped:
        hint = make_unknown_name_error("search space", name, shipped)
        raise UserError(f"{name} is not a file. {hint}")
    with prefix_errors(name):
        return _parse_space(Path(name).stem, read_yaml(name if is_file else shipped[name]))


def restrict_space(space: SearchSpace, request: Request) -> SearchSpace:
    """Remove the keys that the request fixes, or that its model does not read."""
    model, keys = request.model, space.parameters.keys()
    excluded = keys & {*request.fixed_keys, *get_ablation(model, request.variant)}
    models = [model] if "model.name" in excluded else space.list_models(model)
    excluded |= {key for key in keys if not any(get_model_spec(m).reads_key(key) for m in models)}
    if excluded == keys:
        raise UserError(
            f"Each key of {space.name} is fixed by the command or unread by {model}. Try `common`."
        )
    if excluded:
        logger.warning(
            f"Not searched, as fixed or unread by {model}: {', '.join(sorted(excluded))}."
        )
    return replace(
        space, parameters={key: space.parameters[key] for key in keys if key not in excluded}
    )


def _parse_space(name: str, document: dict[str, Any]) -> SearchSpace:
    _check_names("field", document, ("parameters", "objectives", "metric"))
    parameters, metric = document.get("parameters"), document.get("metric")
    if not isinstance(parameters, Mapping) or not parameters:
        raise UserError("`parameters` must give a range or choices for at least one config key.")
    objectives = document.get("objectives") or ["clean"]
    objectives = objectives if isinstance(objectives, list) else [objectives]
    _check_names("objective", objectives, OBJECTIVES)
    if not isinstance(metric, str | None):
        raise UserError("`metric` must be a metric's name, such as mae.")
    distributions = {
        key: _parse_distribution(key, fields)
        for key, fields in flatten_sections(parameters).items()
    }
    return SearchSpace(name, distributions, tuple(o for o in OBJECTIVES if o in objectives), metric)


def _parse_distribution(key: str, fields: Any) -> Distribution:
    match fields:
        case {"choices": [_, *_] as choices} if len(fields) == 1:
            values = dict.fromkeys(parse_scalar(key, choice) for choice in choices)
            return CategoricalDistribution(tuple(values))
        case {"low": _, "high": _}:
            _check_names(f"field of {key}", fields, ("low", "high", "log"))
            return _parse_range(key, fields)
    raise UserError(f"{key} needs {{low: …, high: …}} or {{choices: [a, b, …]}}.")


def _parse_range(key: str, fields: Mapping[str, Any]) -> Distribution:
    low, high = (parse_scalar(key, fields[bound]) for bound in ("low", "high"))
    try:
        log = TypeAdapter(bool).validate_python(fields.get("log", False))
    except ValidationError:
        raise UserError(f"{key}: log must be true or false.") from None
    if isinstance(low, bool | str) or isinstance(high, str):
        raise UserError(f"{key} is not a number, so it needs choices.")
    if low >= high:
        raise UserError(f"{key}: low must be below high.")
    if log and low <= 0:
        raise UserError(f"{key}: `log: true` requires a low above 0.")
    if isinstance(low, int):
        return IntDistribution(low, high, log=log)
    return FloatDistribution(low, high, log=log)


def _check_names(category: str, names: Iterable[Any], valid_names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise UserError(f"Each {category} must be one of: {', '.join(valid_names)}.")
        if name not in valid_names:
            raise make_unknown_name_error(category, name, valid_names)
