"""Importer for MMSA's `aligned_50.pkl` and `unaligned_50.pkl`, including CH-SIMS."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rual_core.data.importers.assembly import assemble_array_content, select_modalities
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.padding import is_left_padded
from rual_core.data.importers.split_dicts import (
    MODALITIES,
    SplitColumns,
    decode_text,
    get_first_split,
    group_by_split,
    list_stored_modalities,
)
from rual_core.data.manifest import TEXT, Source
from rual_core.data.samples import DatasetContent, Sample
from rual_core.errors import UserError

PUBLISHED_SHA256 = {  # as listed by github.com/thuiar/MMSA
    "mosi": "d3994fd25681f9c7ad6e9c6596a6fe9b4beb85ff7d478ba978b124139002e5f9",
    "mosi unaligned": "78e0f8b5ef8ff71558e7307848fc1fa929ecb078203f565ab22b9daab2e02524",
    "mosei": "45eccfb748a87c80ecab9bfac29582e7b1466bf6605ff29d3b338a75120bf791",
    "mosei unaligned": "ad8b23d50557045e7d47959ce6c5b955d8d983f2979c7d9b7b9226f6dd6fec1f",
    "sims": "c9e20c13ec0454d98bb9c1e520e490c75146bfa2dfeeea78d84de047dbdd442f",
}
SIMS_WIDTHS = {"audio": 33, "vision": 709}


def matches_pickle(data: Any) -> bool:
    split = get_first_split(data)
    return isinstance(split, Mapping) and bool({"raw_text", "regression_labels"} & split.keys())


def read_pickle(data: Any, path: Path, checksum: str, options: ImportOptions) -> DatasetContent:
    options.check_supported("an MMSA pickle", "ignore", "skip_invalid")
    splits = [SplitColumns(*item) for item in group_by_split(data, options).items()]
    names = list_stored_modalities(select_modalities(MODALITIES, options), splits)
    samples = [sample for split in splits for sample in _read_samples(split, names, options)]
    labels = [label for split in splits for label in split.get_labels("regression_labels", options)]
    widths = {
        name: steps.shape[1] for sample in samples[:1] for name, steps in sample.features.items()
    }
    resembles_sims = (
        checksum == PUBLISHED_SHA256["sims"]
        or widths == SIMS_WIDTHS
        or "regression_labels_T" in splits[0]
    )
    is_published = checksum in PUBLISHED_SHA256.values()
    source = Source(layout="mmsa", origin="published" if is_published else "unverified")
    return assemble_array_content(source, samples, labels, options, resembles_sims)


def _read_samples(
    split: SplitColumns, names: list[str], options: ImportOptions
) -> Iterator[Sample]:
    is_prediction = bool(options.required_modalities)
    is_optional = {"id": is_prediction, "raw_text": is_prediction or TEXT in options.ignored_names}
    strings = {
        key: [*map(decode_text, split.get_array(key, 1, object))]
        for key in is_optional
        if key in split or not is_optional[key]
    }
    frames = split.get_modalities(names, options)
    slices = {name: read_frame_slices(split, name, array) for name, array in frames.items()}
    for row in range(split.row_count):
        sample_id = strings["id"][row] if "id" in strings else f"{split.split}-{row}"
        text = strings["raw_text"][row] if "raw_text" in strings else ""
        features = {name: array[row, slices[name][row]] for name, array in frames.items()}
        video, separator, _ = sample_id.partition("$_$")
        group, location = video if separator else None, f"{split.split} row {row}"
        yield Sample(
            sample_id, split.split, text, math.nan, features, group=group, location=location
        )


def read_frame_slices(split: SplitColumns, modality: str, frames: np.ndarray) -> list[slice]:
    """Return the slice of unpadded steps for each row of (rows, steps, width) `frames`."""
    step_count = frames.shape[1]
    if f"{modality}_lengths" in split:
        lengths = split.get_array(f"{modality}_lengths", 1, int)
        starts = (step_count - lengths) * is_left_padded(frames, lengths)
    else:  # aligned to word pieces: [CLS] and [SEP] are zero rows, so the mask marks the end
        tokens = split.get_array("text_bert", 3, int)
        if tokens.shape[1:] != (3, step_count):
            raise UserError(
                f"{split.split}: {modality} has {step_count} steps and no {modality}_lengths, so "
                f"it should be aligned to text_bert, whose shape is {tokens.shape}."
            )
        lengths, starts = tokens[:, 1].sum(axis=1), tokens[:, 1].argmax(axis=1)
    if len(invalid_rows := np.flatnonzero((lengths < 0) | (lengths > step_count))):
        raise UserError(
            f"{split.split} row {invalid_rows[0]}: {modality} length {lengths[invalid_rows[0]]} "
            f"is not between 0 and {step_count}."
        )
    return list(map(slice, starts.tolist(), (starts + lengths).tolist()))
