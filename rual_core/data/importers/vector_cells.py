"""Feature vectors in table cells: JSON lists, printed arrays, array files and numeric columns."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from rual_core.data.bounded_json import parse_json
from rual_core.data.cells import is_missing, normalize_column_name, parse_number
from rual_core.data.importers.feature_files import load_row_file
from rual_core.data.tables import Table
from rual_core.errors import UserError, make_unknown_name_error

ARRAY_FILE_PATTERN = re.compile(r"(?i).+\.np[yz]")
CONSTRUCTOR = r"\b(?:(?:np|numpy|torch)\.)?(?:array|tensor|u?int\d+|float\d+)\("
NUMBER_LIST = re.compile(
    rf"(?is)(?:{CONSTRUCTOR})?\[(?:[\s\[]|{CONSTRUCTOR})*+(?:[-+]?(?:\.?\d|(?:nan|inf|infinity)\b)|null\b).*[\])]"
)
KEYWORD_ARGUMENT = r"\b(?:dtype|device|grad_fn|requires_grad)=[^,)]*"
GROUPED_INTEGER = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def resolve_path(directory: Path, name: str) -> Path:
    """Resolve a cell's path. `~` expands only in a directory name: `~lock.jpg` is a file."""
    name = name.strip().replace("\\", "/")
    with suppress(ValueError):  # a null character, which opening the file reports
        name = os.path.expanduser(name) if "/" in name else name  # noqa: PTH111 (Path's raises)
    return directory / name


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return len(cell) < 16 and (is_missing(cell) or cell.strip() in ("[]", "[[]]", "None"))
    if isinstance(cell, float):
        return math.isnan(cell)
    return cell is None or (isinstance(cell, list | np.ndarray) and not len(cell))


def find_first_cell(table: Table, name: str) -> Any:
    """Return the column's first cell that is not blank, or None."""
    return next((cell for cell in table.iter_cells(name) if not is_blank(cell)), None)


def is_vector_cell(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(
            ARRAY_FILE_PATTERN.fullmatch(cell.strip()) or NUMBER_LIST.fullmatch(cell.strip())
        )
    while isinstance(cell, list) and cell and isinstance(cell[0], list):
        cell = cell[0]
    if isinstance(cell, np.ndarray):
        return cell.dtype.kind in "fiu"
    return isinstance(cell, list) and any(isinstance(value, int | float) for value in cell)


def read_vector_column(table: Table, name: str, directory: Path) -> Iterator[Any]:
    for row, cell in zip(table.rows, table.iter_cells(name), strict=True):
        if is_blank(cell):
            yield None
        elif not isinstance(cell, str):
            yield cell
        elif ARRAY_FILE_PATTERN.fullmatch(cell := cell.strip()):
            yield load_row_file(resolve_path(directory, cell), f"row {row}")
        else:
            try:
                yield _parse_vectors(cell)
            except ValueError as error:
                raise UserError(
                    f"row {row}: {name} is neither a list of numbers nor a .npy file "
                    f"({error!s:.100}). Write it as JSON, or pass --ignore {name}."
                ) from None


def _parse_vectors(cell: str) -> Any:
    """Parse JSON, or the repr or str of a list, NumPy array or tensor. Nothing is evaluated."""
    with suppress(ValueError):
        return parse_json(cell or "null")
    if "..." in cell:
        raise ValueError("'...' replaces some of its values")
    text = re.sub(rf"{KEYWORD_ARGUMENT}|{CONSTRUCTOR}|\)", " ", cell)
    stack: list[list[Any]] = [[]]
    for match in re.finditer(r"[\[\]]|[^\s,\[\]]+", text):
        token = match[0]
        if token == "[":
            if len(stack) > 2:
                raise ValueError("it is nested deeper than 2 levels")
            stack.append([])
        elif token == "]" and len(stack) > 1:
            stack[-2].append(stack[-1])
            stack.pop()
        else:
            stack[-1].append(float(token))
    if len(stack) != 1 or len(stack[0]) != 1:
        raise ValueError("its brackets do not enclose one list")
    return stack[0][0]


def match_columns(table: Table, patterns: Sequence[str]) -> list[str]:
    """Return column names in the order of `patterns`, with wildcard matches in natural order."""
    names = []
    for pattern in map(normalize_column_name, patterns):
        matches = [name for name in table.names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise make_unknown_name_error("column", pattern, table.names)
        names += sorted(
            matches, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
        )
    return names


def read_numeric_columns(table: Table, names: Sequence[str]) -> np.ndarray:
    """Return a (rows, len(names)) array, with NaN for missing values."""
    values = np.full((len(table.rows), len(names)), np.nan)
    for column_index, name in enumerate(names):
        cells = table.get_texts(name)
        has_decimal_commas = any(
            "," in cell and not GROUPED_INTEGER.fullmatch(cell) for cell in cells
        )
        for row_index, (row, cell) in enumerate(zip(table.rows, cells, strict=True)):
            if is_missing(cell) or cell.casefold().lstrip("+-") in ("inf", "infinity"):
                continue
            number = parse_number(cell)
            if number is None or ("," in cell and not has_decimal_commas):
                raise UserError(
                    f"row {row}: {name} is {cell!r}. Write a number with a decimal point and no "
                    "thousands separator, or leave the cell empty."
                )
            values[row_index, column_index] = number
    return values
