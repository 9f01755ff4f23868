"""Seeded assignment of indivisible groups of rows to training and held-out splits."""

from collections.abc import Hashable, Sequence

import numpy as np

HELD_OUT_FRACTION = 0.1
SIZE_TOLERANCE = 0.1
MAX_ATTEMPTS = 64


def find_components(columns: Sequence[Sequence[Hashable]], row_count: int) -> np.ndarray:
    """Return (rows,) component ids. Rows with the same non-empty value in a column are linked."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and most files have splits

    links = np.tile(np.arange(row_count), (len(columns) + 1, 1))
    for index, column in enumerate(columns):
        first_rows: dict[Hashable, int] = {}
        links[index] = [
            first_rows.setdefault(key, row) if key else row for row, key in enumerate(column)
        ]
    rows = np.tile(np.arange(row_count), len(links))
    graph = coo_array((np.ones(links.size), (rows, links.ravel())), shape=(row_count, row_count))
    components: np.ndarray = csgraph.connected_components(graph, directed=False)[1]
    return components


def get_size_error(assignment: np.ndarray, split_count: int) -> float:
    """Return the largest relative deviation of a held-out split's size from its target."""
    target = _get_target_size(len(assignment))
    return float(
        abs(np.bincount(assignment, minlength=split_count + 1)[1:] - target).max() / target
    )


def partition_groups(
    group_ids: np.ndarray, strata: np.ndarray, split_count: int, seed: int
) -> np.ndarray:
    """Return (rows,) 0 for training, or 1 to `split_count`. Requires over `split_count` groups."""
    _, first_rows, sizes = np.unique(group_ids, return_index=True, return_counts=True)
    rng, target = np.random.default_rng(seed), _get_target_size(len(group_ids))
    order = _shuffle_stratified(sizes, strata[first_rows], rng)
    best_assignment = _fill_splits(order, sizes, target, split_count, may_overshoot=False)[
        group_ids
    ]
    # Large groups can leave the first order far from the target, so other orders are tried.
    for _ in range(MAX_ATTEMPTS):
        if (error := get_size_error(best_assignment, split_count)) <= SIZE_TOLERANCE:
            break
        order = rng.permutation(len(sizes))
        candidate = _fill_splits(order, sizes, target, split_count, may_overshoot=True)[group_ids]
        if get_size_error(candidate, split_count) < error:
            best_assignment = candidate
    return best_assignment


def _get_target_size(row_count: int) -> int:
    return max(1, round(HELD_OUT_FRACTION * row_count))


def _shuffle_stratified(
    sizes: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a random order of the groups in which every prefix has the strata's proportions."""
    shuffled, quantiles = rng.permutation(len(sizes)), np.zeros(len(sizes))
    for stratum in np.unique(strata):
        members = shuffled[strata[shuffled] == stratum]
        quantiles[members] = (sizes[members].cumsum() - sizes[members] / 2) / sizes[members].sum()
    return np.argsort(quantiles, kind="stable")


def _fill_splits(
    order: np.ndarray, sizes: np.ndarray, target: int, split_count: int, may_overshoot: bool
) -> np.ndarray:
    """Return (groups,) split indices from a greedy pass. No split, including training, is empty."""
    assignment = np.zeros(len(sizes), int)
    for split in range(1, split_count + 1):
        available = order[assignment[order] == 0]
        selected, deficit = [], target
        for group, size in zip(available.tolist(), sizes[available].tolist(), strict=True):
            if size <= deficit or (may_overshoot and size < 2 * deficit):
                selected.append(group)
                deficit -= size
            if deficit <= 0:
                break
        max_count = len(available) - 1 - (split_count - split)
        assignment[selected[:max_count] or available[sizes[available].argmin()]] = split
    return assignment
