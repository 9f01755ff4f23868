"""Samples from columns of values, which come from a table or from arrays."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from rual_core.data.importers.assembly import assemble_content
from rual_core.data.importers.file_cells import (
    FileInspection,
    FileKind,
    FileSource,
    inspect_files,
    read_file,
)
from rual_core.data.importers.given_labels import convert_given_labels
from rual_core.data.importers.invalid_rows import (
    RowProblem,
    find_unlabeled_rows,
    resolve_invalid_rows,
)
from rual_core.data.importers.label_arrays import reduce_label_arrays
from rual_core.data.importers.options import ImportOptions
from rual_core.data.labels import read_labels
from rual_core.data.manifest import AUDIO, TEXT, VISION, Source
from rual_core.data.media import MediaInfo
from rual_core.data.samples import DatasetContent, Sample, check_stream_names, get_stream_seconds
from rual_core.data.splits import read_splits
from rual_core.data.tables import RowNumber
from rual_core.errors import UserError
from rual_core.sections import DEFAULT_WHISPER

FileColumn = Callable[[], Iterable[FileSource]]
"""Returns one file per row. It is called once per pass, so that no content stays in memory."""


@dataclass
class SampleColumns:
    row_numbers: Sequence[RowNumber]
    """Row numbers for error messages."""
    ids: list[str]
    texts: list[str]
    labels: Sequence[Any]
    """Strings, or arrays such as one-hot vectors."""
    splits: list[str] | None = None
    groups: dict[str, list[str]] = field(default_factory=dict)
    """Columns such as video and speaker, by name. The first non-empty column is stored."""
    features: dict[str, Iterable[Any]] = field(default_factory=dict)
    """Per modality and row: (steps, width), (width,), or empty."""
    images: FileColumn | None = None
    media: FileColumn | None = None
    notes: list[str] = field(default_factory=list)
    """Sentences for the provenance."""
    inspections: dict[FileKind, list[FileInspection]] = field(default_factory=dict)

    @property
    def locations(self) -> list[str]:
        return [f"row {row_number}" for row_number in self.row_numbers]

    def build_content(self, source: Source, options: ImportOptions) -> DatasetContent:
        """Validate the rows, transcribe their clips, parse the labels and complete the splits."""
        if not (any(self.texts) or self.features or self.images or self.media):
            raise UserError("every text is empty, and there is no other modality.")
        if options.requests_transcripts and not self.media:
            raise UserError("--transcribe requires clips. Pass --media DIR or --column media=NAME.")
        self._remove_invalid_rows(find_unlabeled_rows(self.labels), options)
        empty_column, locations, labels = [""] * len(self.ids), self.locations, self.labels
        if "" in self.ids:
            raise UserError(f"{locations[self.ids.index('')]}: the id is empty.")
        splits = read_splits(self.splits, self.row_numbers) if self.splits else empty_column
        if not all(isinstance(label, str) for label in labels):
            labels = reduce_label_arrays(labels, locations, options)
            if source.layout == "arrays":  # its scalar labels are also parsed from text
                labels = [*map(str, labels)]
        samples = self._create_samples(splits, options)
        infos = [sample.media_info for sample in samples if sample.media_info]
        stream_names = sorted({name for info in infos for name in get_stream_seconds(info)})
        check_stream_names(stream_names, self.features)
        if options.requests_transcripts:
            # Transcription is slow, so an invalid label is reported first.
            read_labels(labels, locations, [split or "train" for split in splits], options)
            self._transcribe_samples(samples, options)
        if not stream_names:
            self.media = None
        source.made_up = " ".join(self.notes)
        content = assemble_content(
            source,
            samples,
            labels,
            options,
            group_columns=self.groups,
            file_digests=[[file.digest for file in files] for files in self.inspections.values()],
        )
        features = {
            name: _iterate_sequences(name, cells, self.row_numbers)
            for name, cells in self.features.items()
        }
        return replace(content, samples=self._attach_inputs(samples, features))

    def build_unlabeled_content(self, source: Source, options: ImportOptions) -> DatasetContent:
        """Return samples for prediction, in which a modality may be absent in every row."""
        self._remove_invalid_rows({}, options)
        empty_column = [""] * len(self.ids)
        samples = self._create_samples(empty_column, options)
        labels = convert_given_labels(self.labels, self.splits or empty_column, options.manifest)
        for sample, label in zip(samples, labels, strict=True):
            sample.given_label = label
            sample.text = "" if TEXT in self.features else sample.text
        features: dict[str, Iterator[np.ndarray]] = {
            name: map(convert_to_sequence, repeat(name), cells, self.row_numbers)
            for name, cells in self.features.items()
        }
        return DatasetContent(source, self._attach_inputs(samples, features))

    def _remove_invalid_rows(self, problems: dict[int, RowProblem], options: ImportOptions) -> None:
        """Inspect every file, and remove the rows with a problem if `options` allows that."""
        file_columns: dict[FileKind, FileColumn | None] = {"image": self.images, "clip": self.media}
        for kind, load_files in file_columns.items():
            for index, file in enumerate(inspect_files(load_files(), kind) if load_files else ()):
                self.inspections.setdefault(kind, []).append(file)
                options.on_progress(f"Checking {kind}s", index + 1, len(self.ids))
                if file.problem:
                    problems.setdefault(index, file.problem)
        if not problems:
            return
        self.notes.append(resolve_invalid_rows(problems, self.locations, options))
        mask = [index not in problems for index in range(len(self.ids))]

        def select_rows[T](column: Iterable[T]) -> list[T]:
            return list(compress(column, mask))

        def select_files(load_files: FileColumn | None) -> FileColumn | None:
            return (lambda: compress(load_files(), mask)) if load_files else None

        self.row_numbers, self.ids = select_rows(self.row_numbers), select_rows(self.ids)
        self.texts, self.labels = select_rows(self.texts), select_rows(self.labels)
        self.splits = self.splits and select_rows(self.splits)
        self.groups = {name: select_rows(cells) for name, cells in self.groups.items()}
        self.inspections = {kind: select_rows(files) for kind, files in self.inspections.items()}
        self.features = {name: compress(cells, mask) for name, cells in self.features.items()}
        self.images, self.media = select_files(self.images), select_files(self.media)

    def _create_samples(self, splits: Sequence[str], options: ImportOptions) -> list[Sample]:
        """Return samples without labels, features and file contents."""
        groups = next(filter(any, self.groups.values()), [""] * len(self.ids))
        rows = zip(self.ids, splits, self.texts, groups, self.locations, strict=True)
        samples = [
            Sample(sample_id, split, text, math.nan, group=group or None, location=location)
            for sample_id, split, text, group, location in rows
        ]
        for sample, clip in zip(samples, self.inspections.get("clip", ()), strict=False):
            sample.media_info = mask_ignored_streams(clip.media_info, options)
        return samples

    def _transcribe_samples(self, samples: Sequence[Sample], options: ImportOptions) -> None:
        """Set the text of each sample that has sound and no text."""
        mask = [
            bool(not sample.text and clip.media_info and clip.media_info.audio_seconds)
            for sample, clip in zip(samples, self.inspections["clip"], strict=True)
        ]
        if not (selected_samples := list(compress(samples, mask))):
            options.on_warning("No row has sound and an empty text, so none was transcribed.")
            return
        from rual_core.data.features.transcription import transcribe_clips  # loads torch

        assert self.media
        model, total_count = options.transcriber or DEFAULT_WHISPER, len(selected_samples)
        clips = (read_file(source, "clip") or b"" for source in compress(self.media(), mask))
        options.on_progress("Transcribing clips", 0, total_count)
        pairs = zip(selected_samples, transcribe_clips(clips, model), strict=True)
        for completed_count, (sample, text) in enumerate(pairs, 1):
            sample.text = text.strip()
            options.on_progress("Transcribing clips", completed_count, total_count)
        self.notes.append(f"{total_count} of {len(samples)} transcripts are from {model}.")

    def _attach_inputs(
        self, samples: Sequence[Sample], features: dict[str, Iterator[np.ndarray]]
    ) -> Iterator[Sample]:
        """Stream copies of `samples` with their features and files."""
        images, clips = (
            iter(load_files() if load_files else ()) for load_files in (self.images, self.media)
        )
        for sample in samples:
            yield replace(
                sample,
                features={name: next(stream) for name, stream in features.items()},
                image=read_file(next(images, None), "image"),
                media=read_file(next(clips, None), "clip"),
            )


def mask_ignored_streams(info: MediaInfo | None, options: ImportOptions) -> MediaInfo | None:
    if info is None:
        return None
    return MediaInfo(
        0 if AUDIO in options.ignored_names else info.audio_seconds,
        0 if VISION in options.ignored_names else info.video_seconds,
    )


def _iterate_sequences(
    modality: str, cells: Iterable[Any], row_numbers: Sequence[RowNumber]
) -> Iterator[np.ndarray]:
    """Yield (steps, width) arrays. Empty rows get 0 steps and the first non-empty row's width."""
    arrays = (
        convert_to_sequence(modality, cell, row_number)
        for cell, row_number in zip(cells, row_numbers, strict=True)
    )
    for skipped_count, first_array in enumerate(arrays):
        if first_array.size:
            empty = first_array[:0]
            yield from (
                array if array.size else empty
                for array in chain(repeat(empty, skipped_count), [first_array], arrays)
            )
            return
    raise UserError(
        f"{modality} is empty or all zero in every row. Provide its values, or omit it."
    )


def convert_to_sequence(modality: str, cell: Any, row_number: RowNumber) -> np.ndarray:
    try:
        array = np.asarray([] if cell is None else cell)
        return np.atleast_2d(array if array.dtype.kind in "fiu" else array.astype(float))
    except (TypeError, ValueError, OverflowError):
        raise UserError(
            f"row {row_number}: {modality} is not a list of equally wide vectors."
        ) from None
