"""Tables comparing rerun baselines with RUAL: clean, under QMF's noise, and per protocol."""

from statistics import fmean

from rual_core.evaluation.cases import SEVERITIES, list_targets
from rual_platform.report.cells import (
    EMPTY_CELL,
    METRIC_TITLES,
    get_group_title,
    make_difference_cell,
    make_score_cell,
)
from rual_platform.report.document import Cell, Row, Table
from rual_platform.report.intervals import INTERVAL_HEADER, INTERVAL_NOTE, make_interval_cells
from rual_platform.report.results import DataResults, RunGroup


def _compare_with_rual(
    data: DataResults, case: str, key: str
) -> list[tuple[Cell | str, Cell | str]]:
    """Return each model's Δ from RUAL in the primary metric, and its confidence interval."""
    metric = data.manifest.metrics[0]
    baselines, rual_cell = data.models[1:], make_score_cell(data.full, metric, key)
    intervals = make_interval_cells((data.full, case), [(group, case) for group in baselines])
    differences = (
        make_difference_cell(make_score_cell(group, metric, key), rual_cell) for group in baselines
    )
    return [("", ""), *zip(differences, intervals, strict=True)]


def _make_mean_cell(group: RunGroup, key: str, divisor: float, digits: int) -> Cell:
    values = [value / divisor for value in group.get_metric_values(key)]
    return Cell(f"{fmean(values):.{digits}f}", fmean(values), None, group) if values else EMPTY_CELL


def build_rerun_table(data: DataResults) -> Table:
    manifest, metrics = data.manifest, data.manifest.metrics
    rows = [
        Row.from_cells(
            get_group_title(group),
            *(make_score_cell(group, metric) for metric in metrics),
            *delta,
            _make_mean_cell(group, "train/parameters", 1e6, 2),
            _make_mean_cell(group, "train/seconds", 1, 0),
            emphasis=group is data.full,
        )
        for group, delta in zip(
            data.models, _compare_with_rual(data, "test", f"test/{metrics[0]}"), strict=True
        )
    ]
    header = [
        "Model",
        *(METRIC_TITLES[metric] for metric in metrics),
        f"Δ {METRIC_TITLES[metrics[0]]}",
        INTERVAL_HEADER,
    ]
    notes = [
        manifest.provenance,
        INTERVAL_NOTE,
        "Only trainable parameters are counted.",
        *data.exclusion_notes,
    ]
    number = 3 if manifest.classes else 2
    title = f"Table {number}. Every model rerun on {data.label}"
    return Table(
        f"table{number}-rerun-{manifest.name}",
        title,
        [*header, "Parameters (M)", "Training (s)"],
        rows,
        notes,
    )


def build_noisy_table(data: DataResults) -> Table:
    metric = data.manifest.metrics[0]
    header = ["Model"]
    cells: list[list[Cell | str]] = [[get_group_title(group)] for group in data.models]
    for severity in SEVERITIES:
        key = f"noisy/{metric}_at_{severity}"
        header += [f"Severity {severity}", f"Δ at {severity}", f"{INTERVAL_HEADER} at {severity}"]
        for row, group, delta in zip(
            cells, data.models, _compare_with_rual(data, f"noisy-{severity}", key), strict=True
        ):
            row += [make_score_cell(group, metric, key), *delta]
    title = f"{METRIC_TITLES[metric]} with blanked words and noisy images on {data.label}"
    rows = [Row.from_cells(*row, emphasis=index == 0) for index, row in enumerate(cells)]
    return Table(f"noisy-{data.manifest.name}", title, header, rows, [INTERVAL_NOTE])


def build_protocol_table(data: DataResults) -> Table:
    metric, all_target = (
        data.manifest.metrics[0],
        ["", *list_targets(data.manifest.auxiliary_modalities)][-1],
    )
    columns = {
        "Clean": "test",
        "Feature noise": f"summary/noise_{all_target}",
        "Frame erasure": "summary/erasure",
        "Random missing": "summary/random_missing",
        "Blanks, pixel noise": "summary/noisy",
        "Text missing": "missing/text",
        "Rest missing": f"missing/{all_target}",
    }
    rows = [
        Row.from_cells(
            get_group_title(group),
            *(make_score_cell(group, metric, f"{key}/{metric}") for key in columns.values()),
            emphasis=group is data.full,
        )
        for group in data.models
    ]
    note = (
        "A curve's score is the mean over its points. All models are evaluated on the same "
        "corruptions."
    )
    title = f"{METRIC_TITLES[metric]} under each protocol on {data.label}"
    return Table(f"protocols-{data.manifest.name}", title, ["Model", *columns], rows, [note])
