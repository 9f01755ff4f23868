"""Importer for lists of (inputs, label, id): one pickle for MAG-BERT, three for MISA and MMIM."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from rual_core.data.importers.assembly import assemble_array_content, select_modalities
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.padding import is_left_padded
from rual_core.data.importers.safe_pickle import load_pickle
from rual_core.data.importers.segments import parse_video_id, read_video_splits
from rual_core.data.importers.split_dicts import (
    MODALITIES,
    decode_text,
    get_first_split,
    group_by_split,
)
from rual_core.data.manifest import SPLITS, Source
from rual_core.data.samples import DatasetContent, Sample
from rual_core.data.splits import SPLIT_BY_ALIAS
from rual_core.errors import UserError, prefix_errors

LAYOUT_DESCRIPTION = "a pickle of MAG-BERT, MISA or MMIM"
Item = tuple[Sample, Any]
"""A sample and its raw label."""


def matches_directory(directory: Path, options: ImportOptions) -> bool:
    return len(_find_split_files(directory)) > 1


def read_directory(directory: Path, options: ImportOptions) -> DatasetContent:
    options.check_supported(LAYOUT_DESCRIPTION, "ignore", "skip_invalid")
    files, items = _find_split_files(directory), []
    for split in SPLITS:
        if split not in files and options.required_modalities:
            continue
        if split not in files:
            raise UserError(f"the directory has no pickle of the {split} split.")
        with prefix_errors(files[split].name):
            items += _read_items(load_pickle(files[split]), split, options)
    _number_repeated_videos(items)
    return _build_content(items, options)


def matches_pickle(data: Any) -> bool:
    return isinstance(data, list) or isinstance(get_first_split(data), list | tuple)


def read_pickle(data: Any, path: Path, checksum: str, options: ImportOptions) -> DatasetContent:
    is_single_split = isinstance(data, list)
    accepts_table = is_single_split and not options.required_modalities
    # Prediction reads only this file, even if its directory contains the other splits.
    split_files = _find_split_files(path.parent).values() if accepts_table else []
    if len(split_files) > 1 and path in split_files:
        return read_directory(path.parent, options)
    options.check_supported(
        LAYOUT_DESCRIPTION, "ignore", "skip_invalid", *["labels"] * accepts_table
    )
    splits = {"": data} if is_single_split else group_by_split(data, options)
    items = [item for split, rows in splits.items() for item in _read_items(rows, split, options)]
    _number_repeated_videos(items)
    if options.labels:
        videos = [sample.group or sample.id for sample, _ in items]
        for (sample, _), split in zip(
            items, read_video_splits(videos, options.labels), strict=True
        ):
            sample.split = split
    return _build_content(items, options)


def _number_repeated_videos(items: list[Item]) -> None:
    """MMIM's MOSEI files give every clip the id of its video. Append its position, from 0."""
    samples = [sample for sample, _ in items]
    has_clip_ids = all(sample.group for sample in samples)
    if has_clip_ids or len({sample.id for sample in samples}) == len(samples):
        return
    clip_counts: Counter[str] = Counter()
    for sample in samples:
        video = sample.group = sample.id
        sample.id = f"{video}$_${clip_counts[video]}"
        clip_counts[video] += 1


def _build_content(items: list[Item], options: ImportOptions) -> DatasetContent:
    samples, labels = [sample for sample, _ in items], [label for _, label in items]
    return assemble_array_content(Source(layout="tuples"), samples, labels, options)


def _find_split_files(directory: Path) -> dict[str, Path]:
    pickles = (path for path in sorted(directory.iterdir()) if path.suffix.lower() == ".pkl")
    return {
        SPLIT_BY_ALIAS[path.stem.lower()]: path
        for path in pickles
        if path.stem.lower() in SPLIT_BY_ALIAS
    }


def _read_items(items: Any, split: str, options: ImportOptions) -> list[Item]:
    if not isinstance(items, list | tuple):
        raise UserError(f"{split} is a {type(items).__name__}, not a list of (inputs, label, id).")
    return [
        _read_item(item, split, f"{split} row {row}".strip(), options)
        for row, item in enumerate(items)
    ]


def _read_item(item: Any, split: str, location: str, options: ImportOptions) -> Item:
    match item:
        case [[words, vision, audio] | [_, vision, audio, words], label, sample_id]:
            lengths = None
        case [[_, vision, audio, words, *lengths], label, sample_id] if len(lengths) == 2:
            pass
        case _:
            raise UserError(f"{location} is not (inputs, label, id) with 3, 4 or 6 inputs.")
    try:
        features = {"vision": np.asarray(vision, float), "audio": np.asarray(audio, float)}
        step_counts = [len(frames) for frames in features.values()]
        lengths = lengths and [int(length) for length in lengths]
        if not all(isinstance(word, str | bytes) for word in words):
            raise ValueError("its words are not text")
    except (TypeError, ValueError) as error:
        raise UserError(f"{location}: {error}.") from None
    if lengths is None and step_counts != [len(words)] * 2:
        raise UserError(
            f"{location}: {len(words)} words, but vision and audio have {step_counts} steps."
        )
    for (modality, frames), length in zip(
        list(features.items()), lengths or step_counts, strict=True
    ):
        if not 0 <= length <= len(frames):
            raise UserError(f"{location}: {modality} length {length}, but {len(frames)} steps.")
        has_left_padding = is_left_padded([frames], [length])
        features[modality] = frames[-length:] if has_left_padding else frames[:length]
    features = {key: features[key] for key in select_modalities(MODALITIES, options)}
    sample_id, text = decode_text(sample_id), " ".join(map(decode_text, words))
    return Sample(
        sample_id,
        split,
        text,
        math.nan,
        features,
        group=parse_video_id(sample_id),
        location=location,
    ), label
