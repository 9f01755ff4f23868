import csv
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from builders import write_mvsa
from commands import ROOT

MODELS = "max-fusion", "qmf", "self-mm"


@pytest.fixture(scope="module")
def report(rual, tmp_path_factory):
    """A study with a plugin model, a built-in baseline and one incompatible with the dataset."""
    directory = tmp_path_factory.mktemp("files")
    source = shutil.copytree(ROOT / "examples/max_fusion", directory / "source")
    pip_command = sys.executable, "-m", "pip", "install", "--target", directory / "site", source
    subprocess.run(pip_command, check=True, capture_output=True)
    rual.environment["PYTHONPATH"] = (
        f"{directory / 'site'}:{rual.environment.get('PYTHONPATH', '')}".rstrip(":")
    )
    pairs, splits = write_mvsa(directory, 60)
    rual.run("data", "import", pairs, "--splits", splits, "--name", "pairs")
    options = "--data", "pairs", "--profile", "quick", "--seeds", 2, "--no-ablations", *rual.small
    baseline_options = [part for name in MODELS for part in ("--baseline", name)]
    summary = rual.json(
        "reproduce",
        *options,
        *baseline_options,
        "--search",
        "common",
        "--trials",
        2,
        "--parallel",
        1,
    )
    return Path(summary["report"]).parent


def read_table_rows(report, slug):
    with (report / "tables" / f"{slug}.csv").open(encoding="utf-8-sig") as file:
        return {next(iter(row.values())): row for row in csv.DictReader(file)}


def search_tested_runs(rual, model):
    return rual.runs(f"tags.kind = 'run' and tags.model = '{model}' and metrics.`test/acc` >= 0")


def test_rerun_table_has_sizes_times_and_intervals(report, rual):
    rows = read_table_rows(report, "table3-rerun-pairs")
    assert list(rows) == ["RUAL", "Max fusion", "QMF"]
    plugin_runs = search_tested_runs(rual, "max-fusion")
    assert float(rows["Max fusion"]["Acc"]) == pytest.approx(
        100 * fmean(run.data.metrics["test/acc"] for run in plugin_runs)
    )
    assert float(rows["Max fusion"]["Parameters (M)"]) == pytest.approx(
        (33 * 72 + 17 * 72 + 73 * 3) / 1e6
    )
    assert float(rows["QMF"]["Training (s)"]) > 0 and rows["QMF"]["95% interval of Δ"].startswith(
        "["
    )
    assert read_table_rows(report, "noisy-pairs")["QMF"]["95% interval of Δ at 10"].startswith("[")
    assert all(read_table_rows(report, "protocols-pairs")["QMF"].values())
    assert (
        read_table_rows(report, "table4")["Max fusion"]["Fusion"]
        == "The largest value in each channel"
    )
    assert (
        "Self-MM cannot train on pairs: its labels must be scores"
        in (report / "report.md").read_text()
    )


@pytest.mark.parametrize("model", ["rual", "max-fusion", "qmf"])
def test_search_selects_best_candidate_on_new_seeds(model, report, rual):
    trials = rual.runs(f"tags.kind = 'trial' and tags.model = '{model}'")[::-1]
    assert len(trials) == 2 and not any("test/acc" in run.data.metrics for run in trials)
    best_trial = max(trials, key=lambda run: run.data.metrics["valid/acc"])
    scores = {run.data.params["train.lr"]: [] for run in (trials[0], best_trial)}
    for run in rual.runs(f"tags.kind = 'run' and tags.model = '{model}'"):
        scores[run.data.params["train.lr"]].append(run.data.metrics["valid/acc"])
    assert {len(seed_scores) for seed_scores in scores.values()} == {2}
    best_learning_rate = max(scores, key=lambda learning_rate: fmean(scores[learning_rate]))
    tested_params = {
        (run.data.params["seed"], run.data.params["train.lr"])
        for run in search_tested_runs(rual, model)
    }
    assert tested_params == {(seed, best_learning_rate) for seed in "12"}


def test_search_evaluates_a_rejected_candidate(report, rual):
    assert any("test/acc" not in run.data.metrics for run in rual.runs())


def test_compare_matches_report_by_name_or_run_id(report, rual):
    result = rual.json("compare", "rual", "max-fusion", "qmf")
    row, (_, qmf) = read_table_rows(report, "table3-rerun-pairs")["QMF"], result["comparisons"]
    assert 100 * qmf["value"] == pytest.approx(float(row["Δ Acc"]))
    assert qmf["low"] <= qmf["value"] <= qmf["high"] and len(qmf["run_ids"]) == 2
    assert qmf["differs"]["model.name"] == "qmf"
    run_id_groups = [",".join(group["run_ids"]) for group in (result["reference"], qmf)]
    assert (
        "f1 on pairs, noisy-5"
        in rual.run("compare", *run_id_groups, "--on", "noisy-5", "--metric", "f1")[0]
    )
    assert (
        "not seeds of one setting"
        in rual.run("compare", ",".join(run_id_groups), "qmf", status=2)[1]
    )


def test_compare_rejects_different_data_fingerprints(report, rual):
    run = search_tested_runs(rual, "qmf")[0]
    rual.mlflow.set_tag(run.info.run_id, "data_fingerprint", "another")
    try:
        assert (
            "different data or splits" in rual.run("compare", "full", run.info.run_id, status=2)[1]
        )
        assert len(rual.json("compare", "full", "qmf")["comparisons"][0]["run_ids"]) == 1
    finally:
        rual.mlflow.set_tag(run.info.run_id, "data_fingerprint", run.data.tags["data_fingerprint"])


def test_evaluate_scores_alternative_transcripts(report, rual, tmp_path):
    words = "good", "average", "bad"
    (file := tmp_path / "My ASR.txt").write_text(
        "".join(f"{index}\tthe film was {words[index % 3]}…\n" for index in range(61))
    )
    metrics = rual.json(
        "evaluate", search_tested_runs(rual, "qmf")[0].info.run_id, "--transcripts", file
    )["metrics"]
    assert metrics["transcripts/my_asr/f1"] == metrics["test/f1"]


def test_plugin_error_fails_without_retry_and_reports_line(report, rual):
    file = Path(rual.environment["PYTHONPATH"].split(":")[0], "max_fusion.py")
    source = file.read_text()
    file.write_text(source.replace(".amax(0)))", ".amax(0)), {'gate': readings['text']})"))
    try:
        options = "--data", "pairs", "--profile", "quick", "--model", "max-fusion", *rual.small
        stderr = rual.run("train", *options, status=1)[1]
    finally:
        file.write_text(source)
    assert f'"{file}", line' in stderr and "the signal gate must be (samples,)" in stderr
    assert "restarts" not in stderr


def test_modified_plugin_cannot_load_earlier_weights(report, rual):
    file = Path(rual.environment["PYTHONPATH"].split(":")[0], "max_fusion.py")
    source, run = file.read_text(), search_tested_runs(rual, "max-fusion")[0]
    (transcripts := rual.cwd / "asr.tsv").write_text(
        "".join(f"{index}\tgood\n" for index in range(61))
    )
    file.write_text(source.replace(".amax(0)", ".amin(0)"))
    try:
        for command, *options in (
            ("evaluate", "--transcripts", transcripts),
            ("predict", "--text", "a"),
        ):
            assert "has changed since" in rual.run(command, run.info.run_id, *options, status=2)[1]
    finally:
        file.write_text(source)
    reloaded_run = rual.mlflow.get_run(run.info.run_id)
    assert (reloaded_run.info.status, reloaded_run.data.metrics) == ("FINISHED", run.data.metrics)


def test_example_plugin_is_under_40_lines():
    files = (ROOT / "examples/max_fusion").glob("*.*")
    assert sum(len(file.read_text().splitlines()) for file in files) < 40
