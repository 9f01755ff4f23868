"""`rual score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rual_platform.cli.options import Json
from rual_platform.cli.terminal import make_table, print_json, stdout


def run_score_command(
    file: Annotated[Path, Argument(help="A CSV, TSV, Parquet or JSON Lines table.")],
    prediction: Annotated[str, Option(help="The column of predictions.")] = "prediction",
    label: Annotated[str, Option(help="The column of true labels.")] = "label",
    classes: Annotated[
        bool | None,
        Option("--classes/--scores", help="What numbers are. [default: inferred from the labels]"),
    ] = None,
    sims: Annotated[bool, Option("--sims", help="Use CH-SIMS's metrics.")] = False,
    label_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Both columns are scores on this scale, mapped to ±3."),
    ] = None,
    json: Json = False,
) -> None:
    """Score anyone's predictions with MMSA's metric definitions."""
    from rual_core.evaluation.score import score_file

    metrics = score_file(file, prediction, label, classes, sims, label_range)
    if json:
        print_json(metrics)
    else:
        stdout.print(make_table(["", ""], metrics.items()))
