"""Escaping of CSV cells that a spreadsheet would run as formulas."""

import re

from rual_core.data.formula_escaping import CELL_START, FORMULA_PREFIX

FORMULA_START = re.compile(f"{CELL_START}(?={FORMULA_PREFIX})")
NUMBER = r"(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
SIGNED_NUMBER = re.compile(f"[-+]{NUMBER}|[-+]+")
# Without parentheses, quotes, `|` or `!`, a cell can neither call a function nor start DDE.
SIGNED_IDENTIFIER = re.compile(r"[-+][\w$. -]*+(?:\[\d+\])?")
OPERAND = re.compile(rf"(?i){NUMBER}|\$?[a-z]{{1,3}}\$?\d{{1,7}}|true|false")


def escape_formula(cell: str) -> str:
    """Prefix a formula with an apostrophe. `unescape_formula` is the inverse."""
    return FORMULA_START.sub(lambda match: "" if _is_literal(cell, match.start()) else "'", cell)


def _is_literal(cell: str, start: int) -> bool:
    """Return whether `cell[start:]` is a number (-1) or an ID that cannot evaluate (-3g5y_0)."""
    if SIGNED_NUMBER.fullmatch(cell, start):
        return True
    if not SIGNED_IDENTIFIER.fullmatch(cell, start):
        return False
    return not all(map(OPERAND.fullmatch, re.findall(r"[^-+ ]+", cell[start:])))
