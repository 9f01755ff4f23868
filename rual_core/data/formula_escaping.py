"""Apostrophe escaping, which stops a spreadsheet from evaluating a CSV cell as a formula."""

import re

# A spreadsheet may split a line at semicolons or tabs, so a formula can also start after one.
CELL_START = r"(?:\A|(?<=[;\t\r\n]))"
FORMULA_PREFIX = r"""(?:['"]|[^\S\t\r\n])*+[-=+@－＝＋＠]"""
ESCAPE = re.compile(f"{CELL_START}'(?={FORMULA_PREFIX})")


def unescape_formula(cell: str) -> str:
    return ESCAPE.sub("", cell) if "'" in cell else cell
