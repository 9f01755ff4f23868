import json
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from commands import is_loopback, monitor_process, wait_for_exit, wait_until
from servers import filter_by_command, list_process_tree

TRAIN_COMMAND = "train", "--data", "demo", "--profile", "quick"
DETERMINISTIC_OPTIONS = "--set", "model.dropout=0", "--set", "train.precision=fp32"


@pytest.fixture(scope="module")
def trained_run(rual):
    return rual.json(*TRAIN_COMMAND, *rual.small, *DETERMINISTIC_OPTIONS)


@pytest.fixture(scope="module")
def two_worker_run(rual):
    (long_tmpdir := rual.user.parent / ("t" * 120)).mkdir()  # exceeds the socket path limit
    arguments = *TRAIN_COMMAND, *rual.small, *DETERMINISTIC_OPTIONS, "--workers", 2, "--json"
    process = rual.start(*arguments, TMPDIR=str(long_tmpdir))
    observations = monitor_process(process)
    return json.loads(wait_for_exit(process)[0]), *observations


def test_mlflow_records_metrics_config_curves_and_provenance(trained_run, rual):
    run = rual.mlflow.get_run(trained_run["run_id"])
    assert (run.info.status, run.info.run_name) == ("FINISHED", "demo rual full seed0")
    assert {"valid/mae", "test/acc2_non0", "train/usd_pass_rate"} < trained_run["metrics"].keys()
    assert trained_run["metrics"].items() < run.data.metrics.items()
    assert run.data.params["loss.tau"] == "0.4"
    assert run.data.params["text.revision"] != "main"
    tags = run.data.tags
    assert tags["data_fingerprint"] == rual.json("data", "show", "demo")["fingerprint"]
    assert tags["hardware"] and tags["code_version"]
    assert "U-SD was inactive: without dropout" in tags["inert"]
    for curve in "u_text", "u_audio", "usd_pass_rate", "gamma", "valid_mae":
        history = rual.mlflow.get_metric_history(trained_run["run_id"], f"epoch/{curve}")
        assert [point.step for point in history] == [1, 2]


def test_saved_predictions_reproduce_run_metrics(trained_run, rual, tmp_path):
    path = rual.mlflow.download_artifacts(
        trained_run["run_id"], "predictions/test.parquet", tmp_path
    )
    scores = {f"test/{name}": value for name, value in rual.json("score", path).items()}
    assert scores == pytest.approx({key: trained_run["metrics"][key] for key in scores})


def test_rerun_returns_finished_run(trained_run, rual):
    unused_options = "--set", "plus.absence=0.3", "--set", "text.lr=1", "--set", "image.grid=2"
    stdout, stderr = rual.run(
        *TRAIN_COMMAND, *rual.small, *DETERMINISTIC_OPTIONS, *unused_options, "--json"
    )
    assert json.loads(stdout) == trained_run
    assert "already finished" in stderr


def test_two_workers_match_one_worker(trained_run, two_worker_run):
    assert two_worker_run[0]["run_id"] != trained_run["run_id"]
    for key in "train/loss", "valid/mae", "test/mae":
        assert two_worker_run[0]["metrics"][key] == pytest.approx(
            trained_run["metrics"][key], rel=0.02
        )


def test_local_ray_uses_loopback_and_avoids_user_directories(two_worker_run, rual):
    _, listening_hosts, remote_hosts, environments = two_worker_run
    assert listening_hosts and all(map(is_loopback, listening_hosts | remote_hosts))
    dashboard_environments = [
        environment for command, environment in environments.items() if "dashboard.py" in command
    ]
    assert dashboard_environments
    # The dashboard is the process that would query cloud metadata and report usage.
    for environment in dashboard_environments:
        assert Path(environment["HOME"], "ray_bootstrap_config.yaml").is_file()
        assert (environment["RAY_USAGE_STATS_ENABLED"], environment["RAY_AUTH_MODE"]) == (
            "0",
            "token",
        )
        assert environment["RAY_USAGE_STATS_REPORT_URL"].startswith("http://127.0.0.1")
    assert not list(rual.user.rglob("*ray*"))
    assert not list(rual.cwd.iterdir())


def test_evaluate_retrains_missing_weights_and_logs_to_same_run(trained_run, rual):
    shutil.rmtree(rual.home / "runs" / rual.mlflow.get_run(trained_run["run_id"]).data.tags["key"])
    evaluation = rual.json("evaluate", trained_run["run_id"])
    metrics = evaluation["metrics"]
    assert evaluation["run_id"] == trained_run["run_id"]
    assert (
        metrics["test/mae"] == metrics["noise/all/mae_at_0.0"] == trained_run["metrics"]["test/mae"]
    )
    assert metrics["missing/all/mae"] > metrics["test/mae"]
    stdout = rual.run("evaluate", trained_run["run_id"])[0]
    assert "noise/all σ=0.5" in stdout and "proxy_text" in stdout
    curve = rual.mlflow.get_metric_history(trained_run["run_id"], "f1_vs_sigma/audio")
    assert {point.step: point.value for point in curve} == {
        step: metrics[f"noise/audio/f1_non0_at_{step / 100}"] for step in (0, 10, 30, 50, 70, 100)
    }


@pytest.mark.cluster
def test_diverged_run_is_marked_failed(rual):
    assert (
        "loss became nan"
        in rual.run(*TRAIN_COMMAND, *rual.small, "--set", "train.lr=1e30", status=1)[1]
    )
    (run,) = rual.runs("attributes.status = 'FAILED'")
    assert "loss became nan" in run.data.tags["error"]


def interrupt_process(process, signal_number, include_descendants=False):
    """Send `signal_number`, and check the exit status, stderr and that no process remains."""
    processes = list_process_tree(process)
    for target in processes if include_descendants else processes[:1]:
        with suppress(psutil.NoSuchProcess):
            target.send_signal(signal_number)
    assert "***" not in wait_for_exit(process, status=130)[1]  # the header of a C++ stack dump
    wait_until(lambda: not any(map(is_running, processes)), timeout=30)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    "process_name", ["gcs_server", pytest.param("raylet/raylet", marks=pytest.mark.cluster)]
)
def test_sigterm_during_ray_startup_exits_cleanly(process_name, rual):
    process = rual.start(*TRAIN_COMMAND, *rual.small, "--seed", 6)
    wait_until(lambda: filter_by_command(list_process_tree(process), process_name), process)
    interrupt_process(process, signal.SIGTERM)


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("seed", "signal_number", "include_descendants"),
    [(7, signal.SIGINT, False), (8, signal.SIGTERM, False), (9, signal.SIGTERM, True)],
    ids=["ctrl-c", "sigterm", "sigterm-to-all-processes"],
)
def test_signal_kills_run_and_rerun_resumes_it(seed, signal_number, include_descendants, rual):
    settings = "--set", "train.epochs=8", "--set", "train.patience=8"
    command = *TRAIN_COMMAND, *rual.small[:2], "--seed", seed, *settings
    old_checkpoints = set(rual.home.glob("runs/*/resume.safetensors"))
    process = rual.start(*command)
    wait_until(lambda: set(rual.home.glob("runs/*/resume.safetensors")) - old_checkpoints, process)
    interrupt_process(process, signal_number, include_descendants)
    (killed_run,) = rual.runs(f"tags.seed = '{seed}'")
    assert killed_run.info.status == "KILLED"
    stdout, stderr = rual.run(*command, "--json")
    assert json.loads(stdout)["run_id"] == killed_run.info.run_id
    assert "epoch 1:" not in stderr
    history = rual.mlflow.get_metric_history(killed_run.info.run_id, "epoch/loss")
    assert sorted(point.step for point in history) == list(range(1, 9))


CLUSTER_SCRIPT = """
import json, os, sys
from rual_platform.execution.local_ray import start_local_ray
start_local_ray(num_cpus=1)
import ray
settings = {key: value for key, value in os.environ.items() if key.startswith("RAY_")}
print(json.dumps(settings | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}), flush=True)
sys.stdin.read()
"""


@pytest.mark.cluster
def test_train_uses_cluster_at_ray_address(rual):
    command = [sys.executable, "-c", CLUSTER_SCRIPT]
    options = {"env": rual.environment, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options) as cluster:
        client_environment = json.loads(cluster.stdout.readline())
        stderr = rual.run(
            *TRAIN_COMMAND, *rual.small, "--workers", 2, status=2, **client_environment
        )[1]
        assert "room for 1" in stderr
        report = rual.json(
            "reproduce", "--demo", "--seeds", 1, "--no-ablations", *rual.small, **client_environment
        )
        assert "demo is generated data" in Path(report["report"]).read_text()
    assert "Unset it" in rual.run(*TRAIN_COMMAND, *rual.small, status=2, **client_environment)[1]
