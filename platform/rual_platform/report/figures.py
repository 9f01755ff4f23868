"""Figs. 3 and 4."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as MatplotlibFigure

from rual_core.evaluation.cases import SIGMAS, get_weight_key
from rual_platform.report.cells import METRIC_TITLES, make_metric_cell
from rual_platform.report.document import Cell, Figure
from rual_platform.report.results import DataResults
from rual_platform.report.robustness import (
    build_curve_table,
    get_scenario_titles,
    get_weight_signals,
)

# Okabe and Ito's colorblind-safe palette. The text modality uses the first color.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
MARKERS = "osD^v"
FIGURE_WIDTH = 9.0


def draw_noise_figure(datasets: list[DataResults]) -> Figure:
    column_count = min(2, len(datasets))
    row_count = math.ceil(len(datasets) / column_count)
    plot = MatplotlibFigure(
        figsize=(FIGURE_WIDTH if column_count > 1 else 5.5, 3.1 * row_count), layout="constrained"
    )
    for subplot_number, data in enumerate(datasets, 1):
        axes = style_axes(plot.add_subplot(row_count, column_count, subplot_number))
        for index, row in enumerate(build_curve_table(data).rows):
            mean, std = get_means_and_stds(row.cells[1:])
            color, marker = COLORS[(index + 1) % len(COLORS)], MARKERS[index % len(MARKERS)]
            axes.plot(
                SIGMAS, mean, color=color, marker=marker, markersize=4, label=row.cells[0].text
            )
            axes.fill_between(SIGMAS, mean - std, mean + std, color=color, alpha=0.12, linewidth=0)
        f1_title = METRIC_TITLES[data.manifest.metrics[1]]
        axes.set(xlabel="noise σ", ylabel=f"{f1_title} (%)", xticks=SIGMAS)
        axes.set_title(data.label, fontsize=11)
        axes.legend(frameon=False, fontsize=9)
    note = (
        "A seed's score is the mean of three draws. Bands are ± one standard deviation over seeds."
    )
    return Figure("fig3", "Fig. 3. F1 against the strength of noise", plot, [note])


def draw_weight_figure(datasets: list[DataResults]) -> Figure:
    plot = MatplotlibFigure(figsize=(FIGURE_WIDTH, 2.9 * len(datasets)), layout="constrained")
    for subfigure, data in zip(
        plot.subfigures(len(datasets), squeeze=False)[:, 0], datasets, strict=True
    ):
        subfigure.suptitle(data.label, fontsize=11)
        titles, modalities = (
            get_scenario_titles(data),
            list(data.manifest.modality_specs),
        )
        for axes, (panel, signals) in zip(
            subfigure.subplots(1, 3), get_weight_signals(data).items(), strict=True
        ):
            width = 0.8 / max(1, len(signals))
            for index, (name, signal) in enumerate(signals.items()):
                mean, std = get_means_and_stds(
                    [
                        make_metric_cell(data.full, get_weight_key(scenario, signal))
                        for scenario in titles
                    ]
                )
                color = (
                    COLORS[modalities.index(name) % len(COLORS)]
                    if name in modalities
                    else "#777777"
                )
                positions = np.arange(len(titles)) - 0.4 + width * (index + 0.5)
                axes.bar(
                    positions,
                    mean,
                    width * 0.92,
                    yerr=std,
                    color=color,
                    label=name,
                    error_kw={"linewidth": 0.8},
                )
            style_axes(axes).set_ylim(0, 1.05)
            axes.set_xticks(
                range(len(titles)), [title.replace(" ", "\n", 1) for title in titles.values()]
            )
            axes.set_title(panel, fontsize=10)
        subfigure.legend(
            *subfigure.axes[0].get_legend_handles_labels(),
            loc="outside right center",
            frameon=False,
            fontsize=9,
        )
    note = (
        "The proxy, (1 − u_m) / Σ(1 − u), is ours. It gives a missing modality 0 even before "
        "training, so the weights that the model applies are shown too: UACCL's attention and γ. "
        "With one auxiliary modality, that attention is always 1."
    )
    return Figure("fig4", "Fig. 4. Modality weights on the test split", plot, [note])


def get_means_and_stds(cells: list[Cell]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([cell.mean for cell in cells], float), np.array(
        [cell.std or 0 for cell in cells]
    )


def style_axes(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=9)
    return axes
