"""Compare RUAL's training with the reference loop on a GPU, without Ray or downloads.

The data is generated, with MOSI's split sizes and similar lengths. BERT-base has random weights.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from builders import save_text_encoder, store_dataset
from plain import ReferenceTrainer

from rual_core.config import make_config
from rual_core.data.demo import FILLERS
from rual_core.data.inputs import Inputs
from rual_core.data.samples import Sample
from rual_core.devices import get_default_device, get_device_name
from rual_core.training import loop

SIZES = {"train": 1284, "valid": 229, "test": 686}
EPOCH_COUNT = 6
BERT_BASE = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "vocab_size": 30522,
    "initializer_range": 0.02,
}


def generate_samples():
    rng, words = np.random.default_rng(0), " ".join(FILLERS).split()
    for split, size in SIZES.items():
        for index in range(size):
            length = int(np.clip(rng.lognormal(2.35, 0.7), 1, 48))
            widths = {"audio": 5, "vision": 20}
            features = {
                name: rng.normal(size=(length + 2, width)) for name, width in widths.items()
            }
            text = " ".join(rng.choice(words, length))
            yield Sample(f"{split}{index}", split, text, rng.uniform(-3, 3), features)


def measure_training(start_training):
    """Return median epoch seconds (with validation), total seconds (with setup) and peak GiB."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    timestamps = [time.perf_counter()]
    timestamps += [time.perf_counter() for _ in start_training()]
    return (
        median(np.diff(timestamps[1:])),
        timestamps[-1] - timestamps[0],
        torch.cuda.max_memory_reserved() / 2**30,
    )


def train_with_checkpoints(inputs):
    with tempfile.TemporaryDirectory() as directory:
        yield from loop.Trainer(inputs, Path(directory)).run_epochs()


def main(directory):
    os.environ["RUAL_HOME"] = directory
    torch.set_num_threads(1)
    encoder = save_text_encoder(Path(directory, "bert"), **BERT_BASE)
    dataset = store_dataset("generated", generate_samples())
    print(
        f"{get_device_name(get_default_device())}, torch {torch.__version__}, "
        f"median of {EPOCH_COUNT - 1} epochs after the first"
    )
    for profile, batch_size in ("paper", 16), ("paper", 32), ("quick", 32):
        overrides = {"text.encoder": encoder, "train.batch_size": batch_size}
        overrides |= {"train.epochs": EPOCH_COUNT, "train.patience": EPOCH_COUNT}
        inputs = Inputs(dataset, make_config(profile, overrides))
        train_functions = {
            "plain loop": lambda inputs: ReferenceTrainer(inputs).train_epochs(),
            "ours": lambda inputs: loop.Trainer(inputs, None).run_epochs(),
            "ours, checkpoints": train_with_checkpoints,
        }
        results = {
            name: np.array(measure_training(partial(train, inputs)))
            for name, train in train_functions.items()
        }
        print(f"\n{profile}, batch {batch_size}")
        for name, (epoch_seconds, total_seconds, memory) in results.items():
            speedup = results["plain loop"] / results[name]
            print(
                f"  {name:18} epoch {epoch_seconds:.3f} s ({speedup[0]:.1f}×)"
                f"  run {total_seconds:.2f} s ({speedup[1]:.1f}×)  {memory:.1f} GiB",
                flush=True,
            )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(temporary_directory)
