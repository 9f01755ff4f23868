"""The false-positive rate and the power of `estimate_differences`, simulated, as Markdown.

OMP_NUM_THREADS=1 PYTHONPATH=tests python tests/benchmarks/false_positives.py
"""

from itertools import product
from statistics import fmean

import numpy as np
from simulated_runs import LARGE_SEED_NOISE, SMALL_SEED_NOISE, Scenario, count_claims

SEED_COUNTS = 1, 2, 3, 5, 10
GROUP_COUNTS = 2, 3, 5, 10, 31, None
REPEAT_COUNT, RERUN_REPEAT_COUNT, RERUN_SCENARIO_COUNT = 150, 1000, 6
MOSI_TEST_SIZE = 686


def print_table(columns, rates):
    """`rates` maps a seed count to one rate per column."""
    print("| Seeds |", " | ".join(columns), "|")
    print("|---" * (1 + len(columns)) + "|")
    for seed_count, row in rates.items():
        print(f"| {seed_count} |", " | ".join(f"{100 * rate:.1f}" for rate in row), "|")


def measure_false_positives(rng):
    rates, table = {}, {seed_count: [] for seed_count in SEED_COUNTS}
    variants = list(product((SMALL_SEED_NOISE, LARGE_SEED_NOISE), ("acc", "mae"), (False, True)))
    for seed_count, group_count in product(SEED_COUNTS, GROUP_COUNTS):
        scenarios = [
            Scenario(seed_count, group_count, *variant, group_noise=0.3) for variant in variants
        ]
        for scenario in scenarios:
            rates[scenario] = count_claims(scenario, REPEAT_COUNT, rng) / REPEAT_COUNT
        table[seed_count].append(fmean(rates[scenario] for scenario in scenarios))
    print("False positives (%), averaged over seed noise, metric and same_runs:")
    print_table([f"{count} groups" if count else "Ungrouped" for count in GROUP_COUNTS], table)

    # The maximum of many noisy estimates is biased upward, so it is measured on new draws.
    print("\nThe scenarios with the highest rates, rerun; then unequal seed noise:")
    scenarios = sorted(rates, key=rates.get)[-RERUN_SCENARIO_COUNT:]
    scenarios += [
        Scenario(seed_count, None, LARGE_SEED_NOISE, "mae", seed_noise_ratio=0.2)
        for seed_count in (2, 3)
    ]
    for scenario in scenarios:
        rate = count_claims(scenario, RERUN_REPEAT_COUNT, rng) / RERUN_REPEAT_COUNT
        print(f"{rate:.1%} {scenario}")


def measure_power(rng):
    columns = {
        "2.5 points, ungrouped": (None, 0.1),
        "5 points, ungrouped": (None, 0.2),
        "5 points, 31 groups": (31, 0.2),
        "9 points, 10 groups": (10, 0.4),
        "9 points, 5 groups": (5, 0.4),
    }
    table = {seed_count: [] for seed_count in SEED_COUNTS[1:]}
    for seed_count, (group_count, effect) in product(table, columns.values()):
        scenario = Scenario(seed_count, group_count, effect=effect, sample_count=MOSI_TEST_SIZE)
        table[seed_count].append(count_claims(scenario, REPEAT_COUNT, rng) / REPEAT_COUNT)
    print(f"\nPower (%) for a gain in accuracy, on {MOSI_TEST_SIZE} samples:")
    print_table(list(columns), table)


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    measure_false_positives(generator)
    measure_power(generator)
