"""Importer for MVSA-Single (Niu et al. 2016), with optional QMF or CLMLF split files."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rual_core.data.bounded_json import parse_json
from rual_core.data.images import decode_image
from rual_core.data.importers.assembly import select_modalities
from rual_core.data.importers.given_labels import convert_given_labels
from rual_core.data.importers.invalid_rows import RowProblem, resolve_invalid_rows
from rual_core.data.importers.options import ImportOptions
from rual_core.data.manifest import IMAGE, SPLITS, TEXT, Source
from rual_core.data.samples import DatasetContent, Sample
from rual_core.data.splits import SPLIT_ALIASES, complete_splits, normalize_text
from rual_core.errors import UserError

CLASSES = ("positive", "neutral", "negative")  # in the order of CLMLF's `emotion_label`
LABEL_FILE = "labelResultAll.txt"


def matches_directory(directory: Path, options: ImportOptions) -> bool:
    return bool(
        _find_label_files(directory)
        or (options.required_modalities and _list_sample_ids(directory))
    )


def _list_sample_ids(directory: Path) -> list[str]:
    return sorted(
        (path.stem for path in directory.glob("data/*.txt") if path.stem.isdigit()), key=int
    )


def _find_label_files(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if path.name.lower() == LABEL_FILE.lower()]


def read_directory(directory: Path, options: ImportOptions) -> DatasetContent:
    options.check_supported("MVSA-Single", "splits", "ignore", "skip_invalid")
    if options.declares_scores:
        raise UserError("--label-range and --sims do not apply to MVSA-Single, which has classes.")
    modalities = select_modalities([TEXT, IMAGE], options)
    if options.required_modalities:
        return DatasetContent(
            Source(layout="mvsa"), _read_unlabeled_pairs(directory, modalities, options)
        )
    labels, source = _read_labels(_find_label_files(directory)[0]), Source(layout="mvsa")
    members = [("", sample_id) for sample_id in sorted(labels, key=int)]
    if options.splits:
        members = [
            (split, sample_id)
            for split in SPLITS
            for sample_id in _read_split(options.splits, split, labels)
        ]
    samples, problems = [], {}
    for index, (split, sample_id) in enumerate(members):
        try:
            samples.append(_read_pair(directory, split, sample_id, labels[sample_id], modalities))
        except UserError as error:
            problems[index] = RowProblem("with an unreadable file", str(error).rstrip("."))
    note = resolve_invalid_rows(problems, [f"id {sample_id}" for _, sample_id in members], options)
    if not options.splits:
        splits, source.made_up = complete_splits(
            ["train"] * len(samples),
            [sample.label for sample in samples],
            options.seed,
            stratify=True,
            load_input_columns=lambda: [
                [normalize_text(sample.text) for sample in samples],
                [sample.image for sample in samples],
            ],
        )
        for sample, split in zip(samples, splits, strict=True):
            sample.split = split
    source.made_up = f"{source.made_up} {note}".strip()
    return DatasetContent(source, samples, CLASSES)


def _read_unlabeled_pairs(
    directory: Path, modalities: Sequence[str], options: ImportOptions
) -> Iterator[Sample]:
    ids, labels = _list_sample_ids(directory), {}
    for path in _find_label_files(directory)[:1]:
        with suppress(UserError):
            labels = _read_labels(path)
    cells = [labels.get(sample_id, "") for sample_id in ids]
    given_labels = convert_given_labels(cells, [""] * len(ids), options.manifest)
    for sample_id, label in zip(ids, given_labels, strict=True):
        try:
            sample = _read_pair(directory, "", sample_id, None, modalities)
        except UserError as error:
            if not options.skip_invalid:
                raise
            options.on_warning(f"Skipped id {sample_id}: {error}")
        else:
            yield replace(sample, given_label=label)


def _read_labels(path: Path) -> dict[str, str]:
    """Return labels by id. A polar label overrides neutral; conflicting pairs are dropped."""
    labels, seen_ids = {}, set[str]()
    for line_number, line in enumerate(
        path.read_text("utf-8-sig", "replace").lower().splitlines(), 1
    ):
        fields = re.findall(r"\w+", line)
        annotations = [field for field in fields if field in CLASSES]
        if not fields or not (seen_ids or annotations):
            continue  # an empty row, or the header and the lines before it
        ids = [field for field in fields if field.isdigit()]
        if len(ids) != 1 or len(annotations) != 2:
            raise UserError(
                f"{path.name} line {line_number}: expected one id and two of {CLASSES}: {line!r}."
            )
        sample_id = ids[0]
        if sample_id in seen_ids:
            raise UserError(f"{path.name} line {line_number}: id {sample_id} already has a label.")
        seen_ids.add(sample_id)
        polar_labels = set(annotations) - {"neutral"}
        if len(polar_labels) < 2:
            labels[sample_id] = polar_labels.pop() if polar_labels else "neutral"
    return labels


def _read_split(directory: Path, split: str, labels: dict[str, str]) -> Iterator[str]:
    file_names = [stem + suffix for stem in SPLIT_ALIASES[split] for suffix in (".json", ".jsonl")]
    paths = [path for path in sorted(directory.glob("*")) if path.name.lower() in file_names]
    if len({path.read_bytes() for path in paths}) != 1:  # dev and val may be copies
        raise UserError(
            f"{directory} must contain exactly one of {', '.join(file_names)}; it has {len(paths)}."
        )
    path = paths[0]
    try:
        if path.suffix.lower() == ".json":
            items = parse_json(path.read_bytes())
        else:
            items = [parse_json(line) for line in path.read_bytes().splitlines() if line.strip()]
        pairs = [(str(item["id"]), _get_item_label(item)) for item in items]
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise UserError(f"{path} is not a list of items with an id ({error!r}).") from None
    for row, (sample_id, label) in enumerate(pairs):
        if sample_id not in labels:
            raise UserError(
                f"{path} row {row}: id {sample_id} has no usable label in {LABEL_FILE}."
            )
        if label not in (None, labels[sample_id]):
            raise UserError(
                f"{path} row {row}: id {sample_id} is {label!r} here but "
                f"{labels[sample_id]} in {LABEL_FILE}."
            )
        yield sample_id


def _get_item_label(item: dict[str, Any]) -> str | None:
    if "emotion_label" in item:
        return CLASSES[int(item["emotion_label"])]
    return str(item["label"]).strip().lower() if "label" in item else None


def _read_pair(
    directory: Path, split: str, sample_id: str, label: str | None, modalities: Sequence[str]
) -> Sample:
    text_file, image_file = (Path("data", sample_id + suffix) for suffix in (".txt", ".jpg"))
    try:
        # A quarter of the texts are not UTF-8. All are GB18030.
        text = (directory / text_file).read_text("gb18030").strip() if TEXT in modalities else ""
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read {text_file}: {error}.") from None
    sample = Sample(sample_id, split, text, CLASSES.index(label) if label else math.nan)
    # The image is optional for prediction.
    if IMAGE not in modalities or not (label or (directory / image_file).exists()):
        return sample
    try:
        image = (directory / image_file).read_bytes()
        decode_image(image)
    except OSError as error:
        raise UserError(f"cannot read {image_file}: {error}.") from None
    return replace(sample, image=image)
