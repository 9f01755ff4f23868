"""Run the installed `rual` command in a subprocess with an isolated environment."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil

import rual_platform  # noqa: F401 (disables MLflow telemetry in the test process)

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[1]


class CommandRunner:
    def __init__(self, directory, settings):
        self.user, self.home, self.cwd = (directory / name for name in ("user", "rual-home", "cwd"))
        self.user.mkdir()
        self.cwd.mkdir()
        self.small = [argument for setting in settings for argument in ("--set", setting)]
        # PYTEST_CURRENT_TEST also disables MLflow telemetry, which would mask a bug in RUAL.
        excluded_prefixes = "RAY_", "MLFLOW_", "AWS_", "HF_HUB_DISABLE_TELEMETRY", "PYTEST_"
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(excluded_prefixes)
        }
        self.environment |= {"HOME": str(self.user), "RUAL_HOME": str(self.home)}
        self.environment["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"

    def start(self, *arguments, program="rual", **environment):
        return subprocess.Popen(
            [BIN / program, *map(str, arguments)],
            cwd=self.cwd,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # If pytest runs as a background job, its children inherit SIG_IGN for SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, *arguments, status=0, **environment):
        """Run the command, assert that it exits with `status`, and return stdout and stderr."""
        return wait_for_exit(self.start(*arguments, **environment), status)

    def json(self, *arguments, **environment):
        return json.loads(self.run(*arguments, "--json", **environment)[0])

    @property
    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(f"sqlite:///{self.home / 'mlflow.db'}")

    def runs(self, query="tags.kind = 'run'"):
        return self.mlflow.search_runs(
            [self.mlflow.get_experiment_by_name("rual").experiment_id], query
        )


def wait_for_exit(process, status=0, timeout=400):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, stdout[-3000:] + stderr
    assert "Traceback" not in stderr
    return stdout, stderr


def wait_until(condition, process=None, timeout=180):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert not process or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def load_optuna_study(summary):
    """Load the study of the sweep `summary` through Optuna's public API."""
    import optuna

    return optuna.load_study(study_name=None, storage=summary["optuna"])


def monitor_process(process, stop_condition=None):
    """Return the process tree's listening hosts, remote hosts and environments by command line."""
    listening_hosts, remote_hosts, environments = set(), set(), {}
    deadline = time.monotonic() + 300
    while (
        process.poll() is None
        and time.monotonic() < deadline
        and not (stop_condition and stop_condition(listening_hosts))
    ):
        with suppress(psutil.Error):
            root = psutil.Process(process.pid)
            for child in root, *root.children(recursive=True):
                with suppress(psutil.Error):
                    environments[" ".join(child.cmdline())] = child.environ()
                    for connection in child.net_connections("tcp"):
                        address = (
                            connection.laddr if connection.status == "LISTEN" else connection.raddr
                        )
                        if address:
                            (
                                listening_hosts if connection.status == "LISTEN" else remote_hosts
                            ).add(address.ip)
        time.sleep(0.5)
    return listening_hosts, remote_hosts, environments


def is_loopback(host):
    return ip_address(host.removeprefix("::ffff:")).is_loopback
