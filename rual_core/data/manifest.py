"""Metadata of a stored dataset."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from pydantic import BaseModel, model_validator

FORMAT = 2
SPLITS = ("train", "valid", "test")
SCORE_LIMIT = 3
SIMS_LIMIT = 1
BENCHMARK_MAX_TOKENS = 50
DEFAULT_MAX_TOKENS = 512
TEXT = "text"
IMAGE = "image"
AUDIO = "audio"
VISION = "vision"
ModalityKind = Literal["text", "image", "audio", "video", "vectors"]
MEDIA_KINDS: dict[str, ModalityKind] = {AUDIO: "audio", VISION: "video"}
TextScript = Literal["latin", "chinese", "other"]
Benchmark = Literal["mosi", "mosei", "sims", "mvsa-qmf", "mvsa-clmlf"]
BENCHMARK_SIZES: dict[tuple[int, ...], Benchmark] = {
    (1284, 229, 686): "mosi",
    (16326, 1871, 4659): "mosei",
    (1368, 456, 457): "sims",
    (1555, 518, 519): "mvsa-qmf",
    (3611, 450, 450): "mvsa-clmlf",
}
DOWNLOAD_SIZES = {"mosi": 367_257_274, "mosei": 4_683_341_880}
"""File size in bytes of each benchmark that can be downloaded."""


class ModalitySpec(NamedTuple):
    name: str
    kind: ModalityKind
    """How a dataset stores it. Each kind but `vectors` has an encoder, and a config section."""
    width: int | None = None
    """Of stored vectors."""


class Source(BaseModel):
    """The provenance of the samples. Reports print it beside every figure."""

    layout: str
    origin: Literal["published", "unverified", "generated"] = "unverified"
    benchmark: Benchmark | None = None
    """The benchmark whose split sizes match. Only `origin` says whether the data is authentic."""
    sha256: str | None = None
    note: str = ""
    made_up: str = ""
    """What the importer generated, such as a split, or omitted."""
    unused_columns: list[str] = []
    """The table's columns that have no role and are not a modality."""
    label_column: str = ""
    """The table's label column, which prediction prefers to other recognized names."""


class StreamStatistics(BaseModel):
    """Of the audio or video streams of a dataset's clips."""

    seconds: dict[str, float]
    """The `min`, `median` and `max` over the rows that have the stream."""
    absent_count: int


class Manifest(BaseModel):
    format: int = FORMAT
    name: str
    fingerprint: str
    source: Source
    classes: list[str]
    """Empty for regression."""
    is_sims: bool = False
    """Whether scores range from -1 to 1 and use CH-SIMS's metrics."""
    splits: dict[str, int]
    widths: dict[str, int]
    """Feature width of each modality stored as vectors, including text if it is precomputed."""
    has_images: bool
    mean_lengths: dict[str, float]
    """Words for text, steps for the other modalities, over the rows that have the modality."""
    replaced: dict[str, int]
    """The number of non-finite values replaced by zero, by modality."""
    text_script: TextScript | None = None
    """The writing system of the training texts. None in format 1."""
    max_lengths: dict[str, int] = {}
    """Maximum step count of each modality stored as vectors. Empty in format 1."""
    has_text: bool = True
    media: dict[str, float] = {}
    """The mean seconds of `audio` and `vision`, where they come from the rows' media files."""
    media_statistics: dict[str, StreamStatistics] = {}
    label_range: tuple[float, float] | None = None
    """The import's --label-range, which was mapped to ±`limit`."""
    is_subset: bool = False
    """Whether `select_modalities` has removed a modality."""

    @model_validator(mode="after")
    def _restore_label_range(self) -> "Manifest":
        """Format 1 records --label-range only in its note."""
        match = re.search(r"Labels from (\S+) to (\S+) are mapped", self.source.made_up)
        if self.format == 1 and match:
            self.label_range = float(match[1]), float(match[2])
        return self

    @property
    def modality_specs(self) -> dict[str, ModalitySpec]:
        """The modalities in a model's order. The first is text, if there is any."""
        specs = [ModalitySpec(TEXT, "text")] * self.has_text
        specs += [ModalitySpec(name, "vectors", width) for name, width in self.widths.items()]
        specs += [ModalitySpec(name, MEDIA_KINDS[name]) for name in self.media]
        specs += [ModalitySpec(IMAGE, "image")] * self.has_images
        return {spec.name: spec for spec in specs}

    @property
    def encoded_modalities(self) -> list[str]:
        """The modalities that need an encoder."""
        return [name for name, spec in self.modality_specs.items() if spec.kind != "vectors"]

    def select_modalities(self, names: Collection[str]) -> "Manifest":
        if self.modality_specs.keys() <= set(names):
            return self
        changes = {
            "has_text": self.has_text and TEXT in names,
            "has_images": self.has_images and IMAGE in names,
            "widths": {name: width for name, width in self.widths.items() if name in names},
            "media": {name: seconds for name, seconds in self.media.items() if name in names},
            "is_subset": True,
        }
        return self.model_copy(update=changes)

    @property
    def content_key(self) -> str:
        """The fingerprint, marked for format 1, where an all-zero vector means an absent one."""
        return self.fingerprint + "-format1" * (self.format == 1)

    @property
    def default_max_tokens(self) -> int:
        """The token limit of `text.max_tokens = auto`, before the encoder's limit applies."""
        is_benchmark = self.source.benchmark in ("mosi", "mosei", "sims")
        is_mmsa = self.source.layout == "mmsa"
        return BENCHMARK_MAX_TOKENS if is_benchmark or is_mmsa else DEFAULT_MAX_TOKENS

    @property
    def auxiliary_modalities(self) -> list[str]:
        """The modalities other than text."""
        return [name for name in self.modality_specs if name != TEXT]

    @property
    def metrics(self) -> list[str]:
        """The main metrics. The first is the primary metric, and the second is its F1."""
        if self.classes:
            return ["acc", "f1"]
        if self.is_sims:
            return ["acc2", "f1", "acc3", "acc5", "mae"]
        return ["acc2_non0", "f1_non0", "acc2_has0", "acc7", "mae"]

    @property
    def limit(self) -> int:
        """The maximum absolute score."""
        return SIMS_LIMIT if self.is_sims else SCORE_LIMIT

    @property
    def sizes(self) -> str:
        return " / ".join(str(size) for size in self.splits.values())

    @property
    def modalities(self) -> str:
        widths = {name: f"{name} ({width})" for name, width in self.widths.items()}
        return ", ".join(widths.get(name, name) for name in self.modality_specs)

    @property
    def is_stand_in(self) -> bool:
        """Whether the data is unverified but resembles a benchmark in layout, sizes or name."""
        source = self.source
        resembles_benchmark = source.layout in ("mmsa", "mult", "tuples", "sdk") or (
            source.layout != "mvsa"
            and (source.benchmark or re.search("(?i)mose?i|sims|mvsa", self.name))
        )
        return bool(resembles_benchmark) and not self.media and source.origin == "unverified"

    @property
    def provenance(self) -> str:
        source = self.source
        if source.origin == "generated":
            status = "Generated data, not a benchmark."
        elif source.origin == "published":
            status = "The published file, by its SHA-256."
        elif self.media:
            status = "Audio and vision are our own features of the raw clips, not published ones."
        elif self.is_stand_in:
            status = "Not the benchmark: its SHA-256 matches no file that MMSA publishes."
        else:
            status = "No published checksum exists to verify these files."
        return " ".join(filter(None, [status, source.made_up, source.note]))
