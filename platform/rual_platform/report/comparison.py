"""Tables 1 to 4: the study's settings and scores compared with the published ones."""

from collections import defaultdict
from dataclasses import astuple

from rual_core.models.identity import is_section_used
from rual_core.registry import get_model_spec, list_models
from rual_core.registry.builtin import RUAL
from rual_platform.report.cells import EMPTY_CELL, METRIC_TITLES, make_quoted_cell, make_score_cell
from rual_platform.report.document import Cell, Row, Table
from rual_platform.report.published import BENCHMARKS, PUBLISHED
from rual_platform.report.results import DataResults

SCORE_METRICS = ["acc2_non0", "f1_non0", "acc2_has0", "f1_has0", "acc7", "mae", "corr"]
CLASS_METRICS = ["acc", "f1"]


def build_settings_table(datasets: list[DataResults]) -> Table:
    values_by_key: dict[str, dict[str, str]] = defaultdict(dict)
    for data in datasets:
        for key, value in (data.config.to_flat_dict() if data.config else {}).items():
            is_unused = not is_section_used(key, data.manifest)
            if key != "seed" and RUAL.reads_key(key) and not is_unused:
                values_by_key[key][data.manifest.name] = _format_setting(key, value)
    settings = {key: _merge_settings(values) for key, values in values_by_key.items()}
    rows = [
        Row.from_cells(name, key, value or EMPTY_CELL, settings.pop(key, EMPTY_CELL))
        for key, (name, value) in PUBLISHED["settings"].items()
    ]
    notes = ["Our copy of the paper lacks this table, so its column holds what its text states."]
    if settings:
        other_settings = ", ".join(f"{key} = {value}" for key, value in settings.items())
        notes.append(f"Our other settings: {other_settings}.")
    header = ["Setting", "Config key", "Paper (quoted)", "Ours"]
    return Table("table1", "Table 1. Hyperparameters", header, rows, notes)


def _format_setting(key: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)[:12] if key.endswith(".revision") else str(value)


def _merge_settings(value_by_dataset: dict[str, str]) -> str:
    if len(values := set(value_by_dataset.values())) == 1:
        return values.pop()
    return "; ".join(f"{value} on {name}" for name, value in value_by_dataset.items())


def is_benchmark_absent(benchmark: str, datasets: list[DataResults]) -> bool:
    return not any(
        data.manifest.source.benchmark == benchmark and not data.manifest.is_stand_in
        for data in datasets
    )


def build_score_tables(datasets: list[DataResults], is_classification: bool) -> list[Table]:
    """Build Table 2 (regression) or Table 3 (classification), with measured tables first."""
    datasets = [data for data in datasets if bool(data.manifest.classes) == is_classification]
    tables = [
        _build_score_table(is_classification, f"on-{data.manifest.name}", data.label, [data])
        for data in datasets
        if data.manifest.source.benchmark not in BENCHMARKS
    ]
    for name, benchmark in BENCHMARKS.items():
        if name.startswith("mvsa") == is_classification:
            measured = [data for data in datasets if data.manifest.source.benchmark == name]
            tables.append(_build_score_table(is_classification, name, benchmark["title"], measured))
    return sorted(tables, key=lambda table: not table.rows[0].emphasis)


def _build_score_table(
    is_classification: bool, name: str, title: str, datasets: list[DataResults]
) -> Table:
    number, metrics = (3, CLASS_METRICS) if is_classification else (2, SCORE_METRICS)
    if datasets and datasets[0].manifest.is_sims:
        metrics = [*datasets[0].manifest.metrics, "corr"]
    benchmark = BENCHMARKS.get(name, {})
    quoted_rows = benchmark.get("rows", [])
    if not datasets and quoted_rows:
        metrics = [metric for metric in metrics if any(metric in row for row in quoted_rows)]
    rows = [
        Row.from_cells(
            f"RUAL on {data.label}",
            *(make_score_cell(data.full, metric) for metric in metrics),
            "measured",
            emphasis=True,
        )
        for data in datasets
    ]
    notes = [f"{data.manifest.name}: {data.manifest.provenance}" for data in datasets]
    if benchmark:
        if is_benchmark_absent(name, datasets):
            rows.append(
                Row.from_cells(
                    "RUAL on this benchmark", *[EMPTY_CELL] * len(metrics), "data absent"
                )
            )
            notes.append(f"The benchmark's data is absent from this study. {benchmark['get']}")
        unchecked = ", ".join(benchmark["unchecked"])
        notes.append(f"{benchmark.get('about', '')} We have no verified score for {unchecked}.")
    rows += [
        Row.from_cells(
            row["method"],
            *(make_quoted_cell(row.get(metric)) for metric in metrics),
            f"quoted: {row['source']}",
        )
        for row in quoted_rows
    ]
    header = ["Method", *(METRIC_TITLES[metric] for metric in metrics), "Source"]
    return Table(f"table{number}-{name}", f"Table {number}. Scores on {title}", header, rows, notes)


def build_methods_table() -> Table:
    header = [
        "Method",
        "Fusion",
        "Models uncertainty",
        "Handles missing modalities",
        "Robustness evaluation",
    ]
    model_rows = [astuple(get_model_spec(name).card)[:5] for name in list_models()]
    rows = [
        Row([Cell(text) if text else EMPTY_CELL for text in row], row[0] == RUAL.card.title)
        for row in (*model_rows, *PUBLISHED["methods"])
    ]
    note = (
        "Our copy of the paper lacks this table. Each model that we run declares its own row; the "
        "last three are our summaries of methods that we do not. A dash means that we have not "
        "checked. We know too little of MHMF-BERT, MSG-MBA and MVCN to list them."
    )
    return Table("table4", "Table 4. How the methods differ", header, rows, [note])
