"""Metrics for a table of predictions. The labels alone determine the scale."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rual_core.data import labels as label_rules
from rual_core.data.cells import normalize_column_name, parse_number
from rual_core.data.importers.roles import ROLES
from rual_core.data.labels import LabelOptions
from rual_core.data.manifest import SCORE_LIMIT, SIMS_LIMIT
from rual_core.data.scripts import detect_script
from rual_core.data.tables import Table, read_table
from rual_core.errors import UserError, prefix_errors
from rual_core.evaluation.metrics import (
    compute_metrics,
    score_classification,
    score_regression,
    score_sims,
)

RUN_COLUMNS = ["id", "group", "label", "prediction"]
PREDICT_COLUMNS = {"id", "prediction", "low", "high", "uncertainty", "absent"}
"""Columns that identify the output of `rual predict` for a regression model."""
SKIPPED_ROWS_KEY = "skipped_unlabeled_rows"
SCALE_FREE_METRICS = "mae", "corr"


def score_file(
    path: Path,
    prediction: str,
    label: str,
    classes: bool | None = None,
    sims: bool = False,
    label_range: tuple[float, float] | None = None,
) -> dict[str, float]:
    """`classes` declares class codes (True) or scores (False). None applies the label rules.

    Rows whose label is empty are not scored. If there are any, SKIPPED_ROWS_KEY counts them.
    """
    options = LabelOptions(classes=bool(classes), label_range=label_range, sims=sims)
    with prefix_errors(path):
        table = read_table(path, [[prediction], [label]])
        columns = normalize_column_name(prediction), normalize_column_name(label)
        table.check_repeated_header(*columns)
        is_labeled = [*map(bool, table.get_texts(columns[1]))]
        if not any(is_labeled):
            raise UserError(f"the column {label!r} is empty in every row, so no row can be scored.")
        metrics = _score_table(table.select_rows(is_labeled), columns, classes, options)
    skipped_count = is_labeled.count(False)
    return metrics | ({SKIPPED_ROWS_KEY: skipped_count} if skipped_count else {})


def _score_table(
    table: Table, columns: tuple[str, str], classes: bool | None, options: LabelOptions
) -> dict[str, float]:
    sims = options.sims
    locations = [f"row {row}" for row in table.rows]
    label_cells = table.read_identifiers(columns[1])
    declares_scores = classes is False or options.declares_scores
    is_classifier_output = not declares_scores and _has_probabilities(table, label_cells)
    if is_classifier_output or (
        label_rules.parse_numeric_labels(label_cells, locations, options) is None
    ):
        return _score_classes(table, columns, locations, options.classes)
    predictions, labels = map(table.get_numbers, columns)
    # A run stores a regression's labels on the ±3 scale, whatever values its split has.
    is_run_table = table.file_format == "parquet" and table.names[:4] == RUN_COLUMNS
    is_run_regression = abs(labels).max() <= SCORE_LIMIT and (
        (is_run_table and (predictions % 1).any()) or PREDICT_COLUMNS.issubset(table.names)
    )
    if not (declares_scores or is_run_regression):
        are_codes = label_rules.are_class_codes(labels, locations)
        if are_codes and not (predictions % 1).any():
            return _score_classes(table, columns, locations, accepts_unknown=False)
        if labels.min() >= 0:
            return _score_without_polarity(predictions, labels)
        sims = _has_chinese_text(table) and label_rules.fits_sims_scale(labels)
    if classes is False and not options.declares_scores and abs(labels).max() > SCORE_LIMIT:
        return _score_without_polarity(predictions, labels)
    limit = SIMS_LIMIT if sims else SCORE_LIMIT
    scale = options.label_range or (-limit, limit)
    label_rules.check_score_range(labels, locations, scale)
    scores = label_rules.rescale_scores(np.stack([predictions, labels]), scale, limit)
    return compute_metrics(score_sims if sims else score_regression, *scores)


def _has_probabilities(table: Table, classes: Sequence[str]) -> bool:
    """Return whether `table` has a p_CLASS column for all of `classes`, as RUAL's outputs do."""
    return all(
        any(
            normalize_column_name(f"p_{name}") in table.names
            for name in (cell, label_rules.normalize_class(cell))
        )
        for cell in set(classes)
    )


def _has_chinese_text(table: Table) -> bool:
    name = table.find_column(ROLES["text"])
    return name is not None and detect_script(map(str, table.iter_cells(name))) == "chinese"


def _score_without_polarity(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    scores = compute_metrics(score_regression, predictions, labels)
    return {name: scores[name] for name in SCALE_FREE_METRICS if name in scores}


def _score_classes(
    table: Table, columns: tuple[str, str], locations: Sequence[str], accepts_unknown: bool
) -> dict[str, float]:
    """A prediction that equals no label is an error unless it is known to be a class."""
    prediction_cells, label_cells = map(table.read_identifiers, columns)
    predictions = label_rules.get_class_keys(prediction_cells, locations)
    labels = label_rules.get_class_keys(label_cells, locations)
    label_names, predicted_names = set(labels), set(predictions)
    examples = sorted(label_names)[:10]
    if not _has_probabilities(table, prediction_cells + label_cells):
        if label_names.isdisjoint(predicted_names):
            raise UserError(
                f"no prediction is one of the labels {examples}: {locations[0]} has "
                f"{prediction_cells[0]!r}. Use the same class names in both columns."
            )
        unpredicted_names = sorted(label_names - predicted_names)[: label_rules.MAX_CLASSES]
        for name in dict.fromkeys(name for name in predictions if name not in label_names):
            is_abbreviation = parse_number(name) is None and any(
                other.startswith(name) or name.startswith(other) for other in unpredicted_names
            )
            if is_abbreviation or not accepts_unknown:
                override = "" if is_abbreviation else ", or pass --classes to count it as wrong"
                raise UserError(
                    f"{locations[predictions.index(name)]}: the prediction {name!r} is none of the "
                    f"labels {examples}. Use the same class names in both columns{override}."
                )
    return compute_metrics(score_classification, np.array(predictions), np.array(labels))
