"""`ray job submit` on cluster/local.py, where each node has a separate RUAL_HOME."""

import json
import re
import shutil
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from builders import make_mmsa_splits, write_pickle
from commands import ROOT, is_loopback, monitor_process, wait_for_exit
from servers import (
    filter_by_command,
    find_free_port,
    get_mlflow_credentials,
    list_process_tree,
    run_local_cluster,
    run_mlflow_server,
    run_postgres,
    run_s3_server,
    search_server_runs,
)

pytestmark = pytest.mark.cluster
QUICK_OPTIONS = "--profile", "quick", "--set", "train.batch_size=128"
BUDGET_OPTIONS = "--top", 1, "--seeds", 2


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the project in which each of the two packages adds a metric."""
    directory = tmp_path_factory.mktemp("submitted") / "checkout"
    shutil.copytree(
        ROOT, directory, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info")
    )
    shutil.copy(ROOT / ".rayignore", directory)
    edits = {
        "rual_core/evaluation/metrics.py": ('{"mae": mae,', '{"core_edit": mae, "mae": mae,'),
        "platform/rual_platform/execution/scoring.py": (
            '"train/epochs"',
            '"platform_edit": 1, "train/epochs"',
        ),
    }
    for name, (old, new) in edits.items():
        (directory / name).write_text((directory / name).read_text().replace(old, new))
    return directory


def submit_job(rual, checkout, client_environment, *arguments, status=0):
    """Submit `rual` with `arguments`, and return the job's log and its parsed JSON output."""
    command = "job", "submit", "--working-dir", checkout, "--", "rual", *arguments, "--json"
    log = "".join(rual.run(*command, program="ray", status=status, **client_environment))
    document = re.search(r"^\{$.*?^\}$", log, re.MULTILINE | re.DOTALL)
    return log, document and json.loads(document[0])


def get_placements(runs):
    return [run.data.tags["placement"].split() for run in runs]


def test_sweep_and_ddp_use_both_nodes_and_submitted_code(new_user, checkout, tmp_path):
    rual = new_user()
    options = "--data", "demo", *QUICK_OPTIONS, *rual.small, "--storage", tmp_path
    with run_local_cluster(rual) as (process, client_environment):
        _, sweep_summary = submit_job(
            rual,
            checkout,
            client_environment,
            "sweep",
            "paper",
            *options,
            *BUDGET_OPTIONS,
            "--trials",
            12,
        )
        for trial in sweep_summary["trials"]:
            assert {"valid/core_edit", "platform_edit"} < trial["metrics"].keys()
        nodes = {placement[0] for placement in get_placements(rual.runs("tags.kind = 'trial'"))}
        assert len(nodes) == 2

        _, trained_run = submit_job(
            rual, checkout, client_environment, "train", *options, "--workers", 2
        )
        assert {"test/core_edit", "platform_edit"} < trained_run["metrics"].keys()
        assert set(get_placements([rual.mlflow.get_run(trained_run["run_id"])])[0]) == nodes

        _, study_summary = submit_job(
            rual, checkout, client_environment, "reproduce", *options, "--seeds", 1
        )
        assert study_summary["report"].startswith(str(rual.home))

        log, _ = submit_job(
            rual, checkout, client_environment, "train", *options, "--workers", 3, status=1
        )
        assert "needs 3 × (1 CPU). Ray has 2 CPU" in log

        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"{client_environment['RAY_API_SERVER_ADDRESS']}/api/jobs/")
        ddp_process = rual.start("train", *options, "--workers", 2, **client_environment)
        listening_hosts, remote_hosts, _ = monitor_process(
            process, stop_condition=lambda _: ddp_process.poll() is not None
        )
        wait_for_exit(ddp_process)
        assert listening_hosts and all(map(is_loopback, listening_hosts | remote_hosts))


def test_worker_gpus_are_used_and_released_after_pruning(new_user, tmp_path):
    rual = new_user()
    options = (
        "--data",
        "demo",
        *QUICK_OPTIONS,
        *rual.small[:2],
        "--storage",
        tmp_path,
        *BUDGET_OPTIONS,
    )
    with run_local_cluster(rual, "--cpus", 2, "--gpus", 1, "--nodes", 3) as (_, client_environment):
        stdout, stderr = rual.run(
            "sweep", "paper", *options, "--trials", 8, "--parallel", 3, **client_environment
        )
        assert "declare GPUs that torch cannot use" in stderr and "Winner" in stdout
        placements = get_placements(rual.runs("tags.kind = 'trial'"))
        assert all(device.endswith("/gpu0") for (device,) in placements)
        assert len({device for (device,) in placements}) <= 2  # three concurrent trials on two GPUs

        (space := tmp_path / "rates.yaml").write_text(
            "parameters: {train.lr: {low: 1e-8, high: 5e-4, log: true}}"
        )
        budget_options = "--trials", 3, "--prune", "--workers", 2, "--set", "train.epochs=4"
        sweep_summary = rual.json("sweep", space, *options, *budget_options, **client_environment)
        assert [trial["state"] for trial in sweep_summary["trials"]] == [
            "complete",
            "pruned",
            "pruned",
        ]
        # Each run needs both GPUs, so candidate selection starts only if pruning released them.
        (ddp_devices,) = get_placements([rual.mlflow.get_run(sweep_summary["best"]["run_ids"][0])])
        assert len(set(ddp_devices)) == 2 and all(
            device.endswith("/gpu0") for device in ddp_devices
        )
        assert len(list(tmp_path.glob("runs/*/*"))) <= 6


def test_cluster_runs_with_s3_storage_and_postgres_mlflow(new_user, checkout, tmp_path):
    rual, client_runner, port = new_user(), new_user(), find_free_port()
    storage_options = "--storage", "s3://shared/rual"
    options = "--data", "mine", *QUICK_OPTIONS, *rual.small, *storage_options
    sweep_command = "sweep", "paper", *options, *BUDGET_OPTIONS
    with (
        run_s3_server(tmp_path) as (aws_environment, request_log),
        run_postgres(tmp_path / "postgres.log") as database_uri,
        run_mlflow_server(rual, database_uri, port),
    ):
        file = write_pickle(tmp_path / "a.pkl", make_mmsa_splits((200, 20, 20)))
        dataset = client_runner.json(
            "data", "import", file, "--name", "mine", *storage_options, **aws_environment
        )
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/search")
        with run_local_cluster(rual, **aws_environment, **get_mlflow_credentials(port)) as (
            process,
            client_environment,
        ):
            _, sweep_summary = submit_job(
                rual, checkout, client_environment, *sweep_command, "--trials", 12
            )
            homes = [
                Path(raylet.environ()["RUAL_HOME"])
                for raylet in filter_by_command(list_process_tree(process), "raylet/")
            ]
            cached_paths = [
                home / "cache" / f"data-{dataset['fingerprint']}.arrow" for home in homes
            ]
            modification_times = [cached_path.stat().st_mtime_ns for cached_path in cached_paths]
            _, trained_run = submit_job(
                rual, checkout, client_environment, "train", *options, "--workers", 2
            )
            assert (
                len(set(homes)) == 2
                and [cached_path.stat().st_mtime_ns for cached_path in cached_paths]
                == modification_times
            )
            assert not [file for home in homes for file in home.rglob("*.safetensors")]
        assert not (rual.home / "mlflow.db").exists()
        assert "model.safetensors" in request_log.read_text()
        runs = search_server_runs(port)
        assert (
            len(
                {
                    placement[0]
                    for placement in get_placements(run for run in runs if "trial" in run.data.tags)
                }
            )
            == 2
        )
        assert (
            len(
                set(
                    get_placements(run for run in runs if run.info.run_id == trained_run["run_id"])[
                        0
                    ]
                )
            )
            == 2
        )

        restored_runner = new_user()  # a new cluster, without the MLflow server
        with run_local_cluster(restored_runner, **aws_environment) as (_, client_environment):
            _, extended_summary = submit_job(
                restored_runner, checkout, client_environment, *sweep_command, "--trials", 14
            )
        assert (
            len(extended_summary["trials"])
            == len(restored_runner.runs("tags.kind = 'trial'"))
            == 14
        )
        for original_trial, restored_trial in zip(
            sweep_summary["trials"], extended_summary["trials"], strict=False
        ):
            assert (original_trial["params"], original_trial["metrics"]) == (
                restored_trial["params"],
                restored_trial["metrics"],
            )
        assert extended_summary["best"]["config"].startswith("s3://shared/rual/")
        evaluation = client_runner.json(
            "evaluate", trained_run["run_id"], *storage_options, **aws_environment
        )
        assert evaluation["metrics"]["test/mae"] == pytest.approx(
            trained_run["metrics"]["test/mae"]
        )
        client_runner.run(
            "train",
            "--data",
            "mine",
            "--config",
            extended_summary["best"]["config"],
            *storage_options,
            **aws_environment,
        )
