"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rual_core.errors import UserError
from rual_core.registry.builtin import BUILTIN_MODELS, RUAL
from rual_platform.runs.request import merge_overrides
from rual_platform.workspace import check_persistent, set_storage


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Parse the values of `--set`."""
    pairs = []
    for setting in settings or []:
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, as in loss.tau=0.5, not {setting!r}.")
        pairs.append((key, value))
    return merge_overrides(None, *pairs)


Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
Out = Annotated[
    Path | None,
    Option(
        file_okay=False,
        callback=check_persistent,
        help="The report's directory. [default: under RUAL_HOME]",
    ),
]
Workers = Annotated[int, Option(min=1, help="Workers that share each batch of a run, with DDP.")]
Gpus = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        help="Each worker's fraction of a GPU; 0 for none. "
        "[default: 1 if Ray has GPUs; 0.25 for one worker on frozen encoders]",
    ),
]
Parallel = Annotated[int | None, Option(min=1, help="Runs at once. [default: as many as fit]")]
Storage = Annotated[
    str | None,
    Option(
        envvar="RUAL_STORAGE",
        callback=set_storage,
        help="A directory that all nodes mount, or a URI such as s3://BUCKET/PREFIX.",
    ),
]
Data = Annotated[str, Option(help="A name from `rual data list`.")]
Model = Annotated[
    str | None, Option(help=f"{', '.join(BUILTIN_MODELS)}, or your own. [default: rual]")
]
Variant = Annotated[
    str, Option(help=f"One of the model's ablations. RUAL's are {', '.join(RUAL.ablations)}.")
]
Seed = Annotated[int | None, Option(help="[default: 0]")]
ConfigFile = Annotated[
    str | None, Option("--config", metavar="FILE", help="Config keys in YAML, as a sweep writes.")
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Override a config key, as in loss.tau=0.5. Repeatable."
    ),
]
Profile = Annotated[
    str | None,
    Option(help="paper (fine-tuned text encoder) or quick (frozen encoders). [default: paper]"),
]
Labels = Annotated[
    Path | None, Option(help="A label.csv: transcripts for MulT's pickles, splits for .csd.")
]
Intervals = Annotated[
    Path | None, Option(help="For .csd: a table of start, end, video, clip and label.")
]
Features = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]FILE",
        help="A modality's .npy, .npz, HDF5 or .csd file, or NAME=columns:A,B. Repeatable.",
    ),
]
Columns = Annotated[
    list[str] | None,
    Option(
        metavar="ROLE=NAME",
        help="A table's text, label, split, id, group, image or media column, by name or position.",
    ),
]
Ignore = Annotated[
    list[str] | None, Option(metavar="NAME", help="A column or modality to leave out. Repeatable.")
]
NoHeader = Annotated[
    bool, Option("--no-header", help="The table's first row is a sample. Columns are 1, 2, ...")
]
Media = Annotated[
    Path | None,
    Option(metavar="DIR", help="The directory of a table's clips, named by id or in a column."),
]
Images = Annotated[
    Path | None, Option(metavar="DIR", help="The directory of a table's image files.")
]
SkipInvalid = Annotated[
    bool,
    Option("--skip-invalid", help="Omit rows with an unreadable file or, on import, no label."),
]
