"""Datasets and prediction samples from Python values."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rual_core.data.catalog import save_dataset
from rual_core.data.importers.file_cells import FileSource, load_valid_file
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.padding import trim_padding
from rual_core.data.importers.sample_columns import FileColumn, SampleColumns, convert_to_sequence
from rual_core.data.manifest import IMAGE, TEXT, Source
from rual_core.data.samples import Sample, clear_absent_features
from rual_core.data.store import Dataset
from rual_core.errors import UserError, prefix_errors

FileValue = bytes | str | Path | None


def make_unlabeled_sample(
    row: Mapping[str, Any], row_number: int, vector_modalities: Iterable[str]
) -> Sample:
    """Build an unlabeled sample. `vector_modalities` names the numeric modalities of `row`.

    The keys `image` and `media` take a path or a file's bytes.
    """
    features = {
        modality: convert_to_sequence(modality, row.get(modality), row_number)
        for modality in vector_modalities
    }
    text, location = None if TEXT in features else row.get(TEXT), f"row {row_number}"
    sample_id = row_number if row.get("id") is None else row["id"]
    with prefix_errors(location):
        if not isinstance(text, str | None):
            raise UserError(f"a text must be a string, not {type(text).__name__}.")
        sample = Sample(
            str(sample_id), "", (text or "").strip(), math.nan, features, location=location
        )
        sample.image, _ = load_valid_file(_convert_file(row.get(IMAGE) or None, IMAGE), "image")
        clip = _convert_file(row.get("media"), "media")
        sample.media, sample.media_info = load_valid_file(clip, "clip")
    return clear_absent_features(sample)


def _convert_file(value: object, name: str) -> FileSource:
    if isinstance(value, str):
        return Path(value) if value else None
    if isinstance(value, float) and math.isnan(value):  # an empty cell in pandas
        return None
    if not isinstance(value, bytes | Path | None):
        raise UserError(f"{name} must be a path or its bytes, not {type(value).__name__}.")
    return value


def dataset_from_arrays(
    name: str,
    texts: Sequence[str | None] | None,
    labels: Sequence[Any],
    *,
    features: Mapping[str, Any] | None = None,
    images: Sequence[FileValue] | None = None,
    media: Sequence[FileValue] | None = None,
    splits: Sequence[str] | None = None,
    groups: Sequence[Any] | None = None,
    ids: Sequence[Any] | None = None,
    replace: bool = False,
    **options: Any,
) -> Dataset:
    """Store one sample per label, using the table import rules. Errors number rows from 0.

    `options` are those of `import_dataset` for labels, and `seed`, `skip_invalid`, `transcribe`,
    `transcriber` and `ignore`, which excludes the text or a stream of `media`.
    """
    import_options = ImportOptions(**options)
    import_options.check_supported("arrays", "skip_invalid", "transcribe", "transcriber", "ignore")
    reference, row_count = ("labels", len(labels)) if texts is None else ("texts", len(texts))
    columns = {"labels": labels, "images": images, "media": media, "splits": splits}
    for key, column in (columns | {"groups": groups, "ids": ids, **(features or {})}).items():
        if column is not None and len(column) != row_count:
            raise UserError(f"{key} has {len(column)} rows, but {reference} has {row_count}.")

    def convert_strings(column: Iterable[Any]) -> list[str]:
        return ["" if value is None else str(value).strip() for value in column]

    def convert_files(values: Sequence[FileValue] | None, key: str) -> FileColumn | None:
        return None if values is None else lambda: (_convert_file(value, key) for value in values)

    label_cells: list[Any] = convert_strings(labels)
    if any(isinstance(label, list | tuple | np.ndarray) for label in labels):
        label_cells = list(labels)
    if texts is None or TEXT in import_options.ignored_names:
        texts = [""] * row_count
    sample_columns = SampleColumns(
        range(row_count),
        convert_strings(range(row_count) if ids is None else ids),
        convert_strings(texts),
        label_cells,
        None if splits is None else convert_strings(splits),
        {} if groups is None else {"groups": convert_strings(groups)},
        {key: trim_padding(array) for key, array in (features or {}).items()},
        convert_files(images, "images"),
        convert_files(media, "media"),
    )
    content = sample_columns.build_content(Source(layout="arrays"), import_options)
    return save_dataset(name, content, replace)
