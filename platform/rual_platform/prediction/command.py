"""Predicting a file or a single row with a run or an export."""

from collections.abc import Mapping
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rual_core.errors import UserError
from rual_core.prediction import Predictor
from rual_platform.prediction.explain import MAX_ROWS, write_explanation
from rual_platform.prediction.exports import get_export_directory
from rual_platform.prediction.output import PredictionRows, log_input_warnings


def predict_rows(
    model: str,
    source: Path | Mapping[str, Any],
    coverage: float,
    explain: bool,
    file_options: Mapping[str, Any],
) -> tuple[PredictionRows, Path | None]:
    """Return the predictions and, with `explain`, the page that draws their attention."""
    predictor = Predictor(get_export_directory(model))
    with (
        predictor.read_file(source, **file_options)
        if isinstance(source, Path)
        else nullcontext(predictor.parse_rows([source]))
    ) as samples:
        remaining = iter(samples)
        if not (first_samples := list(islice(remaining, MAX_ROWS))):
            raise UserError("it has no rows.")
        if explain:
            predictor.attention(first_samples[0])  # refuse a model without attention at once
        rows = predictor.predict_samples(chain(first_samples, remaining), coverage)
    log_input_warnings(rows)
    return rows, write_explanation(predictor, first_samples, rows) if explain else None
