"""One interface to CSV, TSV, Excel, Parquet and JSON tables, detected from their content."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rual_core.data.cells import is_column_name, normalize_column_name, parse_number
from rual_core.data.delimited_tables import read_delimited
from rual_core.data.excel_tables import is_workbook, read_workbook
from rual_core.data.formula_escaping import unescape_formula
from rual_core.data.json_tables import JSON_START, read_json
from rual_core.data.parquet_tables import iterate_parquet_cells, read_parquet_layout
from rual_core.data.table_headers import HeaderSpec, NamedRows
from rual_core.errors import UserError

FileFormat = Literal["delimited", "excel", "json", "parquet"]
RowNumber = int | str
"""Follows "row " in a message. It includes the file's name if a table has several files."""

# The other encodings that Excel writes. Detection confuses Windows-1252 with other code pages.
ENCODINGS = ["utf_16", "utf_32", "cp1252"]
NOT_UTF8_MESSAGE = "not UTF-8 text. Save the table as CSV (UTF-8), .xlsx, Parquet or JSON"


class MissingColumnsError(UserError):
    """No row of a table names the required columns."""


@dataclass(frozen=True)
class Table:
    names: list[str]
    """Each column's name, after `normalize_column_name`, or its position if that was requested."""
    rows: Sequence[RowNumber]
    read_column: Callable[[int], Iterator[Any]]
    """Streams the cells of the column at an index. Lists of numbers may be arrays."""
    file_format: FileFormat
    encoding: str = ""
    """The detected encoding, unless it is UTF-8."""
    header: Sequence[str] = ()
    """`names` before positions replaced any."""

    def select_rows(self, mask: Sequence[bool]) -> "Table":
        return replace(
            self,
            rows=list(compress(self.rows, mask)),
            read_column=lambda index: compress(self.read_column(index), mask),
        )

    def iter_cells(self, name: str) -> Iterator[Any]:
        if self.names.count(name) > 1:
            raise UserError(f"more than one column is named {name!r}.")
        return self.read_column(self.names.index(name))

    def get_texts(self, name: str) -> list[str]:
        texts = ["" if cell is None else str(cell).strip() for cell in self.iter_cells(name)]
        for row, text in zip(self.rows, texts, strict=True):
            if not text.isascii() and re.search("[\ud800-\udfff]", text):
                raise UserError(f"row {row}: {name} is {NOT_UTF8_MESSAGE}.")
        return texts

    def read_identifiers(self, name: str) -> list[str]:
        """Return ids or labels, without the formula escaping that `rual predict` adds."""
        cells = self.get_texts(name)
        return list(map(unescape_formula, cells)) if self.file_format == "delimited" else cells

    def check_repeated_header(self, *names: str) -> None:
        """Reject a row whose cells in the columns `names` are those names."""
        for row, *cells in zip(self.rows, *map(self.get_texts, names), strict=True):
            if all(is_column_name(cell, names) for cell in cells):
                raise UserError(f"row {row} repeats the header. Delete it.")

    def get_numbers(self, name: str) -> np.ndarray:
        texts = self.get_texts(name)
        values = [parse_number(text) for text in texts]
        if None in values:
            index = values.index(None)
            raise UserError(
                f"row {self.rows[index]}: {name} is {texts[index]!r}, not a finite number."
            )
        return np.array(values, float)

    def find_column(self, names: Collection[str]) -> str | None:
        """Return the first of `names` that is a column, or None."""
        return next((name for name in names if name in self.names), None)


def read_table(
    path: Path,
    required_columns: Sequence[Sequence[str]],
    default_columns: Sequence[str] = (),
    has_header: bool = True,
) -> Table:
    """Read a table. Its header is the first row with a name from each list in `required_columns`.

    Empty rows and rows above the header are skipped. `default_columns` names the columns if no
    header is found. Without `has_header`, their names are their positions, from 1.
    """
    spec = HeaderSpec(required_columns, has_header)
    table, summary = _read_file(path, spec)
    if default_columns and not table:
        table, _ = _read_file(path, HeaderSpec(required_columns, False, default_columns))
    if table and not table.rows:
        raise UserError("there are no rows below the header.")
    if not table or not spec.matches(table.names):
        expected_columns = " and ".join(
            " or ".join(map(repr, choices[:3])) for choices in required_columns
        )
        raise MissingColumnsError(f"no header names the columns {expected_columns}.{summary}")
    positions = {index: name for name, index in spec.get_positions(table.names).items()}
    names = [positions.get(index, name) for index, name in enumerate(table.names)]
    return replace(table, names=names, header=table.names)


def _read_file(path: Path, spec: HeaderSpec) -> tuple[Table | None, str]:
    """Return the table if there is one, and a sentence that describes the file in an error."""
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"PAR1":
        names, row_count = read_parquet_layout(path)
        return Table(
            [*map(normalize_column_name, names)],
            range(1, row_count + 1),
            lambda index: iterate_parquet_cells(path, names[index]),
            "parquet",
        ), f" Its columns are {names[:20]}."
    if signature == b"PK\x03\x04" and is_workbook(path):
        return _create_table(read_workbook(path, spec), "excel"), ""
    text, encoding = _read_text(path)
    if JSON_START.match(text):
        content = read_json(text, spec)
        return _create_table(content, "json", encoding), f" Its keys are {content[0][:20]}."
    first_line = text.lstrip()[:200].partition("\n")[0]
    table = _create_table(read_delimited(text, spec), "delimited", encoding)
    return table, f" The file starts: {first_line!r}."


def _read_text(path: Path) -> tuple[str, str]:
    """Return the text and its `Table.encoding`. `Table.get_texts` rejects undecodable bytes."""
    text, encoding = path.read_text("utf-8-sig", "surrogateescape"), ""
    # A UTF-8 file with a few invalid bytes would also decode as Windows-1252, with wrong letters.
    invalid_count = len(re.findall("[\udc80-\udcff]", text))
    if invalid_count and 2 * invalid_count > len(text) - len(text.encode("ascii", "ignore")):
        from charset_normalizer import from_path

        if match := from_path(path, cp_isolation=ENCODINGS).best():
            text, encoding = re.sub("\r\n?", "\n", str(match)), match.encoding
    if "\0" in text:
        raise UserError(f"it contains a null character, so it is {NOT_UTF8_MESSAGE}.")
    return text, encoding


def _create_table(
    content: NamedRows | None, file_format: FileFormat, encoding: str = ""
) -> Table | None:
    if content is None:
        return None
    names, rows = content

    def read_column(index: int) -> Iterator[Any]:
        return (cells[index] for _, cells in rows)

    return Table(names, [row for row, _ in rows], read_column, file_format, encoding)
