"""Metrics as table cells: mean ± standard deviation over seeds."""

from statistics import fmean, stdev

from rual_core.config import NO_ABLATION
from rual_core.registry import get_model_spec, list_models
from rual_core.registry.builtin import RUAL
from rual_platform.report.document import Cell
from rual_platform.report.results import RunGroup

EMPTY_CELL = Cell("–")
PERCENT_METRICS = {
    "acc2_non0": "Acc2 non0",
    "f1_non0": "F1 non0",
    "acc2_has0": "Acc2 has0",
    "f1_has0": "F1 has0",
    "acc2": "Acc2",
    "acc3": "Acc3",
    "acc5": "Acc5",
    "acc7": "Acc7",
    "acc": "Acc",
    "f1": "F1",
}
METRIC_TITLES = PERCENT_METRICS | {"mae": "MAE", "corr": "Corr"}


def get_group_title(group: RunGroup) -> str:
    name = RUAL.name if group.variant == NO_ABLATION else group.variant
    return get_model_spec(name).card.title if name in list_models() else name


def make_metric_cell(group: RunGroup, key: str, percent: bool = False) -> Cell:
    values = [value * (100 if percent else 1) for value in group.get_metric_values(key)]
    if not values:
        return EMPTY_CELL
    mean, std = fmean(values), stdev(values) if len(values) > 1 else None
    digits = 1 if percent else 3
    text = f"{mean:.{digits}f}" + ("" if std is None else f" ± {std:.{digits}f}")
    return Cell(
        text + (f" (n={len(values)})" if len(values) < group.planned_run_count else ""),
        mean,
        std,
        group,
    )


def make_score_cell(group: RunGroup, metric: str, key: str | None = None) -> Cell:
    """Return the cell of `metric` on the clean test split, or under the MLflow key `key`."""
    return make_metric_cell(group, key or f"test/{metric}", metric in PERCENT_METRICS)


def make_difference_cell(cell: Cell, reference: Cell) -> Cell:
    if cell.mean is None or reference.mean is None:
        return EMPTY_CELL
    difference = cell.mean - reference.mean
    return Cell(f"{difference:+z.1f}".replace("-", "−"), difference, None, cell.group)


def make_quoted_cell(value: str | None) -> Cell:
    """Return the cell of a published value, with the precision of its source."""
    return Cell(value, float(value)) if value else EMPTY_CELL
