"""Statistics of a stored dataset, for `rual data show`."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow.compute as pc

from rual_core.data.manifest import IMAGE, SPLITS, TEXT
from rual_core.data.samples import summarize_lengths
from rual_core.data.splits import normalize_text
from rual_core.data.store import Dataset

# A tokenizer makes at least one token of each Chinese character, word and punctuation mark.
TOKEN_PATTERN = r"\p{Han}|[^\s\p{Han}\p{P}]+|\p{P}"


def compute_statistics(dataset: Dataset) -> dict[str, Any]:
    manifest, texts = dataset.manifest, dataset.table[TEXT]
    lengths = (
        {TEXT: pc.count_substring_regex(texts, r"\S+").to_numpy()} if manifest.has_text else {}
    )
    lengths |= {name: dataset.features(name).lengths for name in manifest.widths}
    empty_counts = {name: int((row_lengths == 0).sum()) for name, row_lengths in lengths.items()}
    max_tokens = manifest.default_max_tokens
    token_counts = pc.count_substring_regex(texts, TOKEN_PATTERN).to_numpy() + 2  # [CLS] and [SEP]
    keys = {
        "texts": map(normalize_text, texts.to_pylist()),
        "groups": dataset.table["group"].to_pylist(),
    }
    if not manifest.has_text:
        del keys["texts"]
    if manifest.has_images:
        empty_counts[IMAGE] = dataset.table[IMAGE].null_count
        keys["images"] = _hash_files(dataset, IMAGE)
    if manifest.media:
        keys["clips"] = _hash_files(dataset, "media")
    streams = {name: manifest.media_statistics[name] for name in manifest.media}
    empty_counts |= {name: stream.absent_count for name, stream in streams.items()}
    splits = dataset.table["split"].to_pylist()
    return {
        "labels": _compute_label_histogram(dataset),
        "lengths": {name: summarize_lengths(row_lengths) for name, row_lengths in lengths.items()}
        | {name: stream.seconds for name, stream in streams.items()},
        "empty": empty_counts,
        "truncated": {
            "max_tokens": max_tokens,
            "texts_at_least": int((token_counts > max_tokens).sum()),
        },
        "shared": {name: _count_split_overlap(values, splits) for name, values in keys.items()},
    }


def _hash_files(dataset: Dataset, column: str) -> Iterator[bytes | None]:
    for cell in dataset.table[column]:
        yield hashlib.sha256(cell.as_buffer()).digest() if cell.is_valid else None


def _compute_label_histogram(dataset: Dataset) -> dict[str, dict[str, int]]:
    """Count each split's samples by class, or by score rounded to the scale's step."""
    manifest, labels = dataset.manifest, dataset.labels
    step = 0.2 if manifest.is_sims else 1
    bins = (labels / step).round().astype(int)
    counts = {split: Counter(bins[dataset.get_rows(split)].tolist()) for split in SPLITS}
    return {
        (manifest.classes[bin_index] if manifest.classes else f"{bin_index * step:g}"): {
            split: counts[split][bin_index] for split in SPLITS
        }
        for bin_index in np.unique(bins).tolist()
    }


def _count_split_overlap(keys: Iterable[object], splits: list[str]) -> dict[str, int]:
    """Count, for each pair of splits, the later split's samples that occur in the earlier one."""
    key_counts: dict[str, Counter[object]] = {split: Counter() for split in SPLITS}
    for key, split in zip(keys, splits, strict=True):
        if key:
            key_counts[split][key] += 1
    return {
        f"{later} in {earlier}": sum(
            count for key, count in key_counts[later].items() if key in key_counts[earlier]
        )
        for earlier, later in combinations(SPLITS, 2)
    }
