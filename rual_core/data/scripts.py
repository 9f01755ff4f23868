"""Detection of a corpus's writing system, which selects the default text encoder."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from rual_core.data.manifest import TextScript

# A Han character carries about as much text as three letters of an alphabet.
HAN_WEIGHT = 3
MAX_MINORITY_FRACTION = 0.1
SCRIPT_PREFIXES = "LATIN", "CJK"


def detect_script(texts: Iterable[str]) -> TextScript:
    character_counts: Counter[str] = Counter()
    for text in texts:
        character_counts.update(text)
    return classify_script(character_counts)


def classify_script(character_counts: Mapping[str, int]) -> TextScript:
    weights: Counter[str] = Counter()
    for character, count in character_counts.items():
        if character.isalpha():
            # NFKC maps full-width and mathematical letters to their base script.
            name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "")
            script = next(filter(name.startswith, SCRIPT_PREFIXES), "OTHER")
            weights[script] += count * (HAN_WEIGHT if script == "CJK" else 1)
    total_weight, han_weight, latin_weight = weights.total(), weights["CJK"], weights["LATIN"]
    if total_weight - latin_weight <= MAX_MINORITY_FRACTION * total_weight:
        return "latin"
    # Japanese also uses Han characters. Chinese BERT covers embedded Latin words.
    is_chinese = (
        han_weight > total_weight / 2
        and total_weight - han_weight - latin_weight <= MAX_MINORITY_FRACTION * han_weight
    )
    return "chinese" if is_chinese else "other"
