import csv
import hashlib
import pickle
import re
import shutil
import subprocess
from pathlib import Path
from statistics import fmean, stdev

import pytest
from builders import make_mmsa_splits, write_mvsa, write_pickle
from layouts import make_default_clips, write_label_table, write_mult_vectors
from mirror import serve_download

INJECTION_TEXT = r"=1+1 <script>alert(1)</script> \input{secret} 50% & a_b | *c* $x$ 情"


@pytest.fixture(scope="module")
def command(rual, tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")
    pairs, splits = write_mvsa(directory)
    rual.run(
        "data", "import", pairs, "--splits", splits, "--name", "pairs", "--note", INJECTION_TEXT
    )
    rual.run(
        "data",
        "import",
        write_pickle(directory / "a.pkl", make_mmsa_splits((40, 12, 12))),
        "--name",
        "mosi",
    )
    data_options = "--data", "mosi", "--data", "pairs", "--data", "mosei"
    return "reproduce", *data_options, "--profile", "quick", "--seeds", 2, "--no-fetch", *rual.small


@pytest.fixture(scope="module")
def report(rual, command):
    return Path(rual.json(*command)["report"]).parent


def read_table_rows(report, slug):
    with (report / "tables" / f"{slug}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_all_runs_finish_under_one_parent(report, rual):
    (study,), runs = rual.runs("tags.kind = 'study'"), rual.runs()
    assert (
        len({run.info.run_name for run in runs}) == len(runs) == 2 * (7 + 3) + 2 * (7 + 2)
    )  # with unimodal rows
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {study.info.run_id}
    assert {run.info.status for run in [study, *runs]} == {"FINISHED"}


def test_table_cell_is_mean_and_std_of_runs(report, rual):
    runs = rual.runs("tags.data = 'mosi' and tags.variant = 'no-uwl'")
    (row,) = [
        row for row in read_table_rows(report, "table5-mosi") if row["Variant"] == "without UWL"
    ]
    values = [run.data.metrics["test/mae"] for run in runs]
    assert (float(row["MAE"]), float(row["MAE std"])) == pytest.approx(
        (fmean(values), stdev(values))
    )
    assert set(row["run_ids"].split()) == {run.info.run_id for run in runs}
    assert row["95% interval of Δ"] == "–"  # the test split contains only one video
    assert re.match(
        r"\[\S+, \S+\]", read_table_rows(report, "table5-pairs")[1]["95% interval of Δ"]
    )
    runs = rual.runs("tags.data = 'pairs' and tags.variant = 'full'")
    expected = fmean(100 * run.data.metrics["noise/image/f1_at_0.5"] for run in runs)
    assert float(read_table_rows(report, "table7-pairs")[1]["F1"]) == pytest.approx(expected)


def test_report_compares_uncertainty_with_references(report, rual):
    runs = rual.runs("tags.data = 'pairs' and tags.variant = 'full'")
    expected = fmean(run.data.metrics["uncertainty/reference/aurc"] for run in runs)
    (row,) = read_table_rows(report, "ranking-pairs")
    assert float(row["AURC: maximum probability"]) == pytest.approx(expected)
    assert [row["Model"] for row in read_table_rows(report, "calibration-mosi")] == [
        "RUAL",
        "A constant",
    ]
    assert float(read_table_rows(report, "detection-pairs")[0]["Missing"]) == 1


def test_html_is_self_contained_and_links_to_runs(report, rual):
    page = (report / "index.html").read_text()
    for title in *(f"Table {number}." for number in range(1, 9)), "Fig. 3.", "Fig. 4.":
        assert title in page
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r' id="([^"]+)"', page))
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]+)"', page))
    assert all(f"/runs/{run.info.run_id}" in page for run in rual.runs())
    assert (report / "figures/fig3.pdf").read_bytes().startswith(b"%PDF")


def test_substitute_dataset_is_not_reported_as_benchmark(report):
    assert (
        read_table_rows(report, "table2-on-mosi")[0]["Method"] == "RUAL on mosi (not the benchmark)"
    )
    for benchmark in "mosi", "mosei":
        absent_row, paper_row, *_ = read_table_rows(report, f"table2-{benchmark}")
        assert (absent_row["Source"], absent_row["Acc2 non0"]) == ("data absent", "")
        assert paper_row["Source"] == "quoted: the RUAL paper"
        assert (
            f"rual data import aligned_50.pkl --name {benchmark}"
            in (report / "report.md").read_text()
        )


def test_dataset_note_is_escaped(report):
    assert (
        "&lt;script&gt;" in (page := (report / "index.html").read_text()) and "<script>" not in page
    )
    assert (
        r"\<script\>" in (markdown := (report / "report.md").read_text())
        and r"a_b \| \*c\*" in markdown
    )
    assert (
        r"50\% \& a\_b" in (latex := (report / "tables/summary.tex").read_text())
        and r"\input" not in latex
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(report):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    result = subprocess.run(command, cwd=report, capture_output=True, errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_table_is_numbered_by_including_document(report, tmp_path):
    shutil.copytree(report / "tables", tmp_path / "tables")
    (tmp_path / "mine.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{tables/table5-pairs}\sbox0{\papernumber{x}}\typeout{W\the\wd0}"
        r"\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "mine.tex"]
    assert b"W0.0pt" in subprocess.run(command, cwd=tmp_path, capture_output=True).stdout
    assert r"\newlabel{tab:table5-pairs}{{1}" in (tmp_path / "mine.aux").read_text()
    assert r"\lambda}\textsubscript{sup}" in (report / "tables/table1.tex").read_text()


def test_rerun_skips_finished_runs(report, rual, command):
    end_times = {run.info.run_id: run.info.end_time for run in rual.runs()}
    assert "Nothing is left to train" in rual.run(*command)[1]
    assert {run.info.run_id: run.info.end_time for run in rual.runs()} == end_times
    assert len(rual.runs("tags.kind = 'study'")) == 1


def test_plan_counts_remaining_runs_without_training(report, rual, command):
    stderr = rual.run(*command, "--seeds", 3, "--plan")[1]
    assert re.search(r"pairs: full, no-gmha.* 27 runs, 18 finished, about \d+ min", stderr)
    assert len(rual.runs("")) == 39


def test_report_regenerates_from_mlflow_only(report, rual, tmp_path):
    uri = f"sqlite:///{rual.home / 'mlflow.db'}"
    rual.run(
        "report",
        "--out",
        tmp_path / "out",
        RUAL_HOME=str(tmp_path / "empty"),
        MLFLOW_TRACKING_URI=uri,
    )
    assert (tmp_path / "out/report.md").read_text() == (report / "report.md").read_text()


def test_report_does_not_overwrite_user_files(report, rual, tmp_path):
    (tmp_path / "report.tex").write_text("mine")
    assert "report.tex exists" in rual.run("report", "--out", tmp_path, status=2)[1]
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_report_marks_deleted_run_as_missing(report, rual, tmp_path):
    deleted_run_id = rual.runs("tags.data = 'mosi' and tags.variant = 'full'")[0].info.run_id
    rual.mlflow.delete_run(deleted_run_id)
    rual.run("report", "--out", tmp_path)
    rual.mlflow.restore_run(deleted_run_id)
    text = (tmp_path / "report.md").read_text()
    assert "1 planned runs failed or are unfinished" in text and "(n=1)" in text


def test_reproduce_defaults_to_benchmarks_and_all_imported_datasets(new_user, tmp_path):
    rual, content, sims_splits = (
        new_user(),
        pickle.dumps(make_mmsa_splits((40, 12, 12))),
        make_mmsa_splits(),
    )
    for split in sims_splits.values():
        split["regression_labels"] /= 3
    rual.run(
        "data", "import", write_pickle(tmp_path / "a.pkl", sims_splits), "--name", "zh", "--sims"
    )
    rual.run(
        "data", "import", write_mult_vectors(tmp_path, make_default_clips())[0], "--name", "glove"
    )
    rual.run("data", "import", write_label_table(tmp_path, make_default_clips()), "--name", "words")
    with serve_download(content) as server:
        sources = {
            "RUAL_MOSI_URL": server.url,
            "RUAL_MOSI_SHA256": hashlib.sha256(content).hexdigest(),
            "RUAL_MOSEI_URL": server.url.replace("file", "gone"),
        }
        options = "--profile", "quick", "--seeds", 1, "--no-ablations", "--out", tmp_path
        stderr = rual.run("reproduce", *options, *rual.small, **sources)[1]
    assert f"Fetching mosi from {server.url}" in stderr and "show mosei as absent" in stderr
    assert {run.data.tags["data"] for run in rual.runs()} == {"mosi", "zh", "glove", "words"}
    assert float(read_table_rows(tmp_path, "table2-on-zh")[0]["Acc3"]) >= 0
