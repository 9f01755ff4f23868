import json
import shutil
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest
from commands import load_optuna_study, wait_for_exit, wait_until

TRIAL_COUNT = 14
SPACE = """
parameters:
  loss.tau: {low: 0.1, high: 0.9}
  train.lr: {choices: [5e-4, 1e30, 3e-3, 1e-6]}
  model.width: {choices: [72, 24, 32, 48, 25]}
"""


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("storage")


@pytest.fixture(scope="module")
def command(rual, storage):
    (space := rual.user / "space.yaml").write_text(SPACE)
    settings = *rual.small[:2], "--set", "train.epochs=3", "--set", "train.batch_size=128"
    budget_options = "--trials", TRIAL_COUNT, "--top", 2, "--seeds", 2, "--prune", "--parallel", 1
    data_options = "--data", "demo", "--profile", "quick", "--storage", storage
    return "sweep", space, *data_options, *settings, *budget_options


@pytest.fixture(scope="module")
def sweep_summary(rual, command, storage):
    """Kill a running sweep's driver, then resume the sweep with two concurrent commands."""
    process = rual.start(*command)
    wait_until(lambda: len(list(storage.glob("mlflow/*.zip"))) > 4, process)
    wait_until(lambda: list(storage.glob("runs/*/resume.safetensors")), process)
    process.kill()
    process.communicate()
    initial_run_ids = {run.info.run_id for run in rual.runs("tags.kind = 'trial'")}
    processes = [rual.start(*command, "--json") for _ in range(2)]
    first_summary, second_summary = (json.loads(wait_for_exit(process)[0]) for process in processes)
    assert first_summary == second_summary
    assert initial_run_ids < {trial["run_id"] for trial in first_summary["trials"]}
    return first_summary


def test_resumed_sweep_records_each_trial_once(sweep_summary, rual):
    trials, runs = load_optuna_study(sweep_summary).trials, rual.runs("tags.kind = 'trial'")
    assert len(trials) == len(runs) == len(sweep_summary["trials"]) == TRIAL_COUNT
    assert len({trial.params["loss.tau"] for trial in trials}) == TRIAL_COUNT
    assert not rual.runs("attributes.status = 'RUNNING'")
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {sweep_summary["run_id"]}


def test_optuna_and_mlflow_trial_states_match(sweep_summary, rual):
    observed_states = set()
    for trial, optuna_trial in zip(
        sweep_summary["trials"], load_optuna_study(sweep_summary).trials, strict=True
    ):
        run = rual.mlflow.get_run(trial["run_id"])
        assert run.data.tags["state"] == trial["state"]
        observed_states.add((trial["state"], optuna_trial.state.name, run.info.status))
        if trial["state"] != "failed":
            assert optuna_trial.value == trial["metrics"]["valid/mae"]
            assert trial["metrics"]["train/epochs"] == (2 if trial["state"] == "pruned" else 3)
    assert observed_states == {
        ("complete", "COMPLETE", "FINISHED"),
        ("pruned", "PRUNED", "KILLED"),
        ("failed", "FAIL", "FAILED"),
    }


def test_diverged_or_invalid_trial_does_not_fail_others(sweep_summary):
    causes = Counter()
    for trial in sweep_summary["trials"]:
        params = trial["params"]
        cause = params["model.width"] == 25 or (params["train.lr"] == 1e30 and "diverged")
        assert (trial["state"] == "failed") == bool(cause)
        causes[cause] += 1
    assert len(causes) == 3


def test_first_trial_uses_paper_values(sweep_summary):
    assert sweep_summary["trials"][0]["params"] == {
        "loss.tau": 0.4,
        "train.lr": 5e-4,
        "model.width": 72,
    }
    assert sweep_summary["start"] == "the paper's values"


def test_only_best_and_baseline_are_tested_and_keep_weights(sweep_summary, rual, storage):
    baseline, *candidates = sweep_summary["finalists"]
    winner = min(
        sweep_summary["finalists"], key=lambda candidate: candidate["metrics"]["valid/mae"]
    )
    assert (
        len(candidates) == 2
        and sweep_summary["best"]["run_ids"] == winner["run_ids"] != baseline["run_ids"]
    )
    assert baseline["seeds"] == [1, 2]
    tested_runs = [run for run in rual.runs("") if "test/mae" in run.data.metrics]
    assert {run.info.run_id for run in tested_runs} == {*baseline["run_ids"], *winner["run_ids"]}
    stored_keys = {file.parent.name for file in storage.glob("runs/*/*")}
    assert stored_keys == {run.data.tags["key"] for run in tested_runs}
    gain = baseline["metrics"]["test/mae"] - winner["metrics"]["test/mae"]
    assert sweep_summary["best"]["gain"]["test/mae"]["mean"] == pytest.approx(gain)
    assert (
        "never scored on the test"
        in rual.run("evaluate", sweep_summary["trials"][0]["run_id"], status=2)[1]
    )


def test_gain_matches_compare_with_multiplicity_correction(sweep_summary, rual):
    baseline, *candidates = (
        ",".join(candidate["run_ids"]) for candidate in sweep_summary["finalists"]
    )
    winner, gains = ",".join(sweep_summary["best"]["run_ids"]), sweep_summary["best"]["gain"]
    result = rual.json("compare", baseline, *[winner] * len(candidates), "--metric", "mae")
    expected, gain = result["comparisons"][0], gains["test/mae"]
    assert (gain["low"], gain["high"]) == pytest.approx((-expected["high"], -expected["low"]))
    assert gain["exceeds_seed_noise"] == (gain["low"] > 0)
    assert gains["valid/mae"]["mean"] > 0
    assert gains["valid/mae"]["low"] is None and not gains["valid/mae"]["exceeds_seed_noise"]


def test_train_and_reproduce_accept_best_config(sweep_summary, rual, storage):
    best = sweep_summary["best"]
    options = "--data", "demo", "--config", best["config"], "--storage", storage
    runs = [rual.json("train", *options, "--seed", seed) for seed in best["seeds"]]
    assert [run["run_id"] for run in runs] == best["run_ids"]
    assert fmean(run["metrics"]["test/mae"] for run in runs) == best["metrics"]["test/mae"]
    rual.run("reproduce", *options, "--set", "seed=1", "--seeds", 1, "--no-ablations")
    assert "robustness" in rual.mlflow.get_run(best["run_ids"][0]).data.tags


def test_sweep_description_has_best_trial_and_retrain_command(sweep_summary, rual, storage):
    best, description = (
        sweep_summary["best"],
        rual.mlflow.get_run(sweep_summary["run_id"]).data.tags["mlflow.note.content"],
    )
    assert (
        best["command"] == f"rual train --data demo --config {best['config']} --storage {storage}"
    )
    assert all(
        part in description
        for part in (f"trial {best['trial']}", best["command"], *best["run_ids"])
    )


def test_plots_and_study_are_logged_as_artifacts(sweep_summary, rual, tmp_path):
    directory = Path(rual.mlflow.download_artifacts(sweep_summary["run_id"], "", tmp_path))
    for name in "history", "importance", "slice":
        assert (directory / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    options = "--storage", f"sqlite:///{directory}/optuna.db", "--study-name", "sweep", "-f", "json"
    assert len(json.loads(rual.run("trials", *options, program="optuna")[0])) == TRIAL_COUNT


def test_sweep_restores_runs_from_shared_storage(sweep_summary, rual, command, new_user):
    restored_runner = new_user()
    stdout, stderr = restored_runner.run(*command)
    assert "Trials to run" not in stderr and "seed noise" in stdout
    original_runs, restored_runs = (
        {run.data.tags["key"]: run for run in runner.runs("")} for runner in (rual, restored_runner)
    )
    assert original_runs.keys() == restored_runs.keys()
    for key, run in restored_runs.items():
        assert (run.info.status, run.data.params) == (
            original_runs[key].info.status,
            original_runs[key].data.params,
        )
        assert run.data.metrics.keys() == original_runs[key].data.metrics.keys()
    trial = restored_runs[
        rual.mlflow.get_run(sweep_summary["trials"][0]["run_id"]).data.tags["key"]
    ]
    assert (
        restored_runner.mlflow.get_run(trial.data.tags["mlflow.parentRunId"]).data.tags["kind"]
        == "sweep"
    )
    assert trial.data.metrics["valid/mae"] == sweep_summary["trials"][0]["metrics"]["valid/mae"]
    assert len(restored_runner.mlflow.get_metric_history(trial.info.run_id, "epoch/loss")) == 3
    assert restored_runner.mlflow.list_artifacts(trial.info.run_id, "predictions")
    shutil.rmtree(restored_runner.home)
    assert "never scored on the test" in restored_runner.run(
        "evaluate", sweep_summary["trials"][0]["run_id"], "--storage", command[7], status=2
    )[1]  # fmt: skip


@pytest.mark.cluster
def test_multi_objective_sweep_returns_pareto_front(rual):
    options = "--data", "demo", "--profile", "quick", *rual.small, "--set", "train.batch_size=128"
    assert "only objective" in rual.run("sweep", "robust", *options, "--prune", status=2)[1]
    sweep_summary = rual.json("sweep", "robust", *options, "--trials", 6, "--top", 1, "--seeds", 2)
    points = [
        [trial["metrics"][key] for key in sweep_summary["objectives"]]
        for trial in sweep_summary["trials"]
    ]
    assert sweep_summary["objectives"] == ["valid/mae", "valid_corrupted/mae"]
    assert sweep_summary["pareto_front"] == [
        number
        for number, (clean, corrupted) in enumerate(points)
        if not any(
            other_clean < clean and other_corrupted < corrupted
            for other_clean, other_corrupted in points
        )
    ]
    assert "pareto.png" in {
        file.path for file in rual.mlflow.list_artifacts(sweep_summary["run_id"])
    }
