"""Parsing of a table's column names, missing values and numbers."""

import math
import re
import unicodedata
from collections.abc import Collection

MAX_NAME_LENGTH = 256
MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "<na>"}


def normalize_column_name(name: str) -> str:
    """Return `name` with its letter case and separators normalized."""
    return "_".join(re.split(r"[\s_-]+", name.casefold().replace("\ufeff", "").strip()))


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING_VALUES


def parse_number(cell: str) -> float | None:
    cell = unicodedata.normalize("NFKC", cell)  # full-width signs and decimal points
    try:  # scores and seconds have no thousands separators, so a comma is a decimal comma
        value = float(cell.replace(",", ".").replace("−", "-").replace("_", " "))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def is_column_name(cell: str, names: Collection[str]) -> bool:
    # After a concatenated file's byte order mark, a header's quotes are part of the cell.
    return len(cell) <= MAX_NAME_LENGTH and normalize_column_name(cell).strip('"') in names
