"""The report's sections, in the paper's order."""

from datetime import UTC, datetime

from rual_core.evaluation.intervals import SINGLE_SEED
from rual_platform.report.ablation import (
    build_ablation_tables,
    build_inactive_notices,
    build_mechanism_table,
)
from rual_platform.report.baselines import (
    build_noisy_table,
    build_protocol_table,
    build_rerun_table,
)
from rual_platform.report.cells import EMPTY_CELL, METRIC_TITLES, make_score_cell
from rual_platform.report.comparison import (
    build_methods_table,
    build_score_tables,
    build_settings_table,
    is_benchmark_absent,
)
from rual_platform.report.document import Block, Document, Notice, Row, Section, Table
from rual_platform.report.figures import draw_noise_figure, draw_weight_figure
from rual_platform.report.published import BENCHMARKS
from rual_platform.report.results import DataResults, StudyResults
from rual_platform.report.robustness import (
    build_corruption_table,
    build_curve_table,
    build_quoted_weight_table,
    build_signal_table,
    build_weight_table,
)
from rual_platform.report.uncertainty import build_uncertainty_blocks
from rual_platform.tracking.data_status import format_replaced_warning

SUMMARY = (
    "Our scores are means ± standard deviations over seeds, on the test split unless marked, and "
    "link to their runs. Each run is scored at its best validation epoch. Accuracy and F1 are "
    "percentages. “non0” excludes samples labeled 0, and “has0” counts them as positive."
)
COMPARISON = (
    "Quoted rows were not rerun here, and their features and selection rules differ from ours. "
    "The paper does not say which Acc2 it reports; we list it under non0, like its baselines. "
    "Scores on MVSA's two splits cannot be compared."
)
RERUN = "Every model here has the same data, encoders, training loop and epoch selection."
ABLATIONS = (
    "Each row disables one module. Removing GMHA also removes u, and removing UWL also rescales "
    "the loss, so two controls separate those effects. The paper says that removing GMHA hurts "
    "most; our copy lacks its numbers."
)
ROBUSTNESS = (
    "The trained model is unchanged and text stays clean. Noise is added to the non-padding "
    "steps of standardized features. A missing modality is two zero vectors. The paper says "
    "that scores stay close to the clean ones; our copy lacks its numbers."
)
UNCERTAINTY = (
    "The paper does not measure this. Each model's uncertainty is compared with two references: "
    "one derived from its prediction alone, and a constant."
)


def build_document(results: StudyResults) -> Document:
    datasets = results.datasets
    trained = [data for data in datasets if data.full.runs]
    inactive_notices = build_inactive_notices(datasets, for_ablations=False)
    verdict = f"{'A' if inactive_notices else 'No'} module was inactive in the full model's runs."
    sections = [
        Section("Summary", SUMMARY, _build_summary_blocks(results)),
        Section("Settings", "", [build_settings_table(datasets)]),
        Section(
            "Comparison",
            COMPARISON,
            [
                *build_score_tables(datasets, False),
                *build_score_tables(datasets, True),
                build_methods_table(),
            ],
        ),
        Section("Ablations", ABLATIONS, build_ablation_tables(datasets)),
        Section(
            "Robustness",
            ROBUSTNESS,
            _build_robustness_blocks(
                [data for data in trained if data.manifest.auxiliary_modalities]
            ),
        ),
    ]
    if compared := [data for data in datasets if len(data.models) > 1 or data.exclusion_notes]:
        search = results.study.search
        tuning = (
            f"Each had {search} on validation data." if search else "None was tuned for this study."
        )
        tables = (
            build_table(data)
            for data in compared
            for build_table in (build_rerun_table, build_noisy_table, build_protocol_table)
        )
        sections.insert(3, Section("Baselines, rerun", f"{RERUN} {tuning}", list(tables)))
    if blocks := [block for data in datasets for block in build_uncertainty_blocks(data)]:
        sections.append(Section("Uncertainty", UNCERTAINTY, blocks))
    if trained:
        sections.append(
            Section(
                "Were the modules active?",
                verdict,
                [
                    build_mechanism_table(trained),
                    *inactive_notices,
                    *build_inactive_notices(datasets, for_ablations=True),
                ],
            )
        )
    return Document("RUAL: the paper's tables, rerun", _format_byline(results), sections, results)


def _format_byline(results: StudyResults) -> str:
    runs, study = [run for group in results.groups for run in group.runs], results.study
    parts = [
        f"{study.profile} profile",
        f"{study.seeds} seed{'s' * (study.seeds > 1)}",
        f"{len(runs)} run{'s' * (len(runs) != 1)}",
    ]
    if runs:
        parts += sorted({run.data.tags["hardware"] for run in runs})
        parts.append(f"code {', '.join(sorted({run.data.tags['code_version'] for run in runs}))}")
        parts.append(
            f"{datetime.fromtimestamp(max(run.info.end_time for run in runs) / 1000, UTC):%Y-%m-%d}"
        )
    return " · ".join(parts)


def _build_summary_blocks(results: StudyResults) -> list[Block]:
    blocks: list[Block] = []
    rows = []
    for data in results.datasets:
        manifest, metric = data.manifest, data.manifest.metrics[0]
        if data.is_replaced:
            blocks.append(Notice(format_replaced_warning(manifest.name, manifest.fingerprint)))
        if manifest.source.origin == "generated":
            warning = "is generated data. Its scores only test the pipeline."
            blocks.append(Notice(f"{manifest.name} {warning}"))
        elif manifest.is_stand_in:
            warning = "is not a published file, so its scores are not benchmark results."
            blocks.append(Notice(f"{manifest.name} {warning} {manifest.source.note}"))
        if data.config and (count := _count_truncated_texts(data)):
            limit = f"text.max_tokens = {data.config.text.max_tokens}"
            blocks.append(Notice(f"{count} texts of {manifest.name} were truncated at {limit}."))
        scores = (
            make_score_cell(data.full, metric, f"valid/{metric}"),
            make_score_cell(data.full, metric),
        )
        rows.append(
            Row.from_cells(
                manifest.name,
                manifest.provenance,
                manifest.sizes,
                METRIC_TITLES[metric],
                *scores,
                emphasis=True,
            )
        )
    if any(
        data.config and not data.config.text.finetune and data.manifest.has_text
        for data in results.datasets
    ):
        blocks.append(
            Notice("The text encoder is frozen here, while the quoted methods mostly fine-tune it.")
        )
    if unfinished_count := sum(
        group.planned_run_count - len(group.runs) for group in results.groups
    ):
        blocks.append(
            Notice(
                f"{unfinished_count} planned runs failed or are unfinished. Affected cells show n."
            )
        )
    if results.study.seeds == 1:
        blocks.append(
            Notice(f"This report has no intervals and claims no difference. {SINGLE_SEED}")
        )
    blocks += build_inactive_notices(results.datasets, for_ablations=False)
    for name, benchmark in BENCHMARKS.items():
        if is_benchmark_absent(name, results.datasets):
            rows.append(
                Row.from_cells(benchmark["title"], f"Absent. {benchmark['get']}", *[EMPTY_CELL] * 4)
            )
    header = ["Data set", "Source", "Train / valid / test", "Metric", "Validation", "Test"]
    return [*blocks, Table("summary", "Data and headline scores", header, rows)]


def _count_truncated_texts(data: DataResults) -> int:
    metrics = data.full.runs[0].data.metrics
    return int(sum(value for key, value in metrics.items() if key.startswith("truncated/")))


def _build_robustness_blocks(datasets: list[DataResults]) -> list[Block]:
    if not datasets:
        absent = "Tables 7 and 8 and Figs. 3 and 4 need finished runs on data with more than text."
        return [Notice(absent), build_quoted_weight_table()]
    return [
        *(build_corruption_table(data, noise) for noise in (True, False) for data in datasets),
        *(build_signal_table(data) for data in datasets if data.manifest.media),
        draw_noise_figure(datasets),
        *map(build_curve_table, datasets),
        draw_weight_figure(datasets),
        *map(build_weight_table, datasets),
        build_quoted_weight_table(),
    ]
