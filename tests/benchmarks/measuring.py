"""Time and memory measurement. Each command runs in a new process, so none starts warm."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
DURATION_PREFIX = "seconds="


class Measurement(NamedTuple):
    seconds: float
    gigabytes: float
    """Peak resident memory of the process and its descendants, excluding mapped files."""
    output: str

    def __str__(self):
        return f"{self.seconds:7.2f} s {self.gigabytes:5.2f} GB"


def measure_command(environment, *command, status=0):
    """Measure the wall time of `command`, or the duration that it prints with `print_duration`."""
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        start_time, peak_bytes = time.perf_counter(), 0
        process = subprocess.Popen(
            [*map(str, command)], env=environment, stdout=stdout, stderr=stderr
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                memory_infos = [member.memory_info() for member in (root, *root.children(True))]
                peak_bytes = max(peak_bytes, sum(info.rss - info.shared for info in memory_infos))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - start_time
        stdout.seek(0), stderr.seek(0)
        output = stdout.read()
        assert process.returncode == status, stderr.read()[-3000:]
    if DURATION_PREFIX in output:
        seconds = float(output.rpartition(DURATION_PREFIX)[2].split()[0])
    return Measurement(seconds, peak_bytes / 1e9, output)


def make_script_command(name, *arguments):
    return sys.executable, BENCHMARK_DIRECTORY / f"{name}.py", *arguments


def print_duration(function):
    start_time = time.perf_counter()
    function()
    print(f"{DURATION_PREFIX}{time.perf_counter() - start_time}")
