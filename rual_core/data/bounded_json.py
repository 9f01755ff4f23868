"""JSON parsing with a limit on nesting, so that no later step exhausts the stack."""

import json
import re
from typing import Any

import numpy as np

MAX_JSON_DEPTH = 32
STRING_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
NON_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def parse_json(document: str | bytes) -> Any:
    """Parse `document`. Raise ValueError if it is invalid or its depth exceeds MAX_JSON_DEPTH."""
    encoded = document.encode(errors="replace") if isinstance(document, str) else document
    if encoded.count(b"[") + encoded.count(b"{") > MAX_JSON_DEPTH:
        brackets = np.frombuffer(
            STRING_PATTERN.sub(b"", encoded).translate(None, NON_BRACKETS), np.uint8
        )
        is_opening = (brackets == ord("[")) | (brackets == ord("{"))
        if np.where(is_opening, 1, -1).cumsum().max(initial=0) > MAX_JSON_DEPTH:
            raise ValueError(f"it is nested deeper than {MAX_JSON_DEPTH} levels")
    return json.loads(document)
