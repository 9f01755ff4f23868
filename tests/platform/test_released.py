"""Compatibility with the study, sweep, export and checkpoint saved by 0.3.0 on generated data."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import numpy as np
import optuna
import pytest
from alembic import command
from builders import CPU
from commands import ROOT
from mlflow.store.db.utils import _get_alembic_config

from rual_core.config import make_config
from rual_core.data.inputs import Inputs
from rual_core.data.store import Dataset
from rual_core.evaluation.predictions import predict
from rual_core.prediction import Predictor
from rual_core.training.loop import fit
from rual_platform.config_file import read_config


@pytest.fixture
def release_directory(tmp_path):
    with tarfile.open(ROOT / "tests/released/0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def read_sweep_summary(release_directory):
    return json.loads(next(release_directory.glob("home/sweeps/*/summary.json")).read_text())


def test_moved_home_opens_after_interrupted_mlflow_migration(release_directory, new_user):
    rual = new_user()
    shutil.copytree(release_directory / "home", rual.home)
    command.downgrade(_get_alembic_config(f"sqlite:///{rual.home}/mlflow.db"), "-3")
    shutil.copy(rual.home / "mlflow.db", rual.home / ".mlflow.db.migrating")
    with closing(sqlite3.connect(rual.home / "mlflow.db")) as database:
        database.execute("drop table latest_metrics")
    rual.run("report", "--out", "report")
    assert "missing audio | [" in (rual.cwd / "report/report.md").read_text()
    baseline, winner = read_sweep_summary(release_directory)["finalists"]
    result = rual.json(
        "compare",
        *(",".join(candidate["run_ids"]) for candidate in (baseline, winner)),
        "--metric",
        "mae",
    )
    assert result["comparisons"][0]["mean"] == pytest.approx(winner["metrics"]["test/mae"])
    assert not (rual.home / ".mlflow.db.migrating").exists()


def test_storage_restores_runs_and_weights(release_directory, new_user):
    rual, best = new_user(), read_sweep_summary(release_directory)["best"]
    export_command = "export", best["run_id"], "again", "--storage", release_directory / "storage"
    assert "trains first" not in rual.run(*export_command)[1]
    assert len(rual.runs("")) == 9
    row = {"text": np.ones((3, 2)), "audio": np.ones((3, 2))}
    old_prediction, new_prediction = (
        Predictor(directory).predict([row])[0]
        for directory in (release_directory / "export", rual.cwd / "again")
    )
    assert [old_prediction[key] for key in ("prediction", "low", "high")] == pytest.approx(
        [new_prediction[key] for key in ("prediction", "low", "high")], abs=1e-5
    )


def test_checkpoint_resumes_and_best_config_and_study_load(release_directory):
    summary, directory = (
        read_sweep_summary(release_directory),
        next(release_directory.glob("home/sweeps/*/")),
    )
    profile, values = read_config(str(directory / "best.yaml"))
    assert summary["best"]["params"].items() < values.items()
    study = optuna.load_study(study_name="sweep", storage=f"sqlite:///{directory}/optuna.db")
    assert [trial.params for trial in study.trials] == [
        trial["params"] for trial in summary["trials"]
    ]
    config = make_config(profile, values | summary["finalists"][0]["params"])
    inputs = Inputs(Dataset(release_directory / "home/data/generated.arrow"), config, CPU)
    trained_epochs = []
    model, _ = fit(
        inputs, release_directory / "unfinished", lambda epoch, _: trained_epochs.append(epoch)
    )
    assert trained_epochs == [2]
    expected = summary["trials"][0]["metrics"]["valid/mae"]
    assert predict(model, inputs, "valid").metrics()["mae"] == pytest.approx(expected, abs=0.05)
