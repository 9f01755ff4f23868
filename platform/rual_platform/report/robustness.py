"""Tables 7 and 8, and the data tables of Figs. 3 and 4."""

from rual_core.evaluation.cases import (
    ALL,
    SIGMAS,
    TABLE_SIGMA,
    RobustnessCase,
    get_scenarios,
    get_weight_key,
    list_signal_cases,
    list_targets,
)
from rual_platform.report.cells import (
    METRIC_TITLES,
    make_metric_cell,
    make_quoted_cell,
    make_score_cell,
)
from rual_platform.report.differences import ScoreRow, build_difference_table
from rual_platform.report.document import Row, Table
from rual_platform.report.published import PUBLISHED
from rual_platform.report.results import DataResults

SIGNAL_TITLES = {
    "snr": "white noise at {} dB SNR",
    "blur": "blur, σ = {}% of the frame",
    "occlusion": "{}% of the frame occluded",
    "dropped_frames": "{}% of the frames dropped",
    "asr": "text from speech recognition",
}


def get_target_title(data: DataResults, target: str) -> str:
    return " + ".join(data.manifest.auxiliary_modalities) if target == ALL else target


def build_corruption_table(data: DataResults, is_noise: bool) -> Table:
    rows = [ScoreRow("clean", data.full)]
    for target in list_targets(data.manifest.auxiliary_modalities):
        case = RobustnessCase(target, TABLE_SIGMA if is_noise else None)
        label = f"{'noisy' if is_noise else 'missing'} {get_target_title(data, target)}"
        rows.append(ScoreRow(label, data.full, case.name, case.get_metric_key("{}")))
    number, subject = (
        (7, f"Gaussian noise at σ = {TABLE_SIGMA}") if is_noise else (8, "Missing modalities")
    )
    title = f"Table {number}. {subject} on {data.label}"
    return build_difference_table(f"table{number}", title, "Input", rows)


def build_signal_table(data: DataResults) -> Table:
    rows = [ScoreRow("clean", data.full)]
    for case in list_signal_cases(data.manifest):
        label, key_format = (
            SIGNAL_TITLES[case.protocol].format(case.level),
            f"signal/{case.name}/{{}}",
        )
        rows.append(ScoreRow(label, data.full, f"signal-{case.name}", key_format))
    note = "The clips themselves are corrupted and encoded again. The paper does not test this."
    title = f"Faults of the raw signal on {data.label}"
    return build_difference_table("signal", title, "Input", rows, note)


def build_curve_table(data: DataResults) -> Table:
    f1 = data.manifest.metrics[1]
    rows = [
        Row.from_cells(
            get_target_title(data, target),
            *(
                make_score_cell(data.full, f1, RobustnessCase(target, sigma).get_metric_key(f1))
                for sigma in SIGMAS
            ),
        )
        for target in list_targets(data.manifest.auxiliary_modalities)
    ]
    header = ["Noise on", *(f"σ = {sigma}" for sigma in SIGMAS)]
    return Table(
        f"fig3-{data.manifest.name}", f"{METRIC_TITLES[f1]} against σ on {data.label}", header, rows
    )


def get_weight_signals(data: DataResults) -> dict[str, dict[str, str]]:
    """Return, for each panel of Fig. 4, a mapping from series name to signal key."""
    modalities = list(data.manifest.modality_specs)
    return {
        "Our proxy weight": {name: f"proxy_{name}" for name in modalities},
        "UACCL's attention": {name: f"attention_{name}" for name in modalities[1:]},
        "Gate γ": {"γ": "gamma"},
    }


def get_scenario_titles(data: DataResults) -> dict[str, str]:
    missing = get_scenarios(data.manifest.auxiliary_modalities)["missing"].target
    return {
        "clean": "clean",
        "noisy": f"noisy (σ = {TABLE_SIGMA})",
        "missing": f"{missing} missing",
    }


def build_weight_table(data: DataResults) -> Table:
    titles = get_scenario_titles(data)
    rows = [
        Row.from_cells(
            panel if signal == "gamma" else f"{panel}: {name}",
            *(make_metric_cell(data.full, get_weight_key(scenario, signal)) for scenario in titles),
        )
        for panel, signals in get_weight_signals(data).items()
        for name, signal in signals.items()
    ]
    title = f"Modality weights on {data.label}"
    return Table(f"fig4-{data.manifest.name}", title, ["Quantity", *titles.values()], rows)


def build_quoted_weight_table() -> Table:
    rows = [
        Row.from_cells(
            name,
            *(make_quoted_cell(values.get(scenario)) for scenario in ("clean", "noisy", "missing")),
        )
        for name, values in PUBLISHED["weights"].items()
    ]
    note = "The paper does not define these weights, and its last column sums to 0.80."
    title = "The paper's modality weights on CMU-MOSEI (quoted)"
    return Table(
        "fig4-quoted", title, ["Modality", "clean", "noisy", "audio missing"], rows, [note]
    )
