"""What a study contains for each dataset. It is validated before Ray or MLflow loads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rual_core.errors import UserError
from rual_core.registry import get_model_spec
from rual_core.registry.builtin import RUAL
from rual_platform.runs.request import Request

if TYPE_CHECKING:
    from rual_platform.sweep.space import SearchSpace

SUBJECT = RUAL
"""The model that the paper's tables are about."""


@dataclass(frozen=True)
class StudyScope:
    seeds: int
    ablations: bool
    baselines: list[str]
    search: SearchSpace | None
    trials: int


def make_study_scope(
    request: Request,
    seeds: int,
    ablations: bool,
    models: Sequence[str],
    search: str | Path | Mapping[str, Any] | None,
    trials: int,
) -> StudyScope:
    if request.model != SUBJECT.name:
        raise UserError("The tables are RUAL's. Add another model to them with --baseline NAME.")
    if not 1 <= seeds <= 100:
        raise UserError(f"seeds must be from 1 to 100, not {seeds}.")
    baselines = [
        get_model_spec(name).name for name in dict.fromkeys(models) if name != SUBJECT.name
    ]
    request.warn_unread_keys(*baselines)
    space = _load_shared_space(search, request, baselines) if search else None
    return StudyScope(seeds, ablations, baselines, space, trials)


def _load_shared_space(
    source: str | Path | Mapping[str, Any], request: Request, baselines: list[str]
) -> SearchSpace:
    """Every model must read every searched key."""
    from rual_platform.sweep.space import load_space, restrict_space  # Optuna is slow to import

    space = restrict_space(load_space(source), request)
    for model, key in product(baselines, space.parameters):
        if not get_model_spec(model).reads_key(key):
            raise UserError(f"{model} does not read {key}, so the search is unfair. Try `common`.")
    if keys := space.parameters.keys() & {"seed", "model.name"}:
        raise UserError(f"A study sets {min(keys)} itself, so its search space cannot.")
    return space
