"""The directory for Ray's sockets is short and private, for any value of TMPDIR."""

import json
import os
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from commands import ROOT

from rual_core.errors import UserError
from rual_platform.execution import local_ray
from rual_platform.execution.local_ray import create_ray_temp_directory


@pytest.fixture
def short_directories(monkeypatch):
    """Two directories, of which the first is TMPDIR and the second the only fallback."""
    with (
        tempfile.TemporaryDirectory(prefix="", dir="/tmp") as tmpdir,
        tempfile.TemporaryDirectory(prefix="", dir="/tmp") as fallback,
    ):
        monkeypatch.delenv("RAY_TMPDIR", raising=False)
        monkeypatch.setenv("TMPDIR", tmpdir)
        monkeypatch.setattr(local_ray, "FALLBACK_TEMP_DIRECTORIES", [fallback])
        yield Path(tmpdir), Path(fallback)


def test_short_tmpdir_is_used_with_private_permissions(short_directories):
    directory = create_ray_temp_directory()
    assert directory == create_ray_temp_directory()
    assert directory.parent == short_directories[0]
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


@pytest.mark.parametrize("variable", ["TMPDIR", "RAY_TMPDIR"])
def test_long_tmpdir_is_skipped(variable, short_directories, monkeypatch):
    (long_directory := short_directories[0] / ("t" * 51)).mkdir()
    monkeypatch.delenv("TMPDIR")
    monkeypatch.setenv(variable, str(long_directory))
    assert create_ray_temp_directory().parent == short_directories[1]


def test_shared_directory_and_symlink_are_rejected(short_directories, tmp_path):
    create_ray_temp_directory().chmod(0o777)
    fallback = create_ray_temp_directory()
    assert fallback.parent == short_directories[1]
    fallback.rmdir()
    fallback.symlink_to(tmp_path)
    with pytest.raises(UserError, match="Set RAY_TMPDIR"):
        create_ray_temp_directory()


def test_slurm_script_creates_short_private_directory_per_node(tmp_path):
    stubs = {
        "scontrol": "echo head; echo worker",
        "srun": 'shift 3; exec "$@"',
        "python": "echo token",
        "ray": 'printf "[\\"%s\\", \\"%s\\"]\\n" "${@: -2}" >>"$RAY_CALLS"',
        "rual": 'until [ "$(wc -l <"$RAY_CALLS")" = 2 ]; do sleep 0.05; done; exit 3',
    }
    for name, body in stubs.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (calls_path := tmp_path / "calls").touch()
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path / ("t" * 65)),
        "RAY_CALLS": str(calls_path),
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NODELIST": "head,worker",
        "SLURM_CPUS_PER_TASK": "1",
    }
    command = ["bash", ROOT / "cluster/slurm.sbatch", "train", "--storage", tmp_path]
    assert subprocess.call(command, env=environment, timeout=60) == 3
    for option, path in map(json.loads, calls_path.read_text().splitlines()):
        mode = stat.S_IMODE(Path(path).stat().st_mode)
        Path(path).rmdir()
        assert (option, mode) == ("--temp-dir", 0o700)
        assert len(path) <= local_ray.MAX_RAY_TMPDIR_BYTES
