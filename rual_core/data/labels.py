"""Label parsing as classes or scores, shared by all importers and by scoring."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rual_core.data.cells import is_missing, parse_number
from rual_core.data.manifest import SCORE_LIMIT, SIMS_LIMIT
from rual_core.errors import UserError

LabelCell = str | float
MAX_CLASSES = 100
TOLERANCE = 1e-6
# Among -1, 0 and 1, a fraction of -1 below this suggests a placeholder in a binary dataset.
MIN_NEGATIVE_CLASS_FRACTION = 0.05
# Above this fraction within ±1, the remaining labels are reported as errors on CH-SIMS's scale.
MIN_SIMS_FRACTION = 0.9
# A held-out split with one label is rejected if that is less probable than this under sampling.
MIN_CONSTANT_PROBABILITY = 1e-4
MIN_CONSTANT_ROWS = 8


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """The values of --classes, --label-range and --sims."""

    classes: bool = False
    label_range: tuple[float, float] | None = None
    sims: bool = False

    def __post_init__(self) -> None:
        if self.classes and self.declares_scores:
            raise UserError("--classes cannot be combined with --label-range or --sims.")
        if self.label_range and not -np.inf < self.label_range[0] < self.label_range[1] < np.inf:
            raise UserError("--label-range requires finite LOW HIGH with LOW < HIGH.")

    @property
    def declares_scores(self) -> bool:
        return bool(self.label_range or self.sims)


@dataclass(frozen=True)
class Labels:
    values: np.ndarray
    """(rows,) scores on the stored scale, or indices into `classes`."""
    classes: list[str] = field(default_factory=list)
    is_sims: bool = False
    note: str = ""


def normalize_class(cell: LabelCell) -> str:
    """Return the key that identifies a class regardless of case, spacing and Unicode form."""
    text = str(cell).casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", str(cell)).casefold())
        # Format characters (Cf) and the emoji variation selector have no width.
        text = "".join(
            char for char in text if unicodedata.category(char) != "Cf" and char != "\ufe0f"
        )
    text = " ".join(text.split())
    return text if (number := parse_number(text)) is None else f"{number + 0:.15g}"


def get_class_keys(cells: Sequence[LabelCell], locations: Sequence[str]) -> list[str]:
    """Return the normalized key of every cell. A missing value is an error."""
    key_by_cell = {cell: normalize_class(cell) for cell in set(cells)}
    keys = [key_by_cell[cell] for cell in cells]
    for location, cell, key in zip(locations, cells, keys, strict=True):
        if is_missing(key):
            raise UserError(f"{location}: {cell!r} is no label or class. Fill or delete the row.")
    return keys


def parse_numeric_labels(
    cells: Sequence[LabelCell], locations: Sequence[str], options: LabelOptions
) -> np.ndarray | None:
    """Return (rows,) numbers, or None if the labels are class names."""
    keys = get_class_keys(cells, locations)
    if options.classes:
        return None
    # Fingerprints include the value: a float is exact, and text has 15 significant digits.
    sources = (
        cell if isinstance(cell, float) else key for cell, key in zip(cells, keys, strict=True)
    )
    numbers = np.array([parse_number(str(source)) for source in sources], float)
    is_non_numeric = np.isnan(numbers)
    if not is_non_numeric.any():
        return numbers
    if options.declares_scores or is_non_numeric.mean() < 0.5:
        index, problem = int(is_non_numeric.argmax()), "is not a number"
    elif not is_non_numeric.all():
        index, problem = int(is_non_numeric.argmin()), "is a number among class names"
    else:
        return None
    raise UserError(
        f"{locations[index]}: the label {cells[index]!r} {problem}. Correct or delete the row, "
        "or pass --classes if it is a class."
    )


def are_class_codes(numbers: np.ndarray, locations: Sequence[str]) -> bool:
    """Return whether `numbers` enumerate classes. A -1 that may mean "unlabeled" is an error."""
    if (numbers % 1).any() or numbers.min() < -1:
        return False
    is_negative = numbers < 0
    if is_negative.any() and (
        numbers.max() > 1 or is_negative.mean() < MIN_NEGATIVE_CLASS_FRACTION
    ):
        raise UserError(
            f"{locations[int(is_negative.argmax())]}: the label -1 ({is_negative.sum()} of "
            f"{len(numbers)} rows) is ambiguous among integers up to {numbers.max():g}. If it "
            "means unlabeled, delete those rows. Otherwise pass --classes if it is a class, or "
            "--label-range LOW HIGH if the labels are scores."
        )
    return True


def fits_sims_scale(numbers: np.ndarray) -> bool:
    return bool((abs(numbers) <= SIMS_LIMIT + TOLERANCE).mean() > MIN_SIMS_FRACTION)


def check_score_range(
    numbers: np.ndarray, locations: Sequence[str], label_range: tuple[float, float]
) -> None:
    low, high = label_range
    if (is_outside := (numbers < low - TOLERANCE) | (numbers > high + TOLERANCE)).any():
        index = int(is_outside.argmax())
        raise UserError(
            f"{locations[index]}: label {numbers[index]:g} is not between {low:g} and {high:g}. "
            "For another scale, pass --label-range LOW HIGH, or --classes."
        )


def rescale_scores(numbers: np.ndarray, label_range: tuple[float, float], limit: int) -> np.ndarray:
    """Map `label_range` linearly to the interval from -`limit` to `limit`."""
    low, high = label_range
    return (numbers - (low + high) / 2) * (2 * limit / (high - low))


def read_labels(
    cells: Sequence[LabelCell],
    locations: Sequence[str],
    splits: Sequence[str],
    options: LabelOptions,
    resembles_sims: bool = False,
) -> Labels:
    """Convert labels to their stored form.

    `locations` names the rows in errors, and `splits` are those that the file declares.
    With `resembles_sims`, scores within ±1 are on CH-SIMS's scale.
    """
    numbers = parse_numeric_labels(cells, locations, options)
    _check_held_out_labels(get_class_keys(cells, locations), locations, splits, options)
    if numbers is None or (not options.declares_scores and are_class_codes(numbers, locations)):
        labels = _encode_classes(cells, locations)
        if not options.classes:
            _check_classes_in_training(labels, locations, splits)
        return labels
    if numbers.min() >= 0 and not options.declares_scores:
        raise UserError(
            f"the labels range from {numbers.min():g} to {numbers.max():g}, so their sign is no "
            "polarity. Pass the bounds of their scale with --label-range LOW HIGH."
        )
    is_sims = options.sims or (
        resembles_sims and not options.label_range and fits_sims_scale(numbers)
    )
    limit = SIMS_LIMIT if is_sims else SCORE_LIMIT
    low, high = options.label_range or (-limit, limit)
    check_score_range(numbers, locations, (low, high))
    note = f"Labels from {low:g} to {high:g} are mapped to ±{limit}." if options.label_range else ""
    return Labels(rescale_scores(numbers, (low, high), limit), is_sims=is_sims, note=note)


def _encode_classes(cells: Sequence[LabelCell], locations: Sequence[str]) -> Labels:
    keys = get_class_keys(cells, locations)
    spellings: dict[str, set[str]] = defaultdict(set)
    for cell, key in zip(cells, keys, strict=True):
        spellings[key].add(str(cell).casefold())
    if not 1 < len(spellings) <= MAX_CLASSES:
        raise UserError(
            f"the labels make {len(spellings)} classes, and there must be 2 to {MAX_CLASSES}. "
            "If they are scores, pass --label-range LOW HIGH."
        )
    # A class with one spelling keeps it, since normalization alters emoji and some scripts.
    names = {
        key: min(variants) if len(variants) == 1 and parse_number(key) is None else key
        for key, variants in spellings.items()
    }
    ordered_keys = sorted(names, key=lambda key: (parse_number(key) or 0, names[key]))
    indices = {key: index for index, key in enumerate(ordered_keys)}
    values = np.array([indices[key] for key in keys], float)
    return Labels(values, [names[key] for key in ordered_keys])


def _check_held_out_labels(
    keys: Sequence[str], locations: Sequence[str], splits: Sequence[str], options: LabelOptions
) -> None:
    """Reject a split whose labels were replaced by one placeholder, as in shared tasks."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for key, split in zip(keys, splits, strict=True):
        counts[split][key] += 1
    train_counts = counts.pop("train", None)
    for split, split_counts in counts.items():
        key, row_count = split_counts.most_common(1)[0]
        if not train_counts or len(split_counts) > 1 or row_count < MIN_CONSTANT_ROWS:
            continue
        train_fraction = train_counts[key] / train_counts.total()
        is_declared = options.classes or options.declares_scores
        if train_fraction**row_count < MIN_CONSTANT_PROBABILITY and not (
            is_declared and train_fraction
        ):
            override_hint = " If the labels are valid, pass --classes or --label-range LOW HIGH."
            raise UserError(
                f"{locations[splits.index(split)]}: all {row_count} rows of the {split} split have "
                f"the label {key}, so the split appears to be unlabeled. Delete those rows to get "
                f"a generated {split} split, and pass them to `rual predict`."
                + (override_hint if train_fraction else "")
            )


def _check_classes_in_training(
    labels: Labels, locations: Sequence[str], splits: Sequence[str]
) -> None:
    train_values = labels.values[np.array(splits) == "train"]
    if len(train_values) and (is_unseen := ~np.isin(labels.values, train_values)).any():
        index = int(is_unseen.argmax())
        raise UserError(
            f"{locations[index]}: the class {labels.classes[int(labels.values[index])]!r} is in "
            f"the {splits[index]} split but in no training row, so no model can predict it. "
            "Correct or delete its rows, or pass --classes to keep it."
        )
