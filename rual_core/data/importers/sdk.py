"""Importer for CMU Multimodal SDK .csd files, aligned to words one video at a time."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from rual_core.data.cells import normalize_column_name
from rual_core.data.importers.alignment import (
    TimedWords,
    average_frames_by_word,
    find_timeline_mismatch,
    strip_non_letters,
)
from rual_core.data.importers.archive import list_visible_entries
from rual_core.data.importers.assembly import assemble_array_content, select_modalities
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.segments import Segment, read_segments, read_video_splits
from rual_core.data.importers.split_dicts import decode_text
from rual_core.data.manifest import Source
from rual_core.data.samples import DatasetContent, Sample
from rual_core.errors import UserError

ROLE_PATTERNS = {  # searched in the file name and root group name; the first match is used
    "": "vector|glove|phone|embedding",
    "labels": "label",
    "audio": "covarep|opensmile|audio|acoustic",
    "vision": "facet|openface|visual|vision",
}
PAUSE_TOKEN = "sp"


class _CsdFile:
    def __init__(self, path: Path) -> None:
        import h5py  # slow to import, and only this layout needs it

        self.name = path.name
        try:
            ((root, content),) = h5py.File(path).items()
            self._data = content["data"]
            self.videos = set(self._data)
            arrays = (self._data[video]["features"] for video in sorted(self.videos))
            first_array = next(array for array in arrays if array.size)
            self.width: int = first_array.shape[1]
        except (OSError, LookupError, ValueError, StopIteration) as error:
            raise UserError(f"{self.name} is not a complete .csd file ({error!r}).") from None
        names = f"{path.stem} {root}".lower()
        roles = (role for role, pattern in ROLE_PATTERNS.items() if re.search(pattern, names))
        self.role = next(
            roles, "words" if first_array.dtype.kind in "SO" else normalize_column_name(path.stem)
        )

    def read_video(self, video: str) -> tuple[np.ndarray, np.ndarray]:
        """Return (rows, width) features and (rows, 2) seconds. A missing video has 0 rows."""
        try:
            if video in self.videos:
                features, times = (self._data[video][key][()] for key in ("features", "intervals"))
                if features.size or times.size:
                    if times.shape != (len(features), 2) or features.shape[1:] != (self.width,):
                        raise ValueError(f"features are {features.shape}, intervals {times.shape}")
                    return features, times.astype(float)
        except (OSError, KeyError, ValueError) as error:
            raise UserError(f"{self.name}, video {video}: {error}.") from None
        return np.zeros((0, self.width)), np.zeros((0, 2))


def matches_directory(directory: Path, options: ImportOptions) -> bool:
    return any(entry.suffix.lower() == ".csd" for entry in list_visible_entries(directory))


def read_directory(directory: Path, options: ImportOptions) -> DatasetContent:
    options.check_supported(
        "a directory of .csd files", "labels", "intervals", "features", "ignore"
    )
    files = _open_files(directory, options)
    word_file, label_file = files.pop("words", None), files.pop("labels", None)
    if not word_file or not (label_file or options.intervals):
        raise UserError("it needs a .csd file of words, and one of labels or --intervals.")
    segments = _read_segments_by_video(label_file, options)
    usable_segments = {
        video: video_segments
        for video, video_segments in segments.items()
        if video in word_file.videos
    }
    if not usable_segments:
        raise UserError(f"no labeled video is in {word_file.name}.")
    if cause := find_timeline_mismatch(
        ((_read_words(word_file, video), usable_segments[video]) for video in usable_segments),
        _read_transcripts(options),
    ):
        raise UserError(
            f"the segments of {options.intervals or (label_file and label_file.name)} do not "
            f"match the timeline of {word_file.name}: {cause}. Pass --intervals a table of "
            "start, end, video, clip and label on the words' timeline, such as MOSI's "
            "OpinionLevelSentiment.csv."
        )
    split_table = None if options.required_modalities else options.labels
    splits = dict(
        zip(usable_segments, read_video_splits(list(usable_segments), split_table), strict=True)
    )
    samples = {
        video: _read_samples(word_file, usable_segments[video], splits[video])
        for video in usable_segments
    }
    source = Source(layout="sdk")
    if dropped_count := len(segments) - len(usable_segments):
        source.made_up = f"Left out: {dropped_count} labelled videos that have no words."
    content = assemble_array_content(
        source,
        [sample for video in usable_segments for sample in samples[video]],
        [segment.label for video in usable_segments for segment in usable_segments[video]],
        options,
    )
    modalities = {name: files[name] for name in select_modalities(files, options)}
    content.samples = _attach_features(
        word_file, modalities, usable_segments, samples, content.replaced
    )
    return content


def _open_files(directory: Path, options: ImportOptions) -> dict[str, _CsdFile]:
    explicit_paths = {
        name or _CsdFile(path).role: path.resolve() for name, path in options.features
    }
    files = {role: _CsdFile(path) for role, path in explicit_paths.items()}
    for path in list_visible_entries(directory):
        if path.suffix.lower() != ".csd" or path.resolve() in explicit_paths.values():
            continue
        file = _CsdFile(path)
        if (
            file.role
            and file.role not in explicit_paths
            and files.setdefault(file.role, file) is not file
        ):
            raise UserError(
                f"{files[file.role].name} and {file.name} both contain {file.role}. "
                f"Choose with --features {file.role}=FILE."
            )
    return files


def _read_segments_by_video(
    label_file: _CsdFile | None, options: ImportOptions
) -> dict[str, list[Segment]]:
    intervals, columns = (
        options.intervals,
        ("start", "end", *["label"] * (not options.required_modalities)),
    )
    segments = read_segments(intervals, *columns) if intervals else []
    for video in sorted(label_file.videos) if label_file and not intervals else []:
        assert label_file
        for row, (label, (start, end)) in enumerate(
            zip(*label_file.read_video(video), strict=True)
        ):
            location = f"{label_file.name}, video {video}, row {row}"
            segments.append(Segment(video, None, start, end, label, location=location))
    by_video: dict[str, list[Segment]] = defaultdict(list)
    for segment in segments:
        by_video[segment.video].append(segment)
        segment.clip = segment.clip or str(len(by_video[segment.video]))
    return dict(sorted(by_video.items()))


def _read_transcripts(options: ImportOptions) -> dict[str, str]:
    """Return each video's transcripts from the label table, delimited by `|`."""
    transcripts: dict[str, str] = {}
    for segment in read_segments(options.labels) if options.labels else []:
        if segment.text is not None:
            transcripts[segment.video] = (
                f"{transcripts.get(segment.video, '|')}{strip_non_letters(segment.text)}|"
            )
    return transcripts


def _read_words(file: _CsdFile, video: str) -> TimedWords:
    features, times = file.read_video(video)
    words = [decode_text(word) for word in features[:, 0]]
    word_indices = [
        index for index in np.argsort(times.mean(1), kind="stable") if words[index] != PAUSE_TOKEN
    ]
    return TimedWords([words[index] for index in word_indices], times[word_indices])


def _read_samples(word_file: _CsdFile, segments: list[Segment], split: str) -> list[Sample]:
    """Return one video's samples, without labels and features."""
    timed_words = _read_words(word_file, video := segments[0].video)
    texts = (" ".join(timed_words.words[timed_words.find_slice(segment)]) for segment in segments)
    return [
        Sample(segment.id, split, text, math.nan, group=video, location=segment.location)
        for segment, text in zip(segments, texts, strict=True)
    ]


def _attach_features(
    word_file: _CsdFile,
    modalities: dict[str, _CsdFile],
    segments: dict[str, list[Segment]],
    samples: dict[str, list[Sample]],
    replaced_counts: Counter[str],
) -> Iterator[Sample]:
    for video, video_segments in segments.items():
        timed_words, means = _read_words(word_file, video), {}
        for name, file in modalities.items():
            frames, times = file.read_video(video)
            non_finite_mask = ~np.isfinite(frames)
            frames[non_finite_mask] = 0
            replaced_counts[name] += int(non_finite_mask.sum())
            means[name] = average_frames_by_word(timed_words.times, frames, times)
        for segment, sample in zip(video_segments, samples[video], strict=True):
            word_slice = timed_words.find_slice(segment)
            yield replace(
                sample, features={name: steps[word_slice] for name, steps in means.items()}
            )
