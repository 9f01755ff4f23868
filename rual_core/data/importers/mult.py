"""Importer for MulT and MultiBench pickles: left-padded, with word vectors instead of text."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rual_core.data.cells import parse_number
from rual_core.data.importers.assembly import assemble_array_content, select_modalities
from rual_core.data.importers.label_arrays import reduce_label_arrays
from rual_core.data.importers.mmsa import read_frame_slices
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.padding import find_frame_slices
from rual_core.data.importers.segments import Segment, parse_video_id, read_segments
from rual_core.data.importers.split_dicts import (
    MODALITIES,
    SplitColumns,
    decode_text,
    get_first_split,
    group_by_split,
    list_stored_modalities,
)
from rual_core.data.labels import LabelCell, normalize_class
from rual_core.data.manifest import TEXT, Source
from rual_core.data.samples import DatasetContent, Sample
from rual_core.errors import UserError

START_TOLERANCE_SECONDS, LABEL_TOLERANCE = 0.02, 0.01


def matches_pickle(data: Any) -> bool:
    return isinstance(get_first_split(data), Mapping)


def read_pickle(data: Any, path: Path, checksum: str, options: ImportOptions) -> DatasetContent:
    options.check_supported("a MulT pickle", "labels", "ignore", "skip_invalid")
    splits = [SplitColumns(*item) for item in group_by_split(data, options).items()]
    names = list_stored_modalities([TEXT, *select_modalities(MODALITIES, options)], splits)
    samples = [sample for split in splits for sample in _read_samples(split, names, options)]
    labels = [label for split in splits for label in split.get_labels("labels", options)]
    if options.labels:
        transcripts = _TranscriptIndex(options.labels, has_labels=not options.required_modalities)
        label_cells = (
            []
            if options.required_modalities
            else reduce_label_arrays(labels, [sample.location for sample in samples], options)
        )
        ids = [
            _parse_id(row_id) for split in splits for row_id in split.get_array("id", None, object)
        ]
        for index, (sample, (name, times)) in enumerate(zip(samples, ids, strict=True)):
            segment = transcripts.find_segment(
                name, times, label_cells[index] if label_cells else None, sample.location
            )
            sample.text, sample.group = segment.text or "", segment.video
            sample.id = segment.id if segment.clip else sample.id
    return assemble_array_content(Source(layout="mult"), samples, labels, options)


def _read_samples(
    split: SplitColumns, names: list[str], options: ImportOptions
) -> Iterator[Sample]:
    frames = split.get_modalities(names, options) or {TEXT: split.get_array(TEXT, 3)}
    ids = split.get_array("id", None, object) if "id" in split else None
    masks = {name: array.any(2) for name, array in frames.items()}  # (rows, steps)
    if len({mask.shape for mask in masks.values()}) == 1:
        # Aligned modalities share a mask: one may be zero at steps where the others are not.
        masks = dict.fromkeys(masks, np.logical_or.reduce(list(masks.values())))
    slices = {name: find_frame_slices(mask) for name, mask in masks.items()}
    manifest = options.manifest
    # MMSA's arrays without raw_text. A model that was trained on this layout saw no lengths.
    if options.required_modalities and not (manifest and manifest.source.layout == "mult"):
        slices |= {
            name: read_frame_slices(split, name, array)
            for name, array in frames.items()
            if f"{name}_lengths" in split
        }
    reads_raw_text = options.labels or (manifest and TEXT not in manifest.widths)
    if reads_raw_text or TEXT in options.ignored_names:
        frames.pop(TEXT, None)
    for row in range(split.row_count):
        features = {name: array[row, slices[name][row]] for name, array in frames.items()}
        location = f"{split.split} row {row}"
        sample = Sample(
            f"{split.split}-{row}", split.split, "", math.nan, features, location=location
        )
        if ids is not None:
            name, times = _parse_id(ids[row])
            sample.id, sample.group = " ".join([name, *times]), _get_video_id(name, times)
        yield sample


def _parse_id(row_id: Any) -> tuple[str, list[str]]:
    """Split `row_id` into the video or clip name and the timestamps that follow it."""
    name, *times = map(decode_text, np.ravel(row_id))
    return name, times


def _is_same_label(first: LabelCell | None, second: LabelCell | None) -> bool:
    if first is None or second is None:
        return True
    if isinstance(first, float) and isinstance(second, float):
        return not abs(first - second) >= LABEL_TOLERANCE  # label validation reports a NaN
    return normalize_class(first) == normalize_class(second)


def _get_video_id(name: str, times: list[str]) -> str | None:
    """Return the video id. A YouTube id has 11 characters, and may end like a clip suffix."""
    return name if len(name) == 11 and times else parse_video_id(name) or (name if times else None)


class _TranscriptIndex:
    """Lookup of label table rows by clip or start time. The labels must also match."""

    def __init__(self, path: Path, has_labels: bool) -> None:
        self._path = path
        self._by_name: dict[str, list[Segment]] = defaultdict(list)
        for segment in read_segments(path, "text", *["label"] * has_labels):
            for name in segment.video, segment.id, f"{segment.video}_{segment.clip}":
                self._by_name[name].append(segment)

    def find_segment(
        self, name: str, times: list[str], label: LabelCell | None, location: str
    ) -> Segment:
        candidates = self._by_name.get(name, [])
        if candidates and candidates[0].video == name and times:  # the id names a video, not a clip
            start = parse_number(times[0])
            if candidates[0].start is not None and start is not None:
                candidates = [
                    segment
                    for segment in candidates
                    if abs((segment.start or 0) - start) < START_TOLERANCE_SECONDS
                ]
            elif len(times) == 1:
                candidates = [segment for segment in candidates if segment.clip == times[0]]
        matches = [segment for segment in candidates if _is_same_label(segment.label, label)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            cause = "several rows match its video and label. Add a start column to the table"
        else:
            cause = (
                f"{candidates[0].location} has a different label than {label}"
                if candidates
                else "no row has this id"
            )
        raise UserError(f"{location} (id {name!r}) has no transcript in {self._path}: {cause}.")
