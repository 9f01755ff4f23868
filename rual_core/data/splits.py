"""Parsing of a split column, and generation of the splits that a file lacks."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from rual_core.data.manifest import SPLITS
from rual_core.data.partition import find_components, get_size_error, partition_groups
from rual_core.errors import UserError

SPLIT_ALIASES = {
    "train": ("train", "training"),
    "valid": ("valid", "dev", "val", "validation", "development"),
    "test": ("test", "testing"),
}
SPLIT_BY_ALIAS = {name: split for split, names in SPLIT_ALIASES.items() for name in names}
GENERATED_SPLIT = "Generated split"
# Fewer distinct texts or images than this are fixed prompts, as in RAVDESS, not duplicates.
MIN_DISTINCT_INPUTS = 20
# Keeping duplicates together may move a held-out split's size this far from its target.
MAX_SIZE_ERROR = 0.5
MAX_LEAKED_FRACTION = 0.1
Column = Sequence[Hashable]


def read_splits(cells: Sequence[str], rows: Sequence[int | str]) -> list[str]:
    aliases = [*map(normalize_text, cells)]
    for row, cell, alias in zip(rows, cells, aliases, strict=True):
        if alias not in SPLIT_BY_ALIAS:
            raise UserError(f"row {row}: the split is {cell!r}, not train, valid or test.")
    return [SPLIT_BY_ALIAS[alias] for alias in aliases]


def normalize_text(text: str) -> str:
    """Return the key under which two texts are duplicates."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def complete_splits(
    declared_splits: Sequence[str],
    labels: Sequence[float],
    seed: int,
    *,
    stratify: bool = False,
    group_columns: Sequence[Column] = (),
    group_names: Sequence[str] = (),
    load_input_columns: Callable[[], Sequence[Column]] = list,
) -> tuple[list[str], str]:
    """Return every sample's split, and a note on what was generated.

    A missing valid or test split takes a tenth of the training rows. Rows that share a non-empty
    value in one of `group_columns` stay in one split. So do duplicates in the input columns
    (text keys, file hashes), unless that leaves no split of a usable size. `group_names` names
    `group_columns` in messages.
    """
    splits = np.array(declared_splits, object)
    if not (missing_splits := [split for split in SPLITS[1:] if split not in splits]):
        return list(splits), ""
    train_rows = np.flatnonzero(splits == "train").tolist()
    groups = [[column[row] for row in train_rows] for column in group_columns]
    group_sizes = np.bincount(find_components(groups, len(train_rows)))
    group_count = len(group_sizes)
    merge_note = _describe_merged_groups(groups, group_names, group_sizes)
    if group_count <= len(missing_splits):
        raise UserError(
            f"there is no {missing_splits[0]} split, and one cannot be made from {group_count} "
            f"independent training videos, speakers or rows.{merge_note}"
        )
    inputs = [[column[row] for row in train_rows] for column in load_input_columns()]
    train_labels = np.asarray(labels)[train_rows]
    # Only small groups have one class that can represent them.
    strata = (
        train_labels
        if stratify and group_count > len(train_rows) / 2
        else np.zeros(len(train_rows))
    )
    assignment = _assign_rows(groups, inputs, strata, len(missing_splits), seed)
    splits[train_rows] = np.array(["train", *missing_splits], object)[assignment]
    note = f"{GENERATED_SPLIT}: {' and '.join(missing_splits)}, with seed {seed}."
    if get_size_error(assignment, len(missing_splits)) > MAX_SIZE_ERROR:
        note += merge_note
    return list(splits), note + _check_duplicates(inputs, train_labels, assignment > 0)


def _describe_merged_groups(
    groups: Sequence[Column], names: Sequence[str], group_sizes: np.ndarray
) -> str:
    """Return a note if the columns together form a larger group than any of them alone."""
    row_count, max_size = group_sizes.sum(), group_sizes.max(initial=0)
    if len(names) < 2 or any(
        np.bincount(find_components([column], row_count)).max(initial=0) == max_size
        for column in groups
    ):
        return ""
    return (
        f" Rows that share a value of {' or '.join(names)} stay in one split, and together these "
        f"columns link {max_size} of {row_count} rows into one group. To group by fewer columns, "
        f"pass --ignore {names[-1]}."
    )


def _assign_rows(
    groups: Sequence[Column],
    inputs: Sequence[Column],
    strata: np.ndarray,
    split_count: int,
    seed: int,
) -> np.ndarray:
    """Return (rows,) split indices, 0 for training, under the strictest feasible grouping."""
    row_count = len(strata)
    baseline = partition_groups(find_components(groups, row_count), strata, split_count, seed)
    max_error = max(MAX_SIZE_ERROR, get_size_error(baseline, split_count))
    for columns in inputs, *([column] for column in inputs if len(inputs) > 1):
        components = find_components([*groups, *columns], row_count)
        if _has_diverse_values(columns, row_count) and components.max() >= split_count:
            assignment = partition_groups(components, strata, split_count, seed)
            if get_size_error(assignment, split_count) <= max_error:
                return assignment
    return baseline


def _has_diverse_values(columns: Sequence[Column], row_count: int) -> bool:
    distinct_count = find_components(columns, row_count).max() + 1
    return bool(distinct_count >= min(MIN_DISTINCT_INPUTS, row_count / 2))


def _check_duplicates(inputs: Sequence[Column], labels: np.ndarray, is_held_out: np.ndarray) -> str:
    """Return a note that counts held-out duplicates. Raise UserError if many labels leak."""
    duplicate_rows, leaked_rows = set[int](), set[int]()
    held_out_rows = np.flatnonzero(is_held_out).tolist()
    for column in inputs:
        train_labels: dict[Hashable, set[float]] = defaultdict(set)
        for row in np.flatnonzero(~is_held_out).tolist():
            train_labels[column[row]].add(labels[row])
        rows = [row for row in held_out_rows if column[row] and column[row] in train_labels]
        duplicate_rows.update(rows)
        if rows and _has_diverse_values([column], len(column)):
            leaked_rows.update(row for row in rows if train_labels[column[row]] == {labels[row]})
    if len(leaked_rows) > max(1, MAX_LEAKED_FRACTION * len(held_out_rows)):
        raise UserError(
            "no split can be generated that separates both groups and duplicates: "
            f"{len(leaked_rows)} of {len(held_out_rows)} held-out rows would repeat a training "
            "row's text, image or clip with its label. Remove the duplicates, declare the splits, "
            "or drop the speaker, video or group column with --ignore NAME."
        )
    if not duplicate_rows:
        return ""
    return (
        f" {len(duplicate_rows)} of {len(held_out_rows)} held-out rows repeat a training row's "
        "text, image or clip."
    )
