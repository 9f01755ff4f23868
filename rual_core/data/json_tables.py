"""Reader for JSON Lines, and for JSON documents of records."""

import re
from typing import Any

from rual_core.data.bounded_json import parse_json
from rual_core.data.cells import normalize_column_name
from rual_core.data.table_headers import HeaderSpec, NamedRows
from rual_core.errors import UserError

JSON_START = re.compile(r"\s*(\{|\[\s*[{\]])")
JSON_LINES_START = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")


def read_json(text: str, spec: HeaderSpec) -> NamedRows:
    """Rows are numbered by line in JSON Lines, and by record otherwise."""
    if JSON_LINES_START.match(text):
        lines = enumerate(text.split("\n"), 1)
        items = {row: _parse_line(line, row) for row, line in lines if line.strip()}
    else:
        try:
            items = dict(enumerate(_list_records(parse_json(text), spec), 1))
        except ValueError as error:
            raise UserError(f"it is neither valid JSON nor JSON Lines ({error}).") from None
    records = {}
    for row, item in items.items():
        if not isinstance(item, dict):
            raise UserError(f"row {row} is not one JSON object.")
        records[row] = {normalize_column_name(key): cell for key, cell in item.items()}
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    return names, [(row, [record.get(name) for name in names]) for row, record in records.items()]


def _parse_line(line: str, row: int) -> Any:
    try:
        return parse_json(line)
    except ValueError as error:
        raise UserError(f"row {row} is not one JSON object ({error}).") from None


def _list_records(document: Any, spec: HeaderSpec) -> list[Any]:
    if isinstance(document, list):
        return document
    has_columns = spec.matches([*map(normalize_column_name, document)], allows_positions=False)
    if all(isinstance(value, dict) for value in document.values()):
        if not has_columns:  # {id: record}
            return [{"id": key} | record for key, record in document.items()]
        # {column: {index: cell}}, which is the default of pandas
        indices = dict.fromkeys(index for column in document.values() for index in column)
        return [{name: cells.get(index) for name, cells in document.items()} for index in indices]
    record_lists = [
        value
        for value in document.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    # {"data": [record]}, or else a single record
    return record_lists[0] if len(record_lists) == 1 and not has_columns else [document]
