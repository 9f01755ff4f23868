"""The sample types that importers yield, and their validation before storage."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rual_core.data.manifest import (
    AUDIO,
    BENCHMARK_SIZES,
    IMAGE,
    MEDIA_KINDS,
    SPLITS,
    TEXT,
    VISION,
    Manifest,
    Source,
    StreamStatistics,
)
from rual_core.data.media import MediaInfo, probe_media
from rual_core.data.scripts import classify_script
from rual_core.data.splits import GENERATED_SPLIT
from rual_core.errors import UserError
from rual_core.hashing import hash_values

# Modality names become parts of metric keys, which MLflow limits to 250 characters, and where
# "all" stands for every modality but text.
RESERVED_MODALITY_NAMES = (IMAGE, "all")


@dataclass
class Sample:
    id: str
    split: str
    text: str
    label: float
    """A sentiment score, or an index into the dataset's classes."""
    features: Mapping[str, np.ndarray] = field(default_factory=dict)
    """(steps, width) by modality, with no steps if absent. "text" replaces the raw text."""
    image: bytes | None = None
    """An encoded image file."""
    group: str | None = None
    """The video or speaker, where samples are not independent."""
    corrupted: Sequence[str] = ()
    """The modalities known to be corrupted."""
    location: str = ""
    """The sample's location in the source file, for error messages."""
    media: bytes | None = None
    """An audio or video file."""
    given_label: str | float | None = None
    """In prediction, the input's label on the model's scale, if it has one."""
    media_info: MediaInfo | None = None
    """The probed streams of `media`, with 0 seconds for one that --ignore excludes."""


@dataclass
class DatasetContent:
    source: Source
    samples: Iterable[Sample]
    classes: Sequence[str] = ()
    is_sims: bool = False
    replaced: Counter[str] = field(default_factory=Counter)
    """Non-finite values that the importer itself sets to zero."""
    has_zero_placeholders: bool = False
    """Whether the layout stores only sequences, so that even a single zero step means absent."""
    label_range: tuple[float, float] | None = None


class SampleValidator:
    """Validates and cleans a stream of samples, and summarizes it as a manifest."""

    def __init__(self, content: DatasetContent) -> None:
        self._source, self._classes = content.source, list(content.classes)
        self._ids: set[str] = set()
        self._label_range = content.label_range
        self._widths: dict[str, int] | None = None
        self._stream_seconds: dict[str, list[float]] = defaultdict(list)
        self._split_sizes: Counter[str] = Counter()
        self._step_counts: Counter[str] = Counter()
        self._max_lengths: Counter[str] = Counter()
        self._present_counts: Counter[str] = Counter()
        self._train_modalities: set[str] = set()
        self._train_labels: set[float] = set()
        self._train_characters: Counter[str] = Counter()
        self._has_zero_placeholders = content.has_zero_placeholders
        self._replaced_counts, self._is_sims = content.replaced, content.is_sims
        self._hash = hashlib.sha256(hash_values(self._classes, *["sims"] * self._is_sims).encode())

    def validate_sample(self, sample: Sample) -> Sample:
        if error_message := self._find_validation_error(sample):
            location = sample.location or f"{sample.split} row {self._split_sizes[sample.split]}"
            raise UserError(f"{location} (id {sample.id!r}): {error_message}.")
        features = {
            name: self._clean_features(name, sample.features[name])
            for name in sorted(sample.features)
        }
        self._ids.add(sample.id)
        self._split_sizes[sample.split] += 1
        lengths = {TEXT: len(sample.text.split())}
        lengths |= {name: len(array) for name, array in features.items()}
        present_modalities = [name for name, length in lengths.items() if length]
        present_modalities += [IMAGE] * (sample.image is not None) + self._record_streams(sample)
        self._step_counts.update(lengths)
        self._max_lengths |= Counter(lengths)
        self._present_counts.update(present_modalities)
        if sample.split == "train":
            self._train_modalities.update(present_modalities)
            self._train_labels.add(sample.label)
            self._train_characters.update(sample.text)
        shapes = {name: array.shape for name, array in features.items()}
        fields = sample.id, sample.split, sample.text, float(sample.label), sample.group, shapes
        self._hash.update(hash_values(*fields).encode() + (sample.image or b""))
        for array in features.values():
            self._hash.update(array.ravel().data)
        if sample.media is not None:
            self._hash.update(hash_values("media", len(sample.media)).encode())
            self._hash.update(sample.media)
        return replace(sample, features=features)

    def build_manifest(self, name: str) -> Manifest:
        if empty_splits := [split for split in SPLITS if not self._split_sizes[split]]:
            raise UserError(f"The {empty_splits[0]} split has no samples.")
        widths, has_images = self._widths or {}, IMAGE in self._present_counts
        for modality in *widths, *(name for name in (TEXT, IMAGE) if self._present_counts[name]):
            if modality not in self._train_modalities:
                raise UserError(
                    f"{modality} is absent (empty or all zero) in every training row. "
                    f"Supply its values, or exclude it (--ignore {modality})."
                )
        if not self._train_modalities:
            raise UserError("every training text is empty, and there is no other modality.")
        streams = {
            name: self._stream_seconds[name]
            for name in MEDIA_KINDS
            if name in self._train_modalities and name in self._stream_seconds
        }
        digest = self._hash.copy()
        digest.update(hash_values(*streams).encode() if streams else b"")
        source, sizes = self._source, tuple(self._split_sizes[split] for split in SPLITS)
        if (benchmark := BENCHMARK_SIZES.get(sizes)) and not source.made_up.startswith(
            GENERATED_SPLIT
        ):
            matches_benchmark = benchmark.startswith("mvsa") == bool(self._classes and has_images)
            source = source.model_copy(
                update={"benchmark": benchmark if matches_benchmark else None}
            )
        notes = [source.made_up, "" if self._present_counts[TEXT] else "Every text is empty."]
        if unseen_classes := [
            class_name
            for index, class_name in enumerate(self._classes)
            if index not in self._train_labels
        ]:
            notes.append(f"Classes in no training row: {', '.join(unseen_classes)}.")
        source = source.model_copy(update={"made_up": " ".join(filter(None, notes))})
        return Manifest(
            name=name,
            fingerprint=digest.hexdigest()[:16],
            source=source,
            classes=self._classes,
            is_sims=self._is_sims,
            splits={split: self._split_sizes[split] for split in SPLITS},
            widths=widths,
            has_images=has_images,
            mean_lengths={
                modality: step_count / max(1, self._present_counts[modality])
                for modality, step_count in self._step_counts.items()
            },
            max_lengths={modality: self._max_lengths[modality] for modality in widths},
            text_script=classify_script(self._train_characters),
            replaced={modality: self._replaced_counts[modality] for modality in widths},
            has_text=TEXT in self._present_counts,
            media={name: float(np.mean(seconds)) for name, seconds in streams.items()},
            media_statistics={
                name: StreamStatistics(
                    seconds=summarize_lengths(seconds), absent_count=sum(sizes) - len(seconds)
                )
                for name, seconds in streams.items()
            },
            label_range=self._label_range,
        )

    def _record_streams(self, sample: Sample) -> list[str]:
        """Return the modalities that the sample's media file supplies."""
        if sample.media is None:
            return []
        try:
            streams = get_stream_seconds(sample.media_info or probe_media(sample.media))
        except OSError as error:
            raise UserError(f"id {sample.id!r}: cannot read the clip: {error}.") from None
        check_stream_names(streams, sample.features)
        for name, seconds in streams.items():
            self._stream_seconds[name].append(seconds)
        return list(streams)

    def _find_validation_error(self, sample: Sample) -> str | None:
        if sample.split not in SPLITS:
            return f"the split must be one of {', '.join(SPLITS)}"
        if sample.id in self._ids:
            return "this id was used before"
        if not math.isfinite(sample.label):
            return f"the label is {sample.label}"
        if self._classes and sample.label not in range(len(self._classes)):
            return f"label {sample.label} is not the index of one of {self._classes}"
        for name, array in sample.features.items():
            if name in RESERVED_MODALITY_NAMES or not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
                return (
                    f"{name!r} must be a lower-case word of up to 64 letters, "
                    f"not in {RESERVED_MODALITY_NAMES}"
                )
            if array.ndim != 2 or not array.shape[1]:
                return f"{name} has shape {array.shape}, not (steps, width)"
        widths = {name: array.shape[1] for name, array in sorted(sample.features.items())}
        self._widths = widths if self._widths is None else self._widths
        if widths != self._widths:
            return f"its widths are {widths}, but earlier samples have {self._widths}"
        return None

    def _clean_features(self, modality: str, array: np.ndarray) -> np.ndarray:
        values, replaced_count = replace_non_finite(array)
        self._replaced_counts[modality] += replaced_count
        return values[:0] if is_absent(array, self._has_zero_placeholders) else values


def get_stream_seconds(info: MediaInfo) -> dict[str, float]:
    """Return the duration of each stream that is present, by modality."""
    durations = {AUDIO: info.audio_seconds, VISION: info.video_seconds}
    return {name: seconds for name, seconds in durations.items() if seconds}


def check_stream_names(stream_names: Iterable[str], feature_names: Collection[str]) -> None:
    for name in stream_names:
        if name in feature_names:
            raise UserError(
                f"{name} is given twice, by the clips and by feature vectors. Pass --ignore {name} "
                "to use --features instead of the clips, or give the vectors another name."
            )


def summarize_lengths(lengths: Sequence[float] | np.ndarray) -> dict[str, float]:
    values = np.asarray(lengths)
    median = float(np.median(values))
    return {"min": values.min().item(), "median": median, "max": values.max().item()}


def is_absent(steps: np.ndarray, has_zero_placeholders: bool = False) -> bool:
    """Return whether (steps, width) features represent an absent modality.

    They do if no value is finite and nonzero. The exception is a single zero vector, which is a
    measurement unless the layout `has_zero_placeholders`.
    """
    if replace_non_finite(steps[len(steps) // 2 :][:1])[0].any():  # fast path: check one step
        return False
    values, replaced_count = replace_non_finite(steps)
    is_zero_vector = len(values) == 1 and replaced_count < values.size
    return not values.any() and (has_zero_placeholders or not is_zero_vector)


def clear_absent_features(sample: Sample, has_zero_placeholders: bool = False) -> Sample:
    """Return `sample` with zero steps for every absent modality."""
    features = {
        name: steps[:0] if steps.ndim == 2 and is_absent(steps, has_zero_placeholders) else steps
        for name, steps in sample.features.items()
    }
    return replace(sample, features=features)


def replace_non_finite(array: np.ndarray) -> tuple[np.ndarray, int]:
    """Return `array` as float32 with non-finite values set to zero, and their count."""
    with np.errstate(over="ignore"):
        values = np.array(array, "f4", order="C")
    values[is_non_finite := ~np.isfinite(values)] = 0
    return values, int(is_non_finite.sum())
