"""Each command's time and memory as its input grows, on generated data with MOSEI's shapes.

Arguments: multiples of MOSEI's rows, `runs`, `sdk`, or the path of a file to import.
It needs 15 GB of temporary disk space.
"""

import json
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from builders import save_text_encoder
from commands import BIN, CommandRunner
from measuring import measure_command
from mlflow.entities import Metric, Param

from rual_core.data.demo import FILLERS
from rual_core.data.sequences import to_arrow

ROW_COUNT, VIDEO_COUNT, WIDTHS = 22_856, 3228, {"audio": 74, "vision": 35}
SPLITS = ["train"] * 8 + ["valid"] + ["test"] * 2  # of videos, about as in MOSEI
WORDS = " ".join(FILLERS).split()
RUN_COUNT = 1000


def print_measurement(title, rual, *arguments):
    measurement = measure_command(rual.environment, BIN / "rual", *arguments)
    print(f"  {title:28} {measurement}", flush=True)
    return measurement.output


def benchmark_import(rual, path):
    print_measurement("import", rual, "data", "import", path, "--name", "measured", "--replace")
    input_size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    stored_size = (rual.home / "data/measured.arrow").stat().st_size
    print(f"  {input_size / 1e9:.2f} GB in, {stored_size / 1e9:.2f} GB stored")
    print_measurement("show", rual, "data", "show", "measured")


def benchmark_rows(rual, scale):
    benchmark_import(rual, write_parquet(rual.cwd / "rows.parquet", scale))
    options = "--data", "measured", "--profile", "quick", *rual.small
    run_id = json.loads(
        print_measurement("train, with caching", rual, "train", *options, "--json")
    )["run_id"]
    print_measurement("evaluate --no-protocols", rual, "evaluate", run_id, "--no-protocols")
    print_measurement("evaluate, the rest", rual, "evaluate", run_id)
    print_measurement(
        "reproduce, one run done", rual, "reproduce", *options, "--seeds", 1, "--no-ablations"
    )
    print_measurement("report", rual, "report")
    print_measurement("compare", rual, "compare", run_id, run_id)
    print_measurement("score", rual, "score", next(rual.home.rglob("test.parquet")))


def benchmark_reports(rual):
    """Time reports on RUN_COUNT runs: one trained run per variant, and copies of those."""
    rual.run("reproduce", "--demo", "--seeds", 1, *rual.small)
    print_measurement("report over 7 runs", rual, "report")
    client, (parent,) = rual.mlflow, rual.runs("tags.kind = 'study'")
    study = json.loads(next(rual.home.rglob("study.json")).read_text())
    keys, originals = study["datasets"][0]["keys"], rual.runs()
    for number in range(len(originals), RUN_COUNT):
        run = originals[number % len(originals)]
        copy = client.create_run(run.info.experiment_id, tags=run.data.tags | {"key": f"c{number}"})
        metrics = [Metric(key, value, 0, 0) for key, value in run.data.metrics.items()]
        client.log_batch(
            copy.info.run_id, metrics, [Param(*item) for item in run.data.params.items()]
        )
        client.log_artifacts(copy.info.run_id, run.info.artifact_uri.removeprefix("file://"))
        client.set_terminated(copy.info.run_id)
        keys[run.data.tags["variant"]].append(f"c{number}")
        if number + 1 in (RUN_COUNT // 10, RUN_COUNT):
            client.log_dict(parent.info.run_id, study, "study.json")
            print_measurement(f"report over {number + 1} runs", rual, "report")


def write_parquet(path, scale):
    rng = np.random.default_rng(0)
    lengths = rng.integers(3, 46, round(ROW_COUNT * min(scale, 1)))
    columns = {
        "text": [" ".join(rng.choice(WORDS, length)) for length in lengths],
        "label": rng.uniform(-3, 3, len(lengths)),
    }
    for name, width in WIDTHS.items():
        columns[name] = to_arrow(rng.standard_normal((lengths.sum(), width), "f4"), lengths)
    table = pa.concat_tables([pa.table(columns)] * max(1, round(scale)))
    videos = np.arange(len(table)) // 7
    table = table.append_column("video", [videos])
    table = table.append_column("split", [np.take(SPLITS, videos, mode="wrap")])
    pq.write_table(table, path, use_dictionary=False)
    return path


def write_sdk(directory):
    """Write videos of 100 seconds, with 250 words, 7 segments, and frames at 100 Hz and 30 Hz."""
    rng = np.random.default_rng(0)
    contents = {
        "words": rng.choice(WORDS, (250, 1)).astype("S"),
        "labels": rng.uniform(-3, 3, (7, 7)),
        "COVAREP": rng.standard_normal((10_000, 74), "f4"),
        "FACET": rng.standard_normal((3000, 35), "f4"),
    }
    directory.mkdir()
    for name, features in contents.items():
        edges = np.arange(8) * 14 if name == "labels" else np.linspace(0, 100, len(features) + 1)
        with h5py.File(directory / f"{name}.csd", "w") as file:
            for video in range(VIDEO_COUNT):
                file[f"{name}/data/{video}/features"] = features
                file[f"{name}/data/{video}/intervals"] = np.column_stack([edges[:-1], edges[1:]])
    return directory


for workload in sys.argv[1:] or ["0.1", "1", "10", "runs", "sdk"]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        encoder = save_text_encoder(Path(temporary_directory, "bert"))
        overrides = [f"text.encoder={encoder}", "train.epochs=1", "train.batch_size=512"]
        runner = CommandRunner(Path(temporary_directory), overrides)
        print(workload, flush=True)
        if workload == "runs":
            benchmark_reports(runner)
        elif workload == "sdk":
            benchmark_import(runner, write_sdk(runner.cwd / "sdk"))
        elif Path(workload).exists():
            benchmark_import(runner, Path(workload).resolve())
        else:
            benchmark_rows(runner, float(workload))
