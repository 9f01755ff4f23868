import json

import pytest
from clips import encode_clip
from typer.testing import CliRunner

from rual_core.data.importers import dataset_from_arrays
from rual_core.errors import UserError
from rual_core.evaluation.score import score_file
from rual_platform.cli.data import app
from rual_platform.prediction.output import SUFFIXES, write_predictions
from rual_platform.runs.request import Request, Resources

pytestmark = pytest.mark.usefixtures("empty_home")


def test_list_reports_corrupt_dataset_and_shows_others(empty_home):
    dataset_from_arrays("intact", ["a"] * 20, [0, 1] * 10)
    (empty_home / "data/damaged.arrow").write_bytes(b"truncated")
    result = CliRunner().invoke(app, ["list", "--json"])
    assert [entry["name"] for entry in json.loads(result.stdout)] == ["demo", "intact"]
    assert "Not listed" in result.stderr and "damaged.arrow" in result.stderr


def test_import_builds_modality_from_columns_and_lists_unused(tmp_path):
    rows = "".join(f"text {index},{index % 2},1,2,x\n" for index in range(20))
    (path := tmp_path / "a.csv").write_text(f"text,label,pitch,energy,remark\n{rows}")
    options = ["--name", "a", "--features", "audio=columns:pitch,energy"]
    output = CliRunner().invoke(app, ["import", str(path), *options]).stdout
    assert all(part in output for part in ("audio (2)", "unused columns", "remark"))


@pytest.mark.parametrize(
    ("text", "encoder"),
    [("很好看", "chinese"), ("очень хорошо", "multilingual-cased"), ("very good", "uncased")],
)
def test_default_encoder_matches_writing_system(text, encoder):
    manifest = dataset_from_arrays("texts", [text] * 20, [0, 1] * 10).manifest
    config = Request("paper", {}, Resources()).make_config(manifest)
    assert config.text.encoder.endswith(f"bert-base-{encoder}")


def test_import_reports_clips_and_skipped_rows(tmp_path):
    for index in range(5):
        (tmp_path / f"c{index}.mp4").write_bytes(encode_clip(frequency=100 * index or None))
    (path := tmp_path / "a.csv").write_text(
        "".join(f"c{index},{index % 2}\n" for index in range(6))
    )
    command = ["import", str(path), "--name", "a", "--media", str(tmp_path), "--skip-invalid"]
    result = CliRunner().invoke(
        app, [*command, "--no-header", "--column", "id=1", "--column", "label=2"]
    )
    assert all(part in result.stdout for part in ("audio, vision", "seconds", "same clip"))
    assert "no clip named c5" in result.stderr
    summary = json.loads(CliRunner().invoke(app, ["show", "a", "--json"]).stdout)
    assert summary["empty"] == {"audio": 1, "vision": 0} and not summary["has_text"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("labels", "columns", "expected"),
    [
        (["-1", "1"], {"prediction": "1", "p_-1": 0.25, "p_1": 0.75, "set": []}, {"acc": 0.5}),
        ([-1.0, 2.0], {"prediction": 0.5, "low": -1, "high": 2}, {"acc2_non0": 0.5, "mae": 1.5}),
    ],
)
def test_prediction_output_is_scored_without_unlabeled_rows(
    suffix, labels, columns, expected, tmp_path
):
    rows = [
        {"id": str(index), "label": label, **columns, "uncertainty": None, "absent": []}
        for index, label in enumerate([None, *labels])
    ]
    write_predictions(rows, path := tmp_path / f"a{suffix}")
    metrics = score_file(path, "prediction", "label")
    assert metrics.items() >= (expected | {"skipped_unlabeled_rows": 1}).items()
    write_predictions(rows[:1], path)
    with pytest.raises(UserError, match="'label' is empty in every row"):
        score_file(path, "prediction", "label")
