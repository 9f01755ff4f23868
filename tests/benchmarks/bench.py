"""`make bench`: compare RUAL with each reference implementation, on the same data and cores.

Arguments select keys of BENCHMARKS. The "share" column is the FLOP utilization: the workload's
required matrix FLOPs per second, over this machine's best measured matrix multiplication rate.
"""

import os
import shutil
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import torch
from commands import BIN, ROOT
from measuring import BENCHMARK_DIRECTORY, make_script_command, measure_command
from torch.utils.flop_counter import FlopCounterMode
from workloads import import_synthetic_dataset, store_clip_subset, store_mvsa_subset

from rual_core.config import make_config
from rual_core.data.catalog import open_dataset
from rual_core.data.inputs import Inputs
from rual_core.devices import DTYPES, get_device_name, get_native_precision
from rual_core.evaluation.robustness import evaluate_robustness
from rual_core.training.loop import Trainer, fit
from rual_platform.tracking.tracker import Tracker

CPU = torch.device("cpu")
NATIVE_PRECISION = get_native_precision(CPU)
BERT_FLOPS, RESNET_FLOPS = 2 * 12 * 12 * 768**2, 8.2e9  # forward pass, per token and per image
WHISPER_FLOPS, FRAME_FLOPS = 2.1e9, RESNET_FLOPS / 4  # per second of a clip
SUBSET_SIZES = 640, 128, 8
"""Train, validation and test sizes, for datasets too large for the reference loop."""
TRIAL_COUNT, EPOCH_COUNT = 32, 10


def measure_matmul_rate(dtype):
    left, right = torch.randn(2048, 768).to(dtype), torch.randn(768, 3072).to(dtype)
    return 2 * 2048 * 768 * 3072 / min(timeit.repeat(lambda: left @ right, number=1, repeat=20))


def run_command(*command, **environment):
    return measure_command(os.environ | environment, *command)


def print_comparison(
    title, reference, measurement, target_speedup, flops, precision=NATIVE_PRECISION
):
    speedup, utilization = (
        reference.seconds / measurement.seconds,
        flops / measurement.seconds / MATMUL_RATES[precision],
    )
    print(
        f"{title:44} {reference} | {measurement} | "
        f"{speedup:5.1f}× {target_speedup:3}× {utilization:5.0%}",
        flush=True,
    )


def count_bert_flops(name, train=0, valid=0, test=0):
    """Count FLOPs for the given forward passes per split. A backward pass counts as two."""
    inputs = Inputs(open_dataset(name), make_config("paper"))
    passes = {"train": train, "valid": valid, "test": test}
    lengths, rows = inputs.sequences["text"].lengths, inputs.dataset.get_rows
    return BERT_FLOPS * sum(count * lengths[rows(split)].sum() for split, count in passes.items())


def benchmark_self_mm():
    pickle_path, flops = (
        import_synthetic_dataset(DATA_ROOT, "mosi", "mosi", WORK_DIRECTORY),
        count_bert_flops("mosi", 3, 1),
    )
    mmsa = run_command(
        *make_script_command("mmsa_epoch", pickle_path), PYTHONPATH=str(ROOT / ".venv/mmsa")
    )
    overrides = "model.name=self-mm", "text.dropout=true", "train.batch_size=32", "train.epochs=1"
    for precision in MATMUL_RATES:
        arguments = (
            "time_rual_checkpointed_epoch",
            "mosi",
            "paper",
            *overrides,
            f"train.precision={precision}",
        )
        measurement, target = (
            run_command(*make_script_command("contenders", *arguments)),
            8 if precision == "bf16" else 3,
        )
        print_comparison(
            f"Self-MM epoch in {precision}; MMSA", mmsa, measurement, target, flops, precision
        )


def measure_pair(workload, *arguments):
    return [
        run_command(*make_script_command("contenders", f"time_{side}_{workload}", *arguments))
        for side in ("reference", "rual")
    ]


def benchmark_epochs():
    import_synthetic_dataset(DATA_ROOT, "mosi", "mosi", WORK_DIRECTORY)
    import_synthetic_dataset(DATA_ROOT, "mosei", "mosei-part", WORK_DIRECTORY, SUBSET_SIZES)
    store_mvsa_subset(DATA_ROOT, "mvsa-part", SUBSET_SIZES)
    for name in "mosi", "mosei-part", "mvsa-part":
        flops, measurements = (
            count_bert_flops(name, 3, 1),
            measure_pair("epoch", name, "paper", "train.batch_size=32"),
        )
        print_comparison(f"RUAL epoch, {name}; plain loop", *measurements, 2, flops)


def count_flops(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def benchmark_sweep():
    import_synthetic_dataset(DATA_ROOT, "mosi", "mosi", WORK_DIRECTORY)
    inputs = Inputs(open_dataset("mosi"), make_config("quick", {"train.epochs": 1}))
    flops = TRIAL_COUNT * EPOCH_COUNT * count_flops(partial(fit, inputs))
    epoch_options = "--set", f"train.epochs={EPOCH_COUNT}", "--set", f"train.patience={EPOCH_COUNT}"
    options = "--data", "mosi", "--profile", "quick", "--trials", TRIAL_COUNT, *epoch_options
    start_time, measurement = time.time(), run_command(BIN / "rual", "sweep", "paper", *options)
    with Tracker() as tracker:
        trials = list(tracker.search_runs("tags.kind = 'trial'"))
    search = measurement._replace(
        seconds=max(trial.info.end_time for trial in trials) / 1000 - start_time
    )
    textbook = run_command(
        *make_script_command("textbook", "mosi", TRIAL_COUNT, EPOCH_COUNT),
        PYTHONPATH=str(BENCHMARK_DIRECTORY),
    )
    print_comparison(
        f"Sweep of {TRIAL_COUNT} trials; Ray's textbook", textbook, measurement, 10, flops, "fp32"
    )
    print_comparison("  without candidate selection", textbook, search, 10, flops, "fp32")


def benchmark_grid():
    import_synthetic_dataset(DATA_ROOT, "mosi", "mosi-part", WORK_DIRECTORY, (32, 8, 64))
    measurements = measure_pair("grid", "mosi-part", "paper")
    print_comparison(
        "Grid, fine-tuned; a pass a case", *measurements, 15, count_bert_flops("mosi-part", test=1)
    )
    import_synthetic_dataset(DATA_ROOT, "mosi", "mosi", WORK_DIRECTORY)
    model = Trainer(inputs := Inputs(open_dataset("mosi"), make_config("quick")), None).model
    flops = count_flops(partial(evaluate_robustness, model, inputs))
    print_comparison(
        "Grid, frozen; a pass a case", *measure_pair("grid", "mosi", "quick"), 15, flops, "fp32"
    )


def benchmark_cache():
    store_mvsa_subset(DATA_ROOT, "mvsa-pairs", sizes := (400, 56, 56))
    measurements = measure_pair("cache", "mvsa-pairs", "quick")
    flops = count_bert_flops("mvsa-pairs", 1, 1, 1) + sum(sizes) * RESNET_FLOPS
    print_comparison(f"Caching {sum(sizes)} MVSA pairs; stock fp32", *measurements, 4, flops)


def benchmark_media():
    dataset = store_clip_subset(DATA_ROOT, "clips", sizes := (112, 8, 8))
    seconds = sum(sizes) * dataset.manifest.media["audio"]
    for title, modalities, target, flops in (
        ("Audio of {} MOSI clips; stock Whisper", "audio", 5, WHISPER_FLOPS),
        ("Audio and frames; decode, then encode", "audio+vision", 3, WHISPER_FLOPS + FRAME_FLOPS),
    ):
        shutil.rmtree(WORK_DIRECTORY / "cache", ignore_errors=True)
        measurements = measure_pair("media", "clips", "quick", f"data.modalities={modalities}")
        print_comparison(title.format(sum(sizes)), *measurements, target, seconds * flops)


def benchmark_commands():
    def print_command_time(*arguments, status=0, repeats=5):
        runs = [
            measure_command(os.environ, BIN / "rual", *arguments, status=status)
            for _ in range(repeats)
        ]
        print(f"rual {' '.join(arguments):50} {sorted(runs)[repeats // 2]}", flush=True)

    import_synthetic_dataset(DATA_ROOT, "mosi", "mosi", WORK_DIRECTORY)
    print_command_time("--help")
    print_command_time("data", "list")
    print_command_time("train", "--data", "mosi", "--set", "loss.taw=1", status=2)
    print_command_time("train", "--data", "demo", "--profile", "quick", "--seed", "9", repeats=1)
    print_command_time("reproduce", "--demo", repeats=1)
    print("and with everything finished:")
    print_command_time("reproduce", "--demo", repeats=3)


BENCHMARKS = {
    function.__name__.removeprefix("benchmark_"): function
    for function in (
        benchmark_self_mm,
        benchmark_epochs,
        benchmark_grid,
        benchmark_cache,
        benchmark_media,
        benchmark_commands,
        benchmark_sweep,
    )
}
if not os.environ.get("RUAL_TEST_DATA"):
    sys.exit("RUAL_TEST_DATA must be set to the real data directory; see docs/development.md.")
DATA_ROOT = Path(os.environ["RUAL_TEST_DATA"])
MATMUL_RATES = {
    name: measure_matmul_rate(DTYPES[name]) for name in dict.fromkeys(["fp32", NATIVE_PRECISION])
}
with tempfile.TemporaryDirectory() as temporary_directory:
    WORK_DIRECTORY = Path(temporary_directory)
    os.environ.update(RUAL_HOME=temporary_directory, CUDA_VISIBLE_DEVICES="")  # gpu.py is for GPUs
    for name in "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "RUAL_STORAGE":
        os.environ.pop(name, None)
    rates = ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in MATMUL_RATES.items())
    print(f"{get_device_name(CPU)}, {torch.get_num_threads()} cores; GFLOP/s: {rates}")
    print(f"{'Work; reference':44} {'reference':>18} | {'ours':>18} |  ratio goal share")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
