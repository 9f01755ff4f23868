"""Real servers that listen on loopback and are terminated by process ID."""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from commands import BIN, ROOT, wait_until

PASSWORD = "a-test-password"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def list_process_tree(process):
    with suppress(psutil.Error):
        root = psutil.Process(process.pid)
        return [root, *root.children(recursive=True)]
    return []


def filter_by_command(processes, substring):
    matches = []
    for process in processes:
        with suppress(psutil.Error):
            matches += [process] if substring in "".join(process.cmdline()[:1]) else []
    return matches


@contextmanager
def run_server(command, is_ready, log_path, **options):
    with log_path.open("a") as file:
        process = subprocess.Popen([*map(str, command)], stdout=file, stderr=file, **options)
    try:
        wait_until(lambda: is_ready() or process.poll() is not None)
        assert process.poll() is None, log_path.read_text()[-3000:]
        yield process
    finally:
        process_tree = list_process_tree(process)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        kill_processes(process_tree)
        process.wait()


@contextmanager
def run_local_cluster(rual, *options, **environment):
    """Run cluster/local.py, and yield its process and the client's environment variables."""
    environment_file = rual.home / "ray/cluster.env"
    environment_file.unlink(missing_ok=True)
    command = [BIN / "python", ROOT / "cluster/local.py", "--port", find_free_port(), *options]
    is_ready = lambda: environment_file.exists() and environment_file.read_text()  # noqa: E731
    options = {"env": rual.environment | environment, "cwd": rual.cwd}
    with run_server(command, is_ready, rual.user / "cluster.log", **options) as process:
        assignments = (shlex.split(line)[1] for line in environment_file.read_text().splitlines())
        yield process, dict(line.split("=", 1) for line in assignments)


@contextmanager
def run_s3_server(directory):
    """Run moto with the bucket `shared`, and yield the AWS variables and the request log path."""
    from pyarrow.fs import S3FileSystem

    port, log_path = find_free_port(), directory / "s3.log"
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [BIN / "moto_server", "--host", "127.0.0.1", "--port", port]
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        run_server(command, lambda: is_listening(port), log_path, env=os.environ | settings),
    ):
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        endpoint = settings["AWS_ENDPOINT_URL"]
        S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir("shared")
        yield settings, log_path


@contextmanager
def run_postgres(log_path):
    """Run Debian's PostgreSQL, and yield its URI."""
    if not (bin_directories := sorted(Path("/usr/lib/postgresql").glob("*/bin"))):
        pytest.skip("needs Debian's postgresql package")
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL cannot run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)
        options = {"user": user, "cwd": directory}
        initdb = [
            bin_directories[-1] / "initdb",
            "--username=mlflow",
            "--auth=trust",
            "--no-sync",
            "data",
        ]
        subprocess.run(initdb, check=True, capture_output=True, **options)
        port = find_free_port()
        command = [
            bin_directories[-1] / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            "",
        ]
        probe_command = [
            bin_directories[-1] / "pg_isready",
            "--quiet",
            "--host=127.0.0.1",
            f"--port={port}",
        ]
        with run_server(command, lambda: subprocess.call(probe_command) == 0, log_path, **options):
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"


def run_mlflow_server(rual, database_uri, port):
    """Run cluster/mlflow/serve.sh, with its artifacts in the `rual.user` directory."""
    settings = {
        "MLFLOW_BACKEND_STORE_URI": database_uri,
        "MLFLOW_ARTIFACTS_DESTINATION": str(rual.user / "artifacts"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD,
    }
    command = [ROOT / "cluster/mlflow/serve.sh", "--port", port, "--workers", 1]
    options = {"env": rual.environment | settings, "cwd": rual.user}
    return run_server(command, lambda: is_listening(port), rual.user / "mlflow.log", **options)


def get_mlflow_credentials(port):
    return {
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
        "MLFLOW_TRACKING_USERNAME": "admin",
        "MLFLOW_TRACKING_PASSWORD": PASSWORD,
    }


def search_server_runs(port, query=""):
    from mlflow import MlflowClient

    with pytest.MonkeyPatch.context() as monkeypatch:
        for name, value in get_mlflow_credentials(port).items():
            monkeypatch.setenv(name, value)
        client = MlflowClient(f"http://127.0.0.1:{port}")
        return client.search_runs([client.get_experiment_by_name("rual").experiment_id], query)
