"""Import steps common to all layouts: label parsing and split generation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rual_core.data.importers.given_labels import convert_given_labels
from rual_core.data.importers.invalid_rows import find_unlabeled_rows, resolve_invalid_rows
from rual_core.data.importers.label_arrays import reduce_label_arrays
from rual_core.data.importers.options import ImportOptions
from rual_core.data.labels import LabelCell, read_labels
from rual_core.data.manifest import TEXT, Source
from rual_core.data.samples import DatasetContent, Sample
from rual_core.data.scripts import detect_script
from rual_core.data.splits import Column, complete_splits, normalize_text
from rual_core.errors import UserError, make_unknown_name_error


def assemble_content(
    source: Source,
    samples: Sequence[Sample],
    label_cells: Sequence[LabelCell],
    options: ImportOptions,
    *,
    group_columns: Mapping[str, Column],
    file_digests: Sequence[Column] = (),
    resembles_sims: bool = False,
) -> DatasetContent:
    """Set the label and split of `samples` in place. An empty split defaults to train."""
    if not samples:
        raise UserError("it has no samples.")

    def load_input_columns() -> list[Column]:
        return [[normalize_text(sample.text) for sample in samples], *file_digests]

    declared_splits = [sample.split or "train" for sample in samples]
    labels = read_labels(
        label_cells,
        [sample.location for sample in samples],
        declared_splits,
        options,
        resembles_sims or detect_script(sample.text for sample in samples) == "chinese",
    )
    values = labels.values.tolist()
    splits, split_note = complete_splits(
        declared_splits,
        values,
        options.seed,
        stratify=bool(labels.classes),
        group_columns=list(group_columns.values()),
        group_names=list(group_columns),
        load_input_columns=load_input_columns,
    )
    for sample, value, split in zip(samples, values, splits, strict=True):
        sample.label, sample.split = value, split
    source.made_up = " ".join(filter(None, [split_note, labels.note, source.made_up]))
    return DatasetContent(
        source, samples, labels.classes, labels.is_sims, label_range=options.label_range
    )


def assemble_array_content(
    source: Source,
    samples: Sequence[Sample],
    raw_labels: Sequence[Any],
    options: ImportOptions,
    resembles_sims: bool = False,
) -> DatasetContent:
    """Run `assemble_content` for pickles and .csd files, whose labels may be arrays."""
    if options.required_modalities:
        splits = [sample.split for sample in samples]
        labels = convert_given_labels(raw_labels, splits, options.manifest)
        for sample, label in zip(samples, labels, strict=True):
            sample.given_label = label
        content = DatasetContent(source, samples)
    else:
        content = _assemble_labeled_rows(source, samples, raw_labels, options, resembles_sims)
    if TEXT in options.ignored_names:
        for sample in samples:
            sample.text = ""
    return replace(content, has_zero_placeholders=True)


def _assemble_labeled_rows(
    source: Source,
    samples: Sequence[Sample],
    raw_labels: Sequence[Any],
    options: ImportOptions,
    resembles_sims: bool,
) -> DatasetContent:
    problems = find_unlabeled_rows(raw_labels)
    note = resolve_invalid_rows(problems, [sample.location for sample in samples], options)
    source.made_up = f"{source.made_up} {note}".strip()
    samples = [sample for index, sample in enumerate(samples) if index not in problems]
    raw_labels = [label for index, label in enumerate(raw_labels) if index not in problems]
    return assemble_content(
        source,
        samples,
        reduce_label_arrays(raw_labels, [sample.location for sample in samples], options),
        options,
        group_columns={"video": [sample.group for sample in samples]},
        resembles_sims=resembles_sims,
    )


def select_modalities(names: Iterable[str], options: ImportOptions) -> list[str]:
    """Return `names` without the modalities passed to --ignore."""
    names, ignored = list(names), options.ignored_names
    if unknown_names := [name for name in ignored if name not in (*names, TEXT)]:
        raise make_unknown_name_error("modality", unknown_names[0], names)
    return [name for name in names if name not in ignored]
