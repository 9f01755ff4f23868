"""Sweep overhead beyond training: seconds per trial, driver memory and disk usage.

500 trials of two short epochs on the generated demo dataset, sequentially, through `rual sweep`.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from builders import save_text_encoder
from commands import CommandRunner


def main(directory, trial_count):
    overrides = [f"text.encoder={save_text_encoder(directory / 'bert')}", "train.epochs=2"]
    rual = CommandRunner(directory, [*overrides, "train.batch_size=640"])
    budget = "--trials", trial_count, "--parallel", 1, "--top", 1, "--seeds", 2
    process = rual.start(
        "sweep", "paper", "--data", "demo", "--profile", "quick", *budget, *rual.small
    )
    driver, measurements = psutil.Process(process.pid), []
    for line in process.stderr:
        if re.match(r"\[\d+/\d+\] demo rual trial", line):
            measurements.append((time.perf_counter(), driver.memory_info().rss / 1e6))
    assert process.wait() == 0 and len(measurements) == trial_count
    runs = sorted(rual.runs("tags.kind = 'trial'"), key=lambda run: int(run.data.tags["trial"]))
    training_seconds = [run.data.metrics["train/seconds"] for run in runs]
    times, memory = np.transpose(measurements)
    overhead = np.diff(times) - training_seconds[1:]
    print("trials    seconds beside training    driver MB")
    for indices in np.array_split(np.arange(1, trial_count), 5):
        print(
            f"{indices[0]:3}-{indices[-1]:3} "
            f"{overhead[indices - 1].mean():16.3f} {memory[indices[-1]]:20.0f}"
        )
    size = sum(file.stat().st_size for file in rual.home.rglob("*") if file.is_file())
    print(
        f"Weights kept: {len(list(rual.home.glob('runs/*/*')))} runs. On disk: {size / 1e6:.0f} MB."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else 500)
