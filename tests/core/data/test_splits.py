from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rual_core.data.importers import dataset_from_arrays
from rual_core.data.splits import complete_splits
from rual_core.data.statistics import compute_statistics
from rual_core.errors import UserError


def generate_splits(texts, labels, groups):
    dataset = dataset_from_arrays("splits", texts, labels, groups=groups, replace=True)
    return dataset.manifest, compute_statistics(dataset)["shared"]


@given(st.integers(0, 10_000))
def test_split_sizes_are_near_target_with_large_groups(seed):
    speakers = np.repeat(np.arange(1, 41), [30, 30, 28, 28, 25, 25] + [1] * 34).tolist()
    splits, _ = complete_splits(["train"] * 200, [0] * 200, seed, group_columns=[speakers])
    sizes = Counter(splits)
    assert 18 <= sizes["valid"] <= 25 and 18 <= sizes["test"] <= 25


@pytest.mark.parametrize(
    "get_group", [lambda row: "", lambda row: row, lambda row: row // 3, lambda row: row % 10]
)
def test_duplicates_and_groups_both_stay_in_one_split(get_group):
    rows = range(300)
    manifest, overlap = generate_splits(
        [f"text {row % 60}" for row in rows],
        [row % 2 for row in rows],
        [get_group(row) for row in rows],
    )
    assert manifest.sizes == "240 / 30 / 30"
    assert not any(count for counts in overlap.values() for count in counts.values())


def test_duplicates_linking_all_speakers_are_rejected():
    rows = range(300)
    with pytest.raises(UserError, match="60 of 60 held-out rows would repeat"):
        generate_splits(
            [f"text {row % 30}" for row in rows],
            [row % 2 for row in rows],
            [row // 30 for row in rows],
        )


@pytest.mark.parametrize("prompt_count", [2, 25])
def test_shared_prompts_are_split_by_speaker(prompt_count):
    rows = range(500)
    manifest, overlap = generate_splits(
        [f"prompt {row // 2 % prompt_count}" for row in rows],
        [row % 2 for row in rows],
        [row // 50 for row in rows],
    )
    assert manifest.sizes == "400 / 50 / 50" and not any(overlap["groups"].values())
    assert "100 of 100 held-out rows repeat" in manifest.provenance
