"""A table whose later rows are compared with its first."""

from collections.abc import Sequence
from typing import NamedTuple

from rual_platform.report.cells import METRIC_TITLES, make_difference_cell, make_score_cell
from rual_platform.report.document import Row, Table
from rual_platform.report.intervals import INTERVAL_HEADER, INTERVAL_NOTE, make_interval_cells
from rual_platform.report.results import RunGroup


class ScoreRow(NamedTuple):
    title: str
    group: RunGroup
    case: str = "test"
    """The name of its stored predictions."""
    key_format: str = "test/{}"
    """Its MLflow key, with a placeholder for the metric."""


def build_difference_table(
    name: str, title: str, first_header: str, score_rows: Sequence[ScoreRow], *notes: str
) -> Table:
    manifest = score_rows[0].group.data
    titles = [METRIC_TITLES[metric] for metric in manifest.metrics]
    reference, *others = [(row.group, row.case) for row in score_rows]
    cells = [
        [
            make_score_cell(row.group, metric, row.key_format.format(metric))
            for metric in manifest.metrics
        ]
        for row in score_rows
    ]
    rows = [Row.from_cells(score_rows[0].title, *cells[0], "", "", emphasis=True)]
    for row, scores, interval in zip(
        score_rows[1:], cells[1:], make_interval_cells(reference, others), strict=True
    ):
        delta = make_difference_cell(scores[0], cells[0][0])
        rows.append(Row.from_cells(row.title, *scores, delta, interval))
    header = [first_header, *titles, f"Δ {titles[0]}", INTERVAL_HEADER]
    all_notes = [manifest.provenance, *notes, INTERVAL_NOTE]
    return Table(f"{name}-{manifest.name}", title, header, rows, all_notes)
