"""Ablation tables (Tables 5 and 6) and diagnostics of whether each module was active."""

from collections import Counter

from rual_core.registry.builtin import RUAL
from rual_platform.report.cells import (
    make_metric_cell,
)
from rual_platform.report.comparison import is_benchmark_absent
from rual_platform.report.differences import ScoreRow, build_difference_table
from rual_platform.report.document import Block, Notice, Row, Table
from rual_platform.report.published import BENCHMARKS
from rual_platform.report.results import DataResults
from rual_platform.tracking.run_log import get_run_config

VARIANT_TITLES = {
    "full": "RUAL",
    "no-gmha": "without GMHA",
    "no-uaccl": "without UACCL",
    "no-uwl": "without UWL",
    "no-usd": "without U-SD",
    "mean-pooling-keep-u": "control: mean pooling, u kept",
    "batch-mean-weight": "control: batch-mean weight",
}


TABLE_NUMBERS = {"mosi": 5, "mosei": 6}


def build_ablation_tables(datasets: list[DataResults]) -> list[Block]:
    absence_notices = [
        Notice(f"Table {number}. Ablations on {BENCHMARKS[name]['title']}: the data is absent.")
        for name, number in TABLE_NUMBERS.items()
        if is_benchmark_absent(name, datasets)
    ]
    unimodal_tables = (_build_unimodal_table(data) for data in datasets if data.unimodal_groups)
    return [*map(_build_ablation_table, datasets), *unimodal_tables, *absence_notices]


def _build_ablation_table(data: DataResults) -> Block:
    manifest = data.manifest
    if len(data.variants) == 1:
        return Notice(f"{data.label}: the ablations were not part of this study.")
    number = TABLE_NUMBERS.get(manifest.source.benchmark or "", 5)
    rows = [ScoreRow(VARIANT_TITLES[variant], group) for variant, group in data.variants.items()]
    title = f"Table {number}. Ablations on {data.label}"
    return build_difference_table(f"table{number}", title, "Variant", rows)


def _build_unimodal_table(data: DataResults) -> Table:
    rows = [ScoreRow(" + ".join(data.manifest.modality_specs), data.full)]
    rows += [ScoreRow(f"{name} only", group) for name, group in data.unimodal_groups.items()]
    title, note = (
        f"Each modality alone on {data.label}",
        "Each row is RUAL, trained on those inputs.",
    )
    return build_difference_table("modalities", title, "Modalities", rows, note)


def build_mechanism_table(datasets: list[DataResults]) -> Table:
    modalities = list(
        dict.fromkeys(name for data in datasets for name in data.manifest.modality_specs)
    )
    rows = [
        Row.from_cells(
            data.label,
            make_metric_cell(data.full, "train/usd_pass_rate", percent=True),
            *(make_metric_cell(data.full, f"train/u_{name}") for name in modalities),
            make_metric_cell(data.full, "train/gamma"),
        )
        for data in datasets
    ]
    header = ["Data set", "Passing τ (%)", *(f"u {name}" for name in modalities), "γ"]
    note = "Means over every training epoch of the full model. Only samples that pass τ reach U-SD."
    return Table("mechanism", "The uncertainty mechanism during training", header, rows, [note])


def build_inactive_notices(datasets: list[DataResults], for_ablations: bool) -> list[Notice]:
    """Report inactive modules in the full model's runs, or in the others if `for_ablations`."""
    return [
        Notice(
            f"{data.label}, {VARIANT_TITLES[variant]}, {count} of {len(group.runs)} runs: {finding}"
        )
        for data in datasets
        for variant, group in data.variants.items()
        if (group is not data.full) == for_ablations
        for finding, count in Counter(
            finding
            for run in group.runs
            for finding in RUAL.diagnose(get_run_config(run), data.manifest, run.data.metrics)
        ).items()
    ]
