"""CLI commands that do not start Ray."""

import subprocess
import sys

import numpy as np
import pytest
from builders import make_mmsa_splits, write_pickle
from commands import ROOT, wait_until


def test_data_import_list_and_show(rual, tmp_path):
    path = write_pickle(tmp_path / "aligned_50.pkl", make_mmsa_splits())
    imported = rual.json("data", "import", path, "--name", "mine", "--note", "[red]Mine[/]")
    assert imported["splits"] == {"train": 6, "valid": 3, "test": 4}
    assert imported["widths"] == {"audio": 5, "vision": 3}
    assert [dataset["name"] for dataset in rual.json("data", "list")] == ["demo", "mine"]
    assert rual.json("data", "show", "mine") == imported
    assert "[red]Mine[/]" in rual.run("data", "show", "mine")[0]
    assert "--replace" in rual.run("data", "import", path, "--name", "mine", status=2)[1]


def test_table_import_applies_options(rual, tmp_path):
    (tmp_path / "a.csv").write_text(
        "Post;Stars\n" + "".join(f"no {i};{i % 5 + 1}\n" for i in range(20))
    )
    np.save(tmp_path / "a.npy", np.ones((20, 7)))
    options = "--column", "text=Post", "--column", "label=Stars", "--label-range", 1, 5
    stdout, _ = rual.run(
        "data",
        "import",
        tmp_path / "a.csv",
        "--name",
        "own",
        *options,
        "--features",
        f"audio={tmp_path}/a.npy",
    )
    assert all(
        part in stdout for part in ("16 / 2 / 2", "audio (7)", "Generated split", "█", "same text")
    )


def test_killed_import_keeps_old_dataset_and_retry_cleans_up(new_user, tmp_path):
    rual, path = new_user(), write_pickle(tmp_path / "a.pkl", make_mmsa_splits())
    original_dataset = rual.json("data", "import", path, "--name", "mine")
    command = (
        "data",
        "import",
        write_pickle(tmp_path / "b.pkl", make_mmsa_splits((30_000, 1, 1))),
        "--name",
        "mine",
        "--replace",
    )
    process = rual.start(*command)
    wait_until(lambda: list(rual.home.glob("data/.*/*")), process)
    process.kill()
    process.communicate()
    assert rual.json("data", "show", "mine") == original_dataset
    rual.run("data", "import", path, *command[3:])
    assert [entry.name for entry in (rual.home / "data").iterdir()] == ["mine.arrow"]


def test_score_prints_flat_metrics(rual, tmp_path):
    (tmp_path / "a.csv").write_text("guess,truth\n1,2\n-1,1\n-1,-2.5\n0.5,-1\n")
    metrics = rual.json("score", tmp_path / "a.csv", "--prediction", "guess", "--label", "truth")
    assert (metrics["mae"], metrics["acc2_non0"]) == (1.5, 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --data demo --set loss.tao=1", "Did you mean 'loss.tau'"),
        ("train --data demo --set loss.tau", "KEY=VALUE"),
        ("train --data demo --seed 1 --set seed=2", "given twice"),
        ("train --data demo --model raul", "Unknown model"),
        ("train --data demo --profile quik", "Did you mean 'quick'"),
        ("train --data nothing", "rual data import"),
        ("sweep papr --data demo", "Did you mean 'paper'"),
        ("train --data demo --config nothing.yaml", "nothing.yaml"),
        ("train --data demo --storage nosuch://a", "Cannot use the storage"),
        ("data fetch mosy", "Did you mean 'mosi'"),
        ("train --data demo --model qmf --variant no-usd", "not an ablation of qmf"),
        ("sweep paper --data demo --model qmf", "Try `common`"),
        ("reproduce --demo --baselines --search paper", "unfair"),
        ("compare full", "at least two"),
        ("train --data demo --storage working_dir_files/a", "Ray deletes"),
        ("reproduce --demo --out working_dir_files/a", "Ray deletes"),
        ("export 123 working_dir_files/a", "Ray deletes"),
        ("train --data mosei", "rual data fetch mosei"),
        ("score nothing.csv", "nothing.csv"),
        ("evaluate 123", "123"),
        ("report", "no study yet"),
    ],
)
def test_user_error_prints_short_message_and_exits_2(arguments, message, rual):
    stdout, stderr = rual.run(*arguments.split(), status=2)
    assert not stdout
    assert message in stderr
    assert len(stderr.splitlines()) <= 3


def test_version_is_in_changelog(rual):
    assert f"## {rual.run('--version')[0]}" in (ROOT / "CHANGELOG.md").read_text()


def test_cli_import_loads_no_heavy_library():
    script = "import sys, rual_platform.cli; print(*sys.modules)"
    loaded_modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded_modules & {"torch", "ray", "mlflow", "pyarrow", "transformers"}
