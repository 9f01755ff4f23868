"""Predictions as a file, and warnings about their inputs."""

import csv
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rual_core.files import write_atomically
from rual_platform.log import logger
from rual_platform.spreadsheet import escape_formula

SUFFIXES = ".csv", ".jsonl", ".parquet"
PredictionRows = Sequence[dict[str, Any]]


def write_predictions(rows: PredictionRows, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() == ".parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.Table.from_pylist(rows), temporary_path)
        elif path.suffix.lower() == ".jsonl":
            temporary_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        else:
            with temporary_path.open("w", newline="", encoding="utf-8-sig") as file:
                records = (rows[0], *(map(flatten_cell, row.values()) for row in rows))
                csv.writer(file).writerows(
                    [escape_formula(cell) if isinstance(cell, str) else cell for cell in record]
                    for record in records
                )


def log_input_warnings(rows: PredictionRows) -> None:
    for name, count in Counter(name for row in rows for name in row["absent"]).items():
        logger.warning(f"{name} is absent in {count} of {len(rows)} rows.")
    if truncated_count := sum(bool(row["truncated_tokens"]) for row in rows):
        logger.warning(
            f"The text is truncated in {truncated_count} of {len(rows)} rows. "
            "truncated_tokens counts the tokens that the model did not read."
        )


def flatten_cell(cell: Any) -> Any:
    return " | ".join(cell) if isinstance(cell, list) else "" if cell is None else cell
