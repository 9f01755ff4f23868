"""Reader for CSV and TSV text."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from rual_core.data.stray_quotes import check_stray_quotes
from rual_core.data.table_headers import HeaderSpec, NamedRows, Row, read_body
from rual_core.errors import UserError

# A semicolon precedes a comma, which may be a decimal comma. Scripts write TSV without quoting.
DIALECTS: list[dict[str, Any]] = [
    *({"delimiter": separator, "skipinitialspace": True, "strict": True} for separator in "\t;|,"),
    {"delimiter": "\t", "quoting": csv.QUOTE_NONE},
]


def read_delimited(text: str, spec: HeaderSpec) -> NamedRows | None:
    """Read `text` in the first dialect that yields a header and a body of the same width."""
    csv.field_size_limit(1 << 30)  # a cell may hold a sequence of vectors
    last_error = None
    for dialect in DIALECTS:
        names: list[str] = []
        try:
            names, rows = spec.find_header(_iterate_nonempty_rows(text, dialect))
            if names:
                body, delimiter = read_body(names, rows), dialect["delimiter"]
                is_spaced = f"{delimiter} " in text.lstrip().partition("\n")[0]
                check_stray_quotes(body, len(names), delimiter, is_spaced)
                return names, body
        except UserError as error:
            last_error = error if names else last_error
    if last_error:
        raise last_error
    return None


def _iterate_nonempty_rows(text: str, dialect: dict[str, Any]) -> Iterator[Row]:
    reader, row = csv.reader(io.StringIO(text), **dialect), 1
    try:
        for cells in reader:
            if dialect["delimiter"] == "\t" and any(
                "\t" in cell and "\n" in cell for cell in cells
            ):
                raise csv.Error("a stray quote joins it to the next row")
            if any(cell.strip() for cell in cells):
                yield row, cells
            row = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"row {row}: {error}.") from None
