"""Separation of a CSV file's or a worksheet's rows into column names and a body."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from rual_core.data.cells import is_column_name, normalize_column_name
from rual_core.errors import UserError

Row = tuple[int, list[Any]]
"""A row's number in the file, and its cells."""
NamedRows = tuple[list[str], list[Row]]
"""The normalized column names, and the rows below the header."""

MAX_TITLE_ROWS = 100
SUMMARY_LABELS = {"total", "totals", "grand total", "sum", "mean", "average"}


@dataclass(frozen=True)
class HeaderSpec:
    required_columns: Sequence[Sequence[str]]
    """The header has one name of each list. A number is also a column's position, from 1."""
    has_header: bool = True
    default_names: Sequence[str] = ()
    """The names of a table without a header. They default to the columns' positions."""

    def get_positions(self, names: Sequence[str]) -> dict[str, int]:
        """Return the index of each required column that only its position identifies."""
        numbers = {str(index + 1): index for index in range(len(names))}
        choices = chain.from_iterable(self.required_columns)
        return {name: numbers[name] for name in choices if name in numbers and name not in names}

    def matches(self, names: Sequence[str], allows_positions: bool = True) -> bool:
        available = {*names, *(self.get_positions(names) if allows_positions else ())}
        return all(
            any(normalize_column_name(name) in available for name in choices)
            for choices in self.required_columns
        )

    def find_header(self, rows: Iterator[Row]) -> tuple[list[str], Iterator[Row]]:
        """Return the column names and the remaining rows. The names are empty if no row matches."""
        for index, row in enumerate(islice(rows, MAX_TITLE_ROWS if self.has_header else 1)):
            cells = row[1]
            if self.has_header:
                names = [*map(normalize_column_name, cells)]
            else:
                positions = [str(position) for position in range(1, len(cells) + 1)]
                names, rows = [*self.default_names][: len(cells)] or positions, chain([row], rows)
            # A single cell may be a whole line that has another delimiter.
            is_split = len(cells) > 1
            if self.matches(names, is_split and not index) and (is_split or self.has_header):
                return names, rows
        return [], rows


def read_body(names: list[str], nonempty_rows: Iterator[Row]) -> list[Row]:
    """Return the rows below the header, without repeated headers from concatenated files."""
    rows, header_names = [], {*names, ""}
    for row, cells in nonempty_rows:
        if len(header_names) > 2 and all(is_column_name(cell, header_names) for cell in cells):
            repeated_names = [normalize_column_name(cell).strip('"') for cell in cells]
            if {*repeated_names, ""} == header_names:
                if any(
                    repeated_name != name
                    for repeated_name, name in zip(repeated_names, names, strict=False)
                ):
                    raise UserError(
                        f"row {row} repeats the header in another order. Give all rows one "
                        "column order."
                    )
                continue
        if len(cells) < len(names) - (not names[-1]) or any(map(str.strip, cells[len(names) :])):
            raise UserError(f"row {row} has {len(cells)} cells, but the header has {len(names)}.")
        rows.append((row, [*cells, ""]))
    for row, cells in rows[-1:]:
        if (
            " ".join(next(filter(str.strip, cells)).casefold().split()).rstrip(":")
            in SUMMARY_LABELS
        ):
            raise UserError(f"row {row} looks like a summary, not a sample. Delete it.")
    return rows
