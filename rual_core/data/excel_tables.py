"""Reader for .xlsx workbooks."""

import warnings
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from rual_core.data.table_headers import HeaderSpec, NamedRows, Row, read_body
from rual_core.errors import UserError

MAX_WORKBOOK_BYTES = 1 << 30
MAX_WORKSHEET_ROWS = 1 << 20


def is_workbook(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (BadZipFile, NotImplementedError, ValueError):
        return False


def read_workbook(path: Path, spec: HeaderSpec) -> NamedRows | None:
    """Read the only visible worksheet whose header matches `spec`."""
    tables = {}
    for title, rows in _load_worksheets(path).items():
        width = max((len(cells) for _, cells in rows), default=0)
        padded_rows = ((row, cells + [""] * (width - len(cells))) for row, cells in rows)
        names, body = spec.find_header(padded_rows)
        if names:
            tables[title] = names, read_body(names, body)
    if len(tables) > 1:
        raise UserError(
            f"the worksheets {', '.join(map(repr, tables))} each contain a table. "
            "Merge them, or save each as its own file."
        )
    return next(iter(tables.values()), None)


def _load_worksheets(path: Path) -> dict[str, list[Row]]:
    """Return each visible worksheet's non-empty rows. A formula gives its stored result."""
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise UserError("the workbook extracts to over 1 GiB. Save it as CSV.")
    worksheets: dict[str, list[Row]] = {}
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state != "visible":
                    continue
                sheet.reset_dimensions()  # some writers declare a wrong size
                rows = worksheets[sheet.title] = []
                for row, values in zip(
                    range(1, MAX_WORKSHEET_ROWS + 1), sheet.values, strict=False
                ):
                    cells = ["" if value is None else str(value) for value in values]
                    if any(map(str.strip, cells)):
                        rows.append((row, cells))
    except Exception as error:  # openpyxl passes on the errors of zipfile and of its XML parser
        raise UserError(f"not a complete Excel workbook ({error}).") from None
    return worksheets
