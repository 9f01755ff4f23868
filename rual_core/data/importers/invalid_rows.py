"""One error for all invalid rows of a file, or with --skip-invalid, a note that records them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rual_core.data.cells import is_missing
from rual_core.data.importers.options import ImportOptions
from rual_core.data.importers.split_dicts import decode_text
from rual_core.data.labels import normalize_class
from rual_core.errors import UserError

MAX_LISTED_ROWS = 20
MAX_NOTED_ROWS = 5


class RowProblem(NamedTuple):
    category: str
    """Follows a count, as in "2 without a label"."""
    reason: str
    hint: str = ""
    """The probable fix if every row has a problem, with a leading space."""


def find_unlabeled_rows(raw_labels: Sequence[Any]) -> dict[int, RowProblem]:
    """Return the problem of each row index whose label is empty, None or NaN."""
    problems = {}
    for index, label in enumerate(raw_labels):
        while isinstance(label, list | tuple | np.ndarray) and _has_one_value(label):
            label = label.item() if isinstance(label, np.ndarray) else label[0]
        label = np.nan if label is None else label
        if np.isscalar(label) and is_missing(normalize_class(decode_text(label))):
            shown_label = repr(label) if isinstance(label, str) else decode_text(label)
            problems[index] = RowProblem("without a label", f"{shown_label} is no label or class")
    return problems


def _has_one_value(label: Sequence[Any] | np.ndarray) -> bool:
    return (label.size if isinstance(label, np.ndarray) else len(label)) == 1


def resolve_invalid_rows(
    problems: Mapping[int, RowProblem], locations: Sequence[str], options: ImportOptions
) -> str:
    """Return the provenance note for skipping `problems`, or raise UserError to list them."""
    if not problems:
        return ""
    indices = sorted(problems)
    counts = Counter(problems[index].category for index in indices)
    categories = ", ".join(f"{count} {category}" for category, count in counts.items())
    summary = f"{len(indices)} of {len(locations)} rows ({categories})"
    lines = [f"{locations[index]}: {problems[index].reason}." for index in indices]
    listing = "".join(f"\n  {line}" for line in _truncate_items(lines, MAX_LISTED_ROWS))
    if len(indices) == len(locations):
        hint = next((problem.hint for problem in problems.values() if problem.hint), "")
        raise UserError(f"no row is valid: {summary}.{hint}{listing}")
    if not options.skip_invalid:
        raise UserError(
            f"cannot use {summary}. Correct them, or pass --skip-invalid to omit them.{listing}"
        )
    options.on_warning(f"Skipped {summary}:{listing}")
    skipped_locations = _truncate_items([locations[index] for index in indices], MAX_NOTED_ROWS)
    return f"Skipped {summary}: {', '.join(skipped_locations)}."


def _truncate_items(items: list[str], max_count: int) -> list[str]:
    excess_count = len(items) - max_count
    return [*items[:max_count], f"and {excess_count} more"] if excess_count > 0 else items
