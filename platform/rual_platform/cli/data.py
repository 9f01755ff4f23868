"""`rual data`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from rual_core.data.manifest import Manifest
from rual_core.errors import UserError
from rual_core.sections import DEFAULT_WHISPER
from rual_platform.cli import options
from rual_platform.cli.data_tables import make_dataset_tables
from rual_platform.cli.options import Json, Storage
from rual_platform.cli.terminal import make_table, print_json, stderr, stdout
from rual_platform.log import Progress, ThrottledLogger, end_progress, logger

if TYPE_CHECKING:
    from rual_core.data.store import Dataset

app = Typer(help="Import and inspect datasets.", no_args_is_help=True)

PROGRESS_TASK_ID = "import"
COLUMNS_PREFIX = "columns:"
Replace = Annotated[bool, Option("--replace", help="Overwrite a dataset of this name.")]


@app.command("import")
def run_import_command(
    path: Annotated[Path, Argument(help="A pickle, a table, a directory or a zip.")],
    name: Annotated[str, Option(help="What --data will call it.")],
    splits: Annotated[
        Path | None, Option(help="For MVSA: the directory of QMF's or CLMLF's split files.")
    ] = None,
    labels: options.Labels = None,
    intervals: options.Intervals = None,
    features: options.Features = None,
    column: options.Columns = None,
    ignore: options.Ignore = None,
    no_header: options.NoHeader = False,
    media: options.Media = None,
    images: options.Images = None,
    skip_invalid: options.SkipInvalid = False,
    transcribe: Annotated[
        bool, Option("--transcribe", help="Transcribe the clips of rows that have no text.")
    ] = False,
    transcriber: Annotated[
        str | None,
        Option(metavar="MODEL", help=f"The model of --transcribe. [default: {DEFAULT_WHISPER}]"),
    ] = None,
    classes: Annotated[bool, Option("--classes", help="Every distinct label is a class.")] = False,
    label_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Labels are scores on this scale, to be mapped to ±3."),
    ] = None,
    sims: Annotated[
        bool, Option("--sims", help="Labels are scores within ±1, with CH-SIMS's metrics.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="The seed of a generated split.")] = 0,
    note: Annotated[str, Option(help="A sentence that reports print beside its results.")] = "",
    replace: Replace = False,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Convert a file to the store. Its layout is recognized from its contents."""
    from rual_core.data.importers import import_dataset

    import_options = parse_file_options(
        labels, intervals, features, column, ignore, no_header, media, images, skip_invalid
    )
    import_options |= {"classes": classes, "label_range": label_range, "sims": sims, "seed": seed}
    import_options |= {"transcribe": transcribe, "transcriber": transcriber}
    progress_logger = ThrottledLogger()

    def report_progress(task: str, completed_count: int, total_count: int) -> None:
        progress = Progress(PROGRESS_TASK_ID, task, completed_count, total_count)
        progress_logger.log(f"{task}: {completed_count} of {total_count}", progress)

    try:
        dataset = import_dataset(
            path, name, splits, note, replace, on_progress=report_progress, **import_options
        )
    finally:
        end_progress(PROGRESS_TASK_ID)
    _print_dataset(dataset, json)


def parse_file_options(
    labels: Path | None,
    intervals: Path | None,
    features: list[str] | None,
    column: list[str] | None,
    ignore: list[str] | None,
    no_header: bool = False,
    media: Path | None = None,
    images: Path | None = None,
    skip_invalid: bool = False,
) -> dict[str, Any]:
    """Convert the options that `predict` shares into the importers' arguments."""
    roles = [_split_assignment(argument) for argument in column or []]
    if not all(role for role, _ in roles) or len(dict(roles)) < len(roles):
        raise UserError("--column takes ROLE=NAME, once for each role, as in text=Tweet.")
    from rual_core.data.importers.vector_cells import resolve_path

    feature_files, feature_columns = [], {}
    for name, value in map(_split_assignment, features or []):
        if not value.startswith(COLUMNS_PREFIX):
            feature_files.append((name, resolve_path(Path(), value)))
        elif name and name not in feature_columns:
            feature_columns[name] = value.removeprefix(COLUMNS_PREFIX).split(",")
        else:
            raise UserError("--features takes NAME=columns:A,B once for each modality name.")
    return {
        "labels": labels,
        "intervals": intervals,
        "features": feature_files,
        "feature_columns": feature_columns,
        "column": dict(roles),
        "ignore": ignore or (),
        "no_header": no_header,
        "media": media,
        "images": images,
        "skip_invalid": skip_invalid,
        "on_warning": logger.warning,
    }


def _split_assignment(argument: str) -> tuple[str | None, str]:
    key, equals, value = argument.partition("=")
    return (key.lower(), value) if equals and key.isidentifier() else (None, argument)


@app.command("fetch")
def run_fetch_command(
    benchmark: Annotated[str, Argument(help="mosi or mosei.")],
    name: Annotated[str | None, Option(help="[default: the benchmark's]")] = None,
    url: Annotated[str | None, Option(help="[default: a mirror on Hugging Face]")] = None,
    sha256: Annotated[str | None, Option(help="[default: the publisher's]")] = None,
    replace: Replace = False,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Download MMSA's aligned pickle of a benchmark, check it, and import it."""
    from rual_platform.downloads import fetch_benchmark

    _print_dataset(
        fetch_benchmark(benchmark, url, name=name, checksum=sha256, replace=replace), json
    )


@app.command("list")
def run_list_command(storage: Storage = None, json: Json = False) -> None:
    """List the datasets."""
    from rual_core.data.catalog import list_imported_datasets, load_readable_manifests
    from rual_core.data.demo import DEMO

    manifests = load_readable_manifests(
        [DEMO, *list_imported_datasets()],
        lambda error: stderr.print(f"Not listed: {error}"),
    )
    if json:
        print_json([_serialize_manifest(data) for data in manifests])
    else:
        rows = [(data.name, data.sizes, data.modalities, data.provenance) for data in manifests]
        stdout.print(
            make_table(["name", "train / valid / test", "modalities", "source"], rows),
            soft_wrap=False,
        )


@app.command("show")
def run_show_command(name: str, storage: Storage = None, json: Json = False) -> None:
    """Describe a dataset."""
    from rual_core.data.catalog import open_dataset

    _print_dataset(open_dataset(name), json)


def _serialize_manifest(data: Manifest) -> dict[str, object]:
    return data.model_dump() | {"provenance": data.provenance}


def _print_dataset(dataset: Dataset, json: bool) -> None:
    from rual_core.data.statistics import compute_statistics

    if json:
        print_json(_serialize_manifest(dataset.manifest) | compute_statistics(dataset))
    else:
        for table in make_dataset_tables(dataset.manifest, compute_statistics(dataset)):
            stdout.print(table, soft_wrap=False)
