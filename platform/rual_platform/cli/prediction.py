"""`rual predict` and `export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rual_core.errors import UserError
from rual_platform import api
from rual_platform.cli import options
from rual_platform.cli.data import parse_file_options
from rual_platform.cli.terminal import make_table, print_json, stdout
from rual_platform.prediction.output import (
    SUFFIXES,
    PredictionRows,
    flatten_cell,
    write_predictions,
)
from rual_platform.workspace import check_persistent

MAX_PRINTED_ROWS = 20
PRINTED_COLUMNS = "id", "prediction", "set", "low", "high", "uncertainty"


def run_predict_command(
    model: Annotated[str, Argument(help="A run's id, or a directory from `rual export`.")],
    file: Annotated[Path | None, Argument(help="A clip, or rows in any importable layout.")] = None,
    text: Annotated[str | None, Option(help="One text, or the transcript of a clip.")] = None,
    image: Annotated[Path | None, Option(help="One image, instead of a file.")] = None,
    coverage: Annotated[
        float, Option(help="How often the interval or class set should hold the label.")
    ] = 0.9,
    out: Annotated[
        Path | None,
        Option(
            dir_okay=False,
            callback=check_persistent,
            help="A .csv, .jsonl or .parquet file to write.",
        ),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Draw the first 100 rows' attention on a web page.")
    ] = False,
    labels: options.Labels = None,
    intervals: options.Intervals = None,
    features: options.Features = None,
    column: options.Columns = None,
    ignore: options.Ignore = None,
    no_header: options.NoHeader = False,
    media: options.Media = None,
    images: options.Images = None,
    skip_invalid: options.SkipInvalid = False,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Score new rows, with each modality's reliability and a conformal interval or class set."""
    from rual_core.data.media import MEDIA_SUFFIXES

    inputs = ("text", text), ("image", image)
    row: dict[str, Any] = {key: value for key, value in inputs if value is not None}
    if file and row and file.suffix.lower() in MEDIA_SUFFIXES:
        row, file = row | {"id": file.stem, "media": file}, None
    if bool(file) == bool(row):
        raise UserError("Give either a FILE, or --text, --image or both. A clip may have --text.")
    if out and out.suffix.lower() not in SUFFIXES:
        raise UserError(f"--out must end in one of {', '.join(SUFFIXES)}.")
    if out and file and out.resolve() == file.resolve():
        raise UserError("--out would overwrite the input file. Name another file.")
    if not 0 < coverage < 1:
        raise UserError("--coverage must be between 0 and 1, as 0.9 is.")
    if (path := file or image) and not path.exists():
        raise UserError(f"{path} does not exist.")
    file_options = parse_file_options(
        labels, intervals, features, column, ignore, no_header, media, images, skip_invalid
    )
    from rual_platform.prediction.command import predict_rows

    rows, page = predict_rows(model, file or row, coverage, explain, file_options)
    if out:
        write_predictions(rows, out)
    if json:
        explanation = {"explanation": str(page)} if page else {}
        print_json({"coverage": coverage, "rows": rows} | explanation)
        return
    print_predictions(rows)
    if page:
        stdout.print(f"Attention: {page}")


def run_export_command(
    run_id: Annotated[str, Argument(help="The id that `rual train` printed.")],
    directory: Annotated[Path, Argument(help="A new or empty directory.")],
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Write a run as one self-contained directory, which is also an MLflow model."""
    path = api.export_run(run_id, directory)
    if json:
        print_json({"export": str(path)})
    else:
        stdout.print(f"Export: {path}")


def print_predictions(rows: PredictionRows) -> None:
    has_truncation = any(row["truncated_tokens"] for row in rows)
    printed = [_format_row(row, has_truncation) for row in rows[:MAX_PRINTED_ROWS]]
    table = make_table(list(printed[0]), (list(row.values()) for row in printed))
    stdout.print(table, soft_wrap=False)
    if len(rows) > MAX_PRINTED_ROWS:
        stdout.print(
            f"The first {MAX_PRINTED_ROWS} of {len(rows)} rows. --out or --json gives all."
        )


def _format_row(row: dict[str, Any], has_truncation: bool) -> dict[str, Any]:
    """The reliabilities share a column, so that the table fits a narrow terminal."""
    values = {key: value for key, value in row.items() if value is not None}
    cells = {key: flatten_cell(values[key]) for key in PRINTED_COLUMNS if key in values}
    cells["reliability"] = ", ".join(
        f"{name} {value:.2f}"
        for key, value in values.items()
        if (name := key.removeprefix("reliability_")) != key and name not in row["absent"]
    )
    return cells | ({"truncated_tokens": row["truncated_tokens"]} if has_truncation else {})
