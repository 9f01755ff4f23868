"""Cells with the confidence interval of a difference, marked if it is statistically significant."""

from collections.abc import Sequence

from rual_core.errors import UserError
from rual_core.evaluation.intervals import PairedDifference, estimate_differences
from rual_core.evaluation.metrics import get_scorer
from rual_platform.report.cells import EMPTY_CELL
from rual_platform.report.document import Cell
from rual_platform.report.results import RunGroup

INTERVAL_HEADER = "95% interval of Δ"
INTERVAL_NOTE = (
    "* marks a Δ that is distinguishable from noise. The intervals cover the noise of seeds and of "
    "test videos, or samples where there are no videos, and hold for a whole column at once. With "
    "one seed or one video that noise cannot be estimated, so there is a dash and no claim."
)
GroupCase = tuple[RunGroup, str]
"""A run group, and the evaluation case whose predictions are compared."""


def make_interval_cells(reference: GroupCase, comparisons: Sequence[GroupCase]) -> list[Cell]:
    """Return the primary metric's interval per comparison, or a dash if it is unavailable."""
    reference_group, reference_case = reference
    reference_tables, data = reference_group.load_predictions(reference_case), reference_group.data
    tables_by_index = {
        index: tables
        for index, (group, case) in enumerate(comparisons)
        if (tables := group.load_predictions(case))
    }
    cells = [EMPTY_CELL] * len(comparisons)
    if reference_tables and tables_by_index:
        same_runs = all(group is reference_group for group, _ in comparisons)
        try:
            estimates = estimate_differences(
                reference_tables,
                list(tables_by_index.values()),
                get_scorer(data),
                data.metrics[0],
                same_runs,
            )
        except UserError:  # the metric is undefined for these labels
            return cells
        for index, estimate in zip(tables_by_index, estimates, strict=True):
            cells[index] = _format_interval(estimate)
    return cells


def _format_interval(difference: PairedDifference) -> Cell:
    if difference.low is None or difference.high is None:
        return EMPTY_CELL
    text = f"[{100 * difference.low:+z.1f}, {100 * difference.high:+z.1f}]".replace("-", "−")
    return Cell(text + " *" * difference.distinguishable)
