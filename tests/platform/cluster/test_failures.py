"""Fault tolerance: killed processes, an MLflow outage, a full disk, and autoscaling."""

import json
import math
import os
import random
import re
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise

import pytest
from commands import BIN, load_optuna_study, wait_for_exit, wait_until
from ruamel.yaml import YAML
from safetensors import SafetensorError, safe_open
from servers import (
    filter_by_command,
    find_free_port,
    get_mlflow_credentials,
    is_listening,
    kill_processes,
    list_process_tree,
    run_local_cluster,
    run_mlflow_server,
    run_server,
    search_server_runs,
)

pytestmark = pytest.mark.cluster
DEMO_OPTIONS = "--data", "demo", "--profile", "quick"
EPOCH_COUNT = 80


def read_checkpoint_epochs(storage):
    """Return the epoch count in each unfinished run's checkpoint, by run key."""
    epoch_counts = {}
    for file in storage.glob("runs/*/resume.safetensors"):
        with suppress(OSError, SafetensorError), safe_open(file, "np") as checkpoint:
            epoch_counts[file.parent.name] = len(
                json.loads(checkpoint.metadata()["history"])["epochs"]
            )
    return epoch_counts


def wait_for_new_epoch(storage, driver, max_seconds):
    previous, deadline = read_checkpoint_epochs(storage).items(), time.monotonic() + max_seconds
    wait_until(
        lambda: read_checkpoint_epochs(storage).items() - previous or time.monotonic() > deadline,
        driver,
    )


def drop_timing_metric(metrics):
    return {key: value for key, value in metrics.items() if key != "train/seconds"}


def run_with_faults(rual, cluster, client_environment, command, storage, faults, rng):
    """Inject each of `faults` at a random time, and restart `command` whenever it exits.

    Return the command's JSON output and the restart count.
    """
    driver, restart_count = rual.start(*command, "--json", **client_environment), 0
    previous_stderr = ""
    for fault in faults:
        may_hit_startup = fault in ("driver", "ctrl-c") and rng.random() < 0.3
        wait_for_new_epoch(storage, driver, rng.uniform(2, 15) if may_hit_startup else math.inf)
        time.sleep(rng.uniform(0, 0.5))
        assert driver.poll() is None, "the driver exited before all faults were injected"
        if fault in ("worker", "trial"):  # a single worker runs in the trial actor
            process_title = (
                "RayTrainWorker"
                if fault == "worker" and ("--workers", 2) in pairwise(command)
                else "Trainable"
            )
            kill_processes(
                [
                    rng.choice(
                        wait_until(
                            lambda: filter_by_command(
                                list_process_tree(cluster),
                                process_title,  # noqa: B023
                            )
                        )
                    )
                ]
            )
        elif fault == "node":
            raylet = max(
                filter_by_command(list_process_tree(cluster), "raylet/raylet"),
                key=lambda process: process.create_time(),
            )
            kill_processes(list_process_tree(raylet))
        else:
            driver.send_signal(signal.SIGKILL if fault == "driver" else signal.SIGINT)
            previous_stderr += driver.communicate(timeout=120)[1]
            driver, restart_count = (
                rual.start(*command, "--json", **client_environment),
                restart_count + 1,
            )
        print(f"injected fault: {fault}", flush=True)
        time.sleep(1)
    stdout, stderr = wait_for_exit(driver)
    assert all(
        len(cause) > 20 for cause in re.findall("last epoch: (.*)", previous_stderr + stderr)
    )
    epochs = re.findall(r"^epoch \d+:", previous_stderr + stderr, re.MULTILINE)
    assert len(epochs) == len(set(epochs))  # no finished epoch was lost
    return json.loads(stdout), restart_count


def assert_clean_final_state(rual, storage):
    runs = rual.runs("")
    assert set(Counter(run.data.tags["key"] for run in runs).values()) == {1}
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert {file.name for file in storage.glob("runs/*/*")} == {"model.safetensors"}


@pytest.mark.parametrize("workers", [1, 2])
def test_run_recovers_from_faults_with_identical_metrics(workers, new_user, tmp_path):
    rual, reference_runner, rng = new_user(), new_user(), random.Random(workers)
    epoch_options = "--set", f"train.epochs={EPOCH_COUNT}", "--set", f"train.patience={EPOCH_COUNT}"
    command = "train", *DEMO_OPTIONS, *rual.small[:2], *epoch_options, "--workers", workers
    faults = rng.sample(["worker", "trial", "node", "driver", "ctrl-c"], 5)
    with run_local_cluster(rual, "--head-cpus", workers - 1) as (cluster, client_environment):
        command_with_storage = *command, "--storage", tmp_path
        recovered_run, restart_count = run_with_faults(
            rual, cluster, client_environment, command_with_storage, tmp_path, faults, rng
        )
    assert restart_count == 2  # the other faults need no driver restart
    assert drop_timing_metric(recovered_run["metrics"]) == drop_timing_metric(
        reference_runner.json(*command)["metrics"]
    )
    curve = rual.mlflow.get_metric_history(recovered_run["run_id"], "epoch/loss")
    assert sorted(point.step for point in curve) == list(range(1, EPOCH_COUNT + 1))
    assert_clean_final_state(rual, tmp_path)


def test_sweep_recovers_from_faults_and_completes_all_trials(new_user, tmp_path):
    rual, rng, trial_count = new_user(), random.Random(3), 40
    budget_options = "--trials", trial_count, "--top", 1, "--seeds", 2, "--set", "train.epochs=4"
    command = (
        "sweep",
        "paper",
        *DEMO_OPTIONS,
        *rual.small[:2],
        *budget_options,
        "--storage",
        tmp_path,
    )
    faults = rng.sample(["worker", "node", "driver", "ctrl-c"] * 3, 12)
    with run_local_cluster(rual) as (cluster, client_environment):
        sweep_summary, _ = run_with_faults(
            rual, cluster, client_environment, command, tmp_path, faults, rng
        )
    study = load_optuna_study(sweep_summary)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * trial_count
    assert len({trial.params["loss.tau"] for trial in study.trials}) == trial_count
    assert [trial.value for trial in study.trials] == [
        trial["metrics"]["valid/mae"] for trial in sweep_summary["trials"]
    ]
    assert len(rual.runs("tags.kind = 'trial'")) == trial_count
    assert_clean_final_state(rual, tmp_path)


def test_sweep_survives_mlflow_outage(new_user):
    rual, port = new_user(), find_free_port()
    database_uri = f"sqlite:///{rual.user}/server.db"
    command = "sweep", "paper", *DEMO_OPTIONS, *rual.small, "--trials", 12, "--top", 1, "--seeds", 2
    with run_mlflow_server(rual, database_uri, port) as server:
        driver = rual.start(*command, "--json", **get_mlflow_credentials(port))
        wait_until(lambda: len(list(rual.user.glob("artifacts/**/valid.parquet"))) > 2, driver)
        kill_processes(list_process_tree(server))
    time.sleep(60)
    with run_mlflow_server(rual, database_uri, port):
        stdout, stderr = wait_for_exit(driver)
        assert "Waiting for the MLflow server" in stderr
        assert [trial["state"] for trial in json.loads(stdout)["trials"]] == ["complete"] * 12
        assert {run.info.status for run in search_server_runs(port)} == {"FINISHED"}
        assert len(search_server_runs(port, "tags.kind = 'trial'")) == 12


def test_full_disk_stops_command_and_keeps_finished_results(new_user):
    rual = new_user()
    rual.home.mkdir()
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", rual.home]):
        pytest.skip("needs permission to mount a size-limited tmpfs")
    command = "sweep", "paper", *DEMO_OPTIONS, *rual.small, "--trials", 20, "--top", 1, "--seeds", 2
    try:
        finished_seconds = {}
        for _ in range(3):  # the first write to fail is a worker's, MLflow's or Optuna's
            driver, file_count_threshold = rual.start(*command), len(finished_seconds) + 2
            wait_until(
                lambda: len(list(rual.home.rglob("valid.parquet"))) > file_count_threshold,  # noqa: B023
                driver,
            )
            time.sleep(random.Random(file_count_threshold).random() / 2)
            with suppress(OSError), (rual.home / "filler").open("wb", 0) as filler:
                while driver.poll() is None:
                    with suppress(OSError):
                        while True:
                            filler.write(bytes(1 << 16))
                    time.sleep(0.01)
            stderr = wait_for_exit(driver, status=2)[1]
            assert "No space left" in stderr or "disk is full" in stderr
            (rual.home / "filler").unlink()
            finished_runs = rual.runs("tags.kind = 'trial' and attributes.status = 'FINISHED'")
            finished_seconds |= {
                run.info.run_id: run.data.metrics["train/seconds"] for run in finished_runs
            }
        trials = rual.json(*command)["trials"]
        assert [trial["state"] for trial in trials] == ["complete"] * 20
        seconds = {trial["run_id"]: trial["metrics"]["train/seconds"] for trial in trials}
        assert finished_seconds.items() < seconds.items()  # no finished trial was retrained
        assert_clean_final_state(rual, rual.home)
    finally:
        subprocess.run(["umount", "--lazy", rual.home], check=True)


@pytest.mark.parametrize(
    ("arguments", "run_count"),
    [(("reproduce", "--demo", "--seeds", 1), 11), (("train", *DEMO_OPTIONS), 1)],
    ids=["study", "run"],
)
def test_concurrent_commands_share_runs(arguments, run_count, new_user):
    rual = new_user()
    command = *arguments, *rual.small, "--json"
    processes = [rual.start(*command) for _ in range(2)]
    assert len({wait_for_exit(process)[0] for process in processes}) == 1
    assert len(rual.runs("")) == run_count
    assert_clean_final_state(rual, rual.home)


def test_unshared_storage_is_reported(new_user, tmp_path):
    rual = new_user()
    with run_local_cluster(rual, "--head-cpus", 0) as (_, client_environment):
        unshare_command = (
            "unshare",
            "--mount",
            "sh",
            "-c",
            f'mount -t tmpfs tmpfs {tmp_path} && exec "$@"',
            "-",
        )
        if subprocess.call([*unshare_command, "true"]):
            pytest.skip("needs permission to mount a tmpfs in a private namespace")
        command = [
            *unshare_command,
            BIN / "rual",
            "train",
            *DEMO_OPTIONS,
            *rual.small,
            "--storage",
            tmp_path,
        ]
        result = subprocess.run(
            command, env=rual.environment | client_environment, capture_output=True
        )
    assert result.returncode == 2 and b"does not share" in result.stderr


@pytest.mark.parametrize("version", [1, 2])
def test_train_waits_for_autoscaler_and_reports_it(version, new_user, tmp_path):
    rual, port = new_user(), find_free_port()
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "provider": {
            "type": "external",  # Ray's provider of simulated local nodes:
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": (head_node_id := "f" * 51 + "00000"),
        },
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "max_workers": 2},
        },
        "head_node_type": "ray.head.default",
        "auth": {},
        "upscaling_speed": 1,
        "idle_timeout_minutes": 5,
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{
            f"{stage}_commands": []
            for stage in (
                "initialization",
                "setup",
                "head_setup",
                "worker_setup",
                "head_start_ray",
                "worker_start_ray",
            )
        },
    }
    YAML(typ="safe").dump(config, file := rual.user / "ray_bootstrap_config.yaml")
    client_environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.urandom(16).hex(),
    }
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": str(version - 1),
        "RAY_CLOUD_INSTANCE_ID": head_node_id,
        "RAY_NODE_TYPE_NAME": "ray.head.default",
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_node_id,
        "GLOO_SOCKET_IFNAME": "lo",
    }
    start_command = BIN / "ray", "start", "--head", "--block", "--num-cpus", 0, "--port", port
    start_command += "--autoscaling-config", file, "--include-dashboard", "false"
    log_path, environment = tmp_path / "ray.log", rual.environment | client_environment | settings
    with run_server(
        start_command,
        lambda: is_listening(port) and "--block" in log_path.read_text(),
        log_path,
        env=environment,
    ):
        client_environment["RAY_ADDRESS"] = f"127.0.0.1:{port}"
        stdout, stderr = rual.run(
            "train", *DEMO_OPTIONS, *rual.small, "--workers", 2, "--json", **client_environment
        )
        assert "Waiting for the autoscaler" in stderr
        assert (
            rual.mlflow.get_run(json.loads(stdout)["run_id"]).data.tags["placement"].count("gpu")
            == 2
        )
        if version == 2:  # only autoscaler v2 reports infeasible requests
            stderr = rual.run(
                "train", *DEMO_OPTIONS, *rual.small, "--workers", 3, status=2, **client_environment
            )[1]
            assert "room for 2" in stderr
