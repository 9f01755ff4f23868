import base64
import csv
import shutil
from pathlib import Path

import pytest
import requests
from builders import write_mvsa
from commands import BIN
from servers import find_free_port, is_listening, run_server

INJECTION_TEXT = "=1+1 <script>alert(1)</script>"


def approximate_row(row):
    return {
        key: pytest.approx(value) if isinstance(value, float) else value
        for key, value in row.items()
    }


@pytest.fixture(scope="module")
def trained_run(rual):
    directory, splits = write_mvsa(rual.cwd, pairs=60)
    rual.run("data", "import", directory, "--splits", splits, "--name", "pairs")
    lines = (
        f"id,text,image\n{INJECTION_TEXT},good <b>,MVSA_Single/data/3.jpg\nb,the film was bad,\n"
    )
    (rual.cwd / "new.csv").write_text(lines)
    options = "--data", "pairs", "--model", "rual-plus", "--profile", "quick"
    return rual.json("train", *options, *rual.small)


@pytest.fixture(scope="module")
def predictions(trained_run, rual):
    return rual.json(
        "predict", trained_run["run_id"], "new.csv", "--explain", "--out", "answers.csv"
    )


def test_run_logs_uncertainty_metrics(trained_run, rual):
    assert trained_run["metrics"]["uncertainty/constant/aurc"] == pytest.approx(
        1 - trained_run["metrics"]["test/acc"]
    )
    assert {"uncertainty/u/aurc", "calibration/model/coverage"} < trained_run["metrics"].keys()
    curve = rual.mlflow.get_metric_history(trained_run["run_id"], "risk_vs_coverage/u")
    assert sorted(point.step for point in curve) == list(range(10, 101, 10))


def test_predict_returns_class_set_and_reliabilities(predictions):
    first_row, second_row = predictions["rows"]
    assert first_row["prediction"] in first_row["set"] and 0 < first_row["reliability_image"] <= 1
    assert (second_row["absent"], second_row["reliability_image"]) == (["image"], 0)


def test_predict_prints_untruncated_columns(predictions, trained_run, rual):
    stdout = rual.run("predict", trained_run["run_id"], "--text", "the film was bad")[0]
    row = predictions["rows"][1]
    assert stdout.split()[:5] == ["id", "prediction", "set", "uncertainty", "reliability"]
    assert row["prediction"] in stdout and f"text {row['reliability_text']:.2f}" in stdout


def test_user_text_is_escaped_in_html_and_csv(predictions, rual):
    page = Path(predictions["explanation"]).read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert page.count("data:image/jpeg") == 1 and page.count('class="words"') == 2
    with (rual.cwd / "answers.csv").open(encoding="utf-8-sig") as file:
        assert [row["id"] for row in csv.DictReader(file)] == [f"'{INJECTION_TEXT}", "b"]


def test_export_and_mlflow_server_match_run_predictions(predictions, trained_run, rual):
    rual.run("export", trained_run["run_id"], "exported")
    shutil.rmtree(rual.home / "cache")
    image_path = rual.cwd / "MVSA_Single/data/3.jpg"
    (exported_row,) = rual.json("predict", "exported", "--text", "good <b>", "--image", image_path)[
        "rows"
    ]
    assert exported_row | {"id": INJECTION_TEXT} == approximate_row(predictions["rows"][0])
    port = find_free_port()
    command = BIN / "mlflow", "models", "serve", "-m", "exported", "--env-manager", "local"
    options = {"cwd": rual.cwd, "env": rual.environment | {"MLFLOW_DISABLE_TELEMETRY": "true"}}
    with run_server(
        [*command, "-p", port], lambda: is_listening(port), rual.cwd / "log", **options
    ):
        image = base64.b64encode(image_path.read_bytes()).decode()
        records = [
            {"id": INJECTION_TEXT, "text": "good <b>", "image": image},
            {"id": "b", "text": "the film was bad"},
        ]
        valid_response, invalid_response = (
            requests.post(f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": batch})
            for batch in (records, [{"image": str(image_path)}])
        )
    assert valid_response.json()["predictions"] == [
        approximate_row(row) for row in predictions["rows"]
    ]
    assert invalid_response.status_code == 400  # the server does not read local file paths
    assert "bytes in base64" in (rual.cwd / "log").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "run"], "Give either a FILE"),
        (["predict", "run", "new.csv", "--out", "new.csv"], "would overwrite"),
        (["predict", "run", "new.csv", "--coverage", 90], "between 0 and 1"),
        (["predict", "run", "new.csv"], "neither a run's id nor a directory"),
        (["export", "run", "."], "new or empty directory"),
    ],
)
def test_invalid_arguments_are_reported(arguments, message, trained_run, rual):
    assert message in rual.run(*arguments, status=2)[1]


@pytest.mark.cluster
def test_predict_retrains_missing_weights(predictions, trained_run, rual):
    for directory in rual.home / "runs", rual.home / "cache":
        shutil.rmtree(directory, ignore_errors=True)
    assert rual.json("predict", trained_run["run_id"], "new.csv")["rows"] == predictions["rows"]
