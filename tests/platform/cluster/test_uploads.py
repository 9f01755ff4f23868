"""Which files of a checkout reach a Ray cluster, a Docker image and Git."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from commands import ROOT, wait_for_exit
from docker.utils.build import exclude_paths
from ray._private.runtime_env.packaging import create_package

from rual_platform.sources import copy_python_files, find_excluded_path

SOURCE_DIRECTORIES = "rual_core", "platform/rual_platform", "search_spaces"
PRIVATE_FILES = [
    ".env",
    ".aws/credentials",
    "secrets.yaml",
    "compose.yaml",
    "settings.py",
    "aligned_50.pkl",
    "data/mosi/label.csv",
    "report/index.html",
    "cluster/mlflow/.env",
    "configs/.hidden.yaml",
    "configs/credentials",
    "configs/nested/secrets.yaml",
    "search_spaces/results.csv",
    "platform/secrets.yaml",
    "platform/rual_platform/secrets.yaml",
    "platform/rual_platform/report/index.html",
    "rual_core/.env",
    "rual_core/.venv/module.py",
    "rual_core/id_rsa",
    "rual_core/data/mosi/label.csv",
]


def list_files(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source_files():
    paths = (f"{name}/{path}" for name in SOURCE_DIRECTORIES for path in list_files(ROOT / name))
    return {path for path in paths if "__pycache__" not in path and "/." not in path}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the project, with private files and a symlink to a dataset."""
    directory = tmp_path_factory.mktemp("uploads") / "checkout"
    shutil.copytree(ROOT, directory, ignore=shutil.ignore_patterns(".*", "build"))
    for name in ".rayignore", ".dockerignore", ".gitignore":
        shutil.copy(ROOT / name, directory)
    for name in *PRIVATE_FILES, "configs/mine.yaml", "search_spaces/mine.yml":
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("content")
    for name in "datasets", "rual_core/datasets":
        (directory / name).symlink_to(directory / "data")
    return directory


@pytest.mark.parametrize("include_gitignore", [True, False])
def test_ray_job_submit_uploads_only_code_and_configs(
    include_gitignore, checkout, source_files, tmp_path
):
    """A new package directory or data file needs a line in .rayignore."""
    create_package(str(checkout), tmp_path / "job.zip", include_gitignore=include_gitignore)
    expected = {path for path in source_files if not path.endswith("py.typed")}
    with zipfile.ZipFile(tmp_path / "job.zip") as package:
        assert set(package.namelist()) == expected | {"configs/mine.yaml", "search_spaces/mine.yml"}


@pytest.mark.parametrize("package", SOURCE_DIRECTORIES[:2])
def test_workers_receive_only_python_files(package, checkout, source_files, tmp_path):
    package_copy = copy_python_files(checkout / package, tmp_path)
    assert package_copy.name == Path(package).name
    assert {f"{package}/{path}" for path in list_files(package_copy)} == {
        path for path in source_files if path.startswith(package) and path.endswith(".py")
    }


def test_docker_context_contains_only_build_inputs(checkout, source_files):
    lines = (checkout / ".dockerignore").read_text().splitlines()
    patterns = [line for line in lines if not line.startswith("#")]
    paths = exclude_paths(str(checkout), patterns, "cluster/Dockerfile")
    assert not set(paths) & set(PRIVATE_FILES)
    assert {path for path in paths if (checkout / path).is_file()} - source_files == {
        ".dockerignore",
        "README.md",
        "constraints.txt",
        "pyproject.toml",
        "cluster/Dockerfile",
        "cluster/mlflow/serve.sh",
    }
    assert source_files <= set(paths)


def test_git_ignores_credentials_and_reports_but_no_source(checkout, source_files, tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    expected = [".env", ".env.local", "cluster/mlflow/.env", "cluster.env", "report/index.html"]
    shutil.copy(checkout / ".gitignore", tmp_path)
    command = ["git", "check-ignore", *expected, *source_files]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == expected


@pytest.fixture
def job_directory(tmp_path):
    (directory := tmp_path / "working_dir_files/_ray_pkg_0").mkdir(parents=True)
    return directory


@pytest.mark.parametrize(
    "command",
    [
        "sweep mine.yaml --data demo",
        "train --data demo --config=./mine.yaml",
        "data import posts --name mine",
    ],
)
def test_job_reports_file_excluded_from_upload(command, job_directory, new_user):
    rual = new_user()
    rual.cwd = job_directory
    stderr = wait_for_exit(rual.start(*command.split()), status=2)[1]
    assert "is not among this job's files" in stderr and "configs/" in stderr


def test_unrelated_errors_are_not_attributed_to_upload(job_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(job_directory)
    (job_directory / "uploaded.yaml").touch()
    for argument in "uploaded.yaml", "/data/a.csv", "s3://bucket/a.yaml", "mosi", "train.lr=0.1":
        assert find_excluded_path([argument], f"Invalid {argument}.") is None
    monkeypatch.chdir(tmp_path)
    assert find_excluded_path(["mine.yaml"], "mine.yaml is no file.") is None
