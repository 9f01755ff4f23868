"""Detection of rows that an unescaped pair of quotes has merged into one multi-line cell.

Such a file is valid CSV. It differs from one with an intended multi-line text in that the lines
of the cell hold values of the other columns.
"""

import re
from collections.abc import Sequence
from functools import cache

from rual_core.errors import UserError


class _ColumnProfile:
    """The values of a column, or their formats if most values are distinct, as ids are."""

    def __init__(self, cells: Sequence[str]) -> None:
        self._values = {cell.strip().casefold() for cell in cells} - {""}
        has_repeats = len(self._values) <= len(cells) / 2 and not any(
            re.fullmatch(r"-?\d*[.,]\d+", value) for value in self._values
        )
        formats = set() if has_repeats else set(map(_get_format, self._values))
        self._formats = {pattern for pattern in formats if "0" in pattern}

    def matches(self, cell: str) -> bool:
        value = cell.strip().casefold()
        return value in self._values or _get_format(value) in self._formats


def _get_format(value: str) -> str:
    """Replace letter runs with `a` and numbers with `0`: `clip-12.5` becomes `a0`."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"-?\d+(?:[.,]\d+)?", "0", value))


def check_stray_quotes(
    rows: Sequence[tuple[int, list[str]]], column_count: int, delimiter: str, is_spaced: bool
) -> None:
    """Raise UserError if quotes merged several of `rows`, which are (line number, cells).

    `is_spaced` is whether a space follows each delimiter.
    """
    # In a file without such spaces, a delimiter before a space is punctuation.
    separator = re.compile(re.escape(delimiter) + ("" if is_spaced else "(?! )"))

    @cache
    def get_profile(column: int) -> _ColumnProfile:
        return _ColumnProfile([cells[column] for _, cells in rows])

    def match_line(line: str, column: int, is_first: bool, is_last: bool) -> bool | None:
        """Return whether `line` has another column's value, or None if it lacks delimiters."""
        leading = range(0 if is_first else column)
        trailing = range(column_count - 1, column_count if is_last else column, -1)
        parts = separator.split(line)
        if len(parts) <= len(leading) + len(trailing):
            return None
        pairs = *zip(leading, parts, strict=False), *zip(trailing, parts[::-1], strict=False)
        return any(get_profile(index).matches(part) for index, part in pairs)

    for row, cells in rows:
        for column, cell in enumerate(cells[:column_count]):
            if "\n" not in cell or delimiter not in cell:
                continue
            lines = cell.split("\n")
            last_index = len(lines) - 1
            matches = [
                match_line(line, column, index == 0, index == last_index)
                for index, line in enumerate(lines)
                # The outer columns' first or last line holds no other column.
                if line.strip() and (column, index) not in ((0, last_index), (column_count - 1, 0))
            ]
            match_count = matches.count(True)
            if match_count and (2 * match_count > len(matches) or None not in matches):
                raise UserError(
                    f"row {row}: a quote opens a cell that ends in row {row + last_index}, "
                    "and the lines between look like rows of the table. "
                    'Escape a literal quote as in """text", '
                    "or save the table as JSON Lines or Parquet."
                )
