"""`rual report` and `rual compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rual_platform import api
from rual_platform.cli.options import Json, Out, Storage
from rual_platform.cli.terminal import make_table, print_json, stdout
from rual_platform.results import ComparisonResult


def run_report_command(
    study_id: Annotated[
        str | None, Argument(help="A study's MLflow id. [default: the latest]")
    ] = None,
    out: Out = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Redraw a study's report from MLflow."""
    print_report_path(api.write_report(study_id, out=out), json)


def run_compare_command(
    groups: Annotated[
        list[str],
        Argument(help="Variants, models, or run ids between commas. The first is the reference."),
    ],
    data: Annotated[str | None, Option(help="Where a name has runs on several datasets.")] = None,
    metric: Annotated[str | None, Option(help="[default: acc, or acc2_non0]")] = None,
    on: Annotated[
        str, Option(help="test, valid, or a corrupted case such as noisy-5 or missing-text.")
    ] = "test",
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Say whether runs differ by more than the noise of seeds and of the sample."""
    result = api.compare_runs(*groups, data=data, metric=metric, on=on)
    if json:
        print_json(result.model_dump())
    else:
        _print_comparison(result)


def print_report_path(page: Path | None, json: bool) -> None:
    if json:
        print_json({"report": page and str(page)})
    elif page:
        stdout.print(f"Report: {page}")


def _print_comparison(result: ComparisonResult) -> None:
    rows = [
        [group.name[:16], group.profile, len(group.run_ids), group.mean]
        for group in (result.reference, *result.comparisons)
    ]
    for row, group in zip(rows[1:], result.comparisons, strict=True):
        interval = "none" if group.low is None else f"{group.low:+.4f} to {group.high:+.4f}"
        row += [f"{group.value:+.4f}", interval + " *" * group.distinguishable]
    data_label = result.data + " (replaced)" * (result.data_status == "replaced")
    stdout.print(f"{result.metric} on {data_label}, {result.on}. {result.provenance}")
    if result.data_status == "unknown":
        stdout.print(f"The runs' data has the fingerprint {result.data_fingerprint}.")
    stdout.print(make_table(["", "profile", "seeds", "mean", "difference", "95% interval"], rows))
    for group in result.comparisons:
        settings = ", ".join(f"{key}={value}" for key, value in group.differs.items())
        stdout.print(f"{group.name[:16]} differs in: {settings or 'nothing'}.")
    for reason in dict.fromkeys(group.reason for group in result.comparisons):
        stdout.print(
            reason
            or f"* is distinguishable from the noise of seeds and {result.resampled}. "
            "The 95% level holds for all intervals together."
        )
