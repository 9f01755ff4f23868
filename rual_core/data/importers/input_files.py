"""Prediction input without a table: a clip, an image, or a directory of them."""

import math
from pathlib import Path

from rual_core.data.importers.archive import list_visible_entries
from rual_core.data.importers.file_cells import load_valid_file
from rual_core.data.importers.file_columns import IMAGE_FILE_PATTERN
from rual_core.data.importers.media_directory import has_media_suffix
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.sample_columns import SampleColumns, mask_ignored_streams
from rual_core.data.manifest import Source
from rual_core.data.samples import DatasetContent, Sample
from rual_core.errors import UserError

LAYOUT_DESCRIPTION = "clips or images without a table"


def is_input_file(path: Path) -> bool:
    has_suffix = has_media_suffix(path.name) or IMAGE_FILE_PATTERN.fullmatch(path.name)
    return bool(has_suffix) and not path.is_dir()


def matches_directory(directory: Path, options: ImportOptions) -> bool:
    entries = list_visible_entries(directory)
    return bool(entries) and all(map(is_input_file, entries))


def read_directory(directory: Path, options: ImportOptions) -> DatasetContent:
    _check_options(options)
    paths = list_visible_entries(directory)
    has_unique_stems = len({path.stem for path in paths}) == len(paths)
    columns = SampleColumns(
        range(1, len(paths) + 1),
        [path.stem if has_unique_stems else path.name for path in paths],
        [""] * len(paths),
        [None] * len(paths),
        images=lambda: [None if has_media_suffix(path.name) else path for path in paths],
        media=lambda: [path if has_media_suffix(path.name) else None for path in paths],
    )
    return columns.build_unlabeled_content(Source(layout="files"), options)


def read_file(path: Path, options: ImportOptions) -> DatasetContent:
    _check_options(options)
    sample = Sample(path.stem, "", "", math.nan, location=path.name)
    if has_media_suffix(path.name):
        sample.media, info = load_valid_file(path, "clip")
        sample.media_info = mask_ignored_streams(info, options)
    else:
        sample.image, _ = load_valid_file(path, "image")
    return DatasetContent(Source(layout="files"), [sample])


def _check_options(options: ImportOptions) -> None:
    if not options.required_modalities:
        raise UserError(
            "clips and images have no labels. Import a table of labels, and pass their directory "
            "with --media or --images."
        )
    options.check_supported(LAYOUT_DESCRIPTION, "ignore", "skip_invalid")
