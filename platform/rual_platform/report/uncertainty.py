"""Uncertainty tables and figures: error ranking, calibration and corruption detection."""

from matplotlib.figure import Figure as MatplotlibFigure

from rual_core.evaluation.cases import COVERAGES, SEVERITIES, TABLE_ERASURE, TABLE_SIGMA
from rual_platform.report.cells import EMPTY_CELL, get_group_title, make_metric_cell
from rual_platform.report.document import Block, Cell, Figure, Row, Table
from rual_platform.report.figures import COLORS, FIGURE_WIDTH, get_means_and_stds, style_axes
from rual_platform.report.results import DataResults, RunGroup

CORRUPTION_TITLES = {
    "missing": "Missing",
    "noise": f"Noise, σ = {TABLE_SIGMA}",
    "erasure": f"Erasure, {TABLE_ERASURE}",
    **{f"noisy_{severity}": f"Raw noise, {severity}" for severity in SEVERITIES},
}


def build_uncertainty_blocks(data: DataResults) -> list[Block]:
    if not (
        models := [
            group for group in data.models if group.get_metric_values("uncertainty/constant/aurc")
        ]
    ):
        return []
    tables = (
        build_table(data, models)
        for build_table in (_build_ranking_table, _build_calibration_table, _build_detection_table)
    )
    return [_draw_risk_figure(data, models), *(table for table in tables if table.rows)]


def _get_reference_title(data: DataResults) -> str:
    return "maximum probability" if data.manifest.classes else "distance from 0"


def _build_ranking_table(data: DataResults, models: list[RunGroup]) -> Table:
    estimator_titles = {"u": "u", "reference": _get_reference_title(data), "constant": "a constant"}
    columns = [
        (metric, estimator) for metric in ("auroc", "aurc") for estimator in estimator_titles
    ]
    rows = [
        Row.from_cells(
            get_group_title(group),
            *(
                make_metric_cell(group, f"uncertainty/{estimator}/{metric}")
                for metric, estimator in columns
            ),
        )
        for group in models
    ]
    header = [
        "Model",
        *(f"{metric.upper()}: {estimator_titles[estimator]}" for metric, estimator in columns),
    ]
    note = (
        "AUROC is for detecting a wrong class or sign. AURC is the area under the risk-coverage "
        "curve; lower is better. A dash marks a model with no uncertainty estimate."
    )
    title = f"How well uncertainty ranks errors on {data.label}"
    return Table(f"ranking-{data.manifest.name}", title, header, rows, [note])


def _build_calibration_table(data: DataResults, models: list[RunGroup]) -> Table:
    classes = data.manifest.classes
    columns = {"ece": "Calibration error"} | ({"brier": "Brier score"} if classes else {})
    columns |= {"coverage": "Coverage at 90%", "size": "Set size" if classes else "Interval width"}
    sources = [
        *((get_group_title(group), group, "model") for group in models),
        ("A constant", models[0], "constant"),
    ]
    rows = [
        Row.from_cells(
            title, *(make_metric_cell(group, f"calibration/{source}/{key}") for key in columns)
        )
        for title, group, source in sources
    ]
    note = "Conformal sets and intervals, and the constant, are fitted to the validation split."
    header, title = ["Model", *columns.values()], f"Calibration on {data.label}"
    return Table(f"calibration-{data.manifest.name}", title, header, rows, [note])


def _build_detection_table(data: DataResults, models: list[RunGroup]) -> Table:
    rows = []
    for group in models:
        for modality in data.manifest.modality_specs:
            for key, estimator in (
                ("auroc", "its u"),
                ("reference_auroc", _get_reference_title(data)),
            ):
                cells: list[Cell] = [
                    make_metric_cell(group, f"detection/{modality}/{corruption}/{key}")
                    for corruption in CORRUPTION_TITLES
                ]
                if any(cell is not EMPTY_CELL for cell in cells):
                    rows.append(Row.from_cells(get_group_title(group), modality, estimator, *cells))
    note = (
        "AUROC for separating corrupted from clean samples; a constant scores 0.5. Raw noise "
        "is QMF's blanks and noisy pixels. It and erasure need `rual evaluate` or --baselines."
    )
    header = ["Model", "Modality", "Doubt", *CORRUPTION_TITLES.values()]
    title = f"Whether uncertainty rises under corruption on {data.label}"
    return Table(f"detection-{data.manifest.name}", title, header, rows, [note])


def _draw_risk_figure(data: DataResults, models: list[RunGroup]) -> Figure:
    column_count = min(4, len(models))
    row_count = -(-len(models) // column_count)
    plot = MatplotlibFigure(
        figsize=(min(FIGURE_WIDTH, 4.5 * column_count), 2.4 * row_count + 0.5), layout="constrained"
    )
    grid = plot.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    estimator_titles = {"u": "u", "reference": _get_reference_title(data), "constant": "a constant"}
    for axes, group in zip(grid, models, strict=False):
        for (estimator, label), color in zip(
            estimator_titles.items(), (*COLORS[:2], "#777777"), strict=True
        ):
            cells = [
                make_metric_cell(group, f"uncertainty/{estimator}/risk_at_{coverage}")
                for coverage in COVERAGES
            ]
            axes.plot(COVERAGES, get_means_and_stds(cells)[0], color=color, label=label)
        style_axes(axes).set_title(get_group_title(group), fontsize=10)
    for axes in grid[len(models) :]:
        axes.remove()
    plot.supxlabel("fraction of samples covered, least uncertain first", fontsize=10)
    plot.supylabel("error rate" if data.manifest.classes else "MAE", fontsize=10)
    grid[0].legend(frameon=False, fontsize=8)
    return Figure(f"risk-{data.manifest.name}", f"Risk against coverage on {data.label}", plot)
