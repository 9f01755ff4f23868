import json
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import layouts
import numpy as np
import pytest
from builders import (
    CPU,
    make_small_samples,
    store_dataset,
    store_demo_for_model,
    write_mvsa,
    write_pickle,
)
from safetensors.torch import load_file

from rual_core.data.importers import import_dataset, read_unlabeled_samples
from rual_core.data.inputs import Inputs
from rual_core.errors import UserError
from rual_core.evaluation.predictions import predict
from rual_core.prediction import Predictor
from rual_core.prediction.bundle import export
from rual_core.registry import BUILTIN_MODELS
from rual_core.training.loop import fit


def train_and_export(dataset, config, directory):
    inputs = Inputs(dataset, config, CPU)
    model = fit(inputs)[0]
    export(model, inputs, directory)
    return Predictor(directory, CPU), predict(model, inputs, "test").to_table().to_pydict()


def get_test_rows(samples):
    return [
        {"id": sample.id, "text": sample.text, **sample.features}
        for sample in samples
        if sample.split == "test"
    ]


def get_column(results, key):
    return [result[key] for result in results]


@pytest.fixture(scope="module")
def demo(small_config, tmp_path_factory):
    samples, directory = make_small_samples((320, 160, 320)), tmp_path_factory.mktemp("export")
    config = small_config({"model.name": "rual-plus", "train.epochs": 6, "train.lr": 3e-3})
    return (
        train_and_export(store_dataset("to-export", samples), config, directory)[0],
        samples,
        directory,
    )


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_export_matches_trained_model(name, small_config, tmp_path):
    profile = "paper" if name in ("mag-bert", "self-mm", "rual") else "quick"
    config = small_config({"model.name": name, "train.epochs": 1}, profile)
    predictor, expected = train_and_export(
        store_demo_for_model(name, (33, 10, 12)), config, tmp_path
    )
    rows = get_test_rows(make_small_samples())
    results, key = predictor.predict(rows), "p_good" if "p_good" in expected else "prediction"
    assert get_column(results, key) == pytest.approx(np.clip(expected[key], -3, 3), abs=1e-4)
    assert get_column(results, "id") == expected["id"]
    (audio_only,) = predictor.predict([{"audio": rows[0]["audio"]}])
    assert audio_only["absent"] == ["text", "vision"] and np.isfinite(audio_only[key])
    assert not {"labels", "history"} & load_file(tmp_path / "model.safetensors").keys()


@pytest.mark.parametrize("write_layout", layouts.WRITERS)
def test_layouts_are_read_without_labels_or_splits(write_layout, tmp_path):
    clips = layouts.make_default_clips()
    for clip in clips:
        clip.label = np.nan
    path, options = write_layout(tmp_path, clips)
    if "labels" in options or "features" in options:
        unlabeled_rows = [
            {key: clip.row[key] for key in ("video_id", "clip_id", "text")} for clip in clips
        ]
        layouts.write_csv(tmp_path / "label.csv", unlabeled_rows)
    with read_unlabeled_samples(path, ["text", "audio", "vision"], **options) as samples:
        vision_features = [sample.features["vision"] for sample in samples]
    assert sorted(features.sum() for features in vision_features) == pytest.approx(
        sorted(clip.vision.sum() for clip in clips)
    )


def test_single_split_is_read_without_labels_or_vision(tmp_path):
    split = pickle.loads(
        layouts.write_mmsa(tmp_path, layouts.make_default_clips())[0].read_bytes()
    )["test"]
    del split["regression_labels"], split["vision"]
    with read_unlabeled_samples(write_pickle(tmp_path / "new.pkl", split), ["text"]) as samples:
        assert [list(sample.features) for sample in samples] == [["audio"]] * 4


def test_image_and_case_preprocessing_match_training(small_config, tmp_path):
    directory, splits = write_mvsa(tmp_path)
    for file in directory.glob("data/*.txt"):
        file.write_text(file.read_text("gb18030").upper(), "gb18030")
    dataset = import_dataset(directory, "pairs", splits, replace=True)
    predictor, expected = train_and_export(dataset, small_config(), tmp_path / "export")
    (directory / "labelResultAll.txt").unlink()
    results = {result["id"]: result for result in predictor.predict_file(directory)}
    actual = [results[name]["p_neutral"] for name in expected["id"]]
    assert len(results) == 30 and actual == pytest.approx(expected["p_neutral"], abs=1e-4)
    (tmp_path / "new.csv").write_text("Photo;Tweet\nMVSA_Single/data/1.jpg;\n;good\n")
    assert get_column(predictor.predict_file(tmp_path / "new.csv"), "absent") == [
        ["text"],
        ["image"],
    ]
    (directory / "data/1.jpg").unlink()
    assert get_column(predictor.predict_file(directory)[:2], "absent") == [["image"], []]


def test_word_vector_model_exports_without_encoder(small_config, tmp_path):
    path, _ = layouts.write_mult_vectors(tmp_path, layouts.make_default_clips())
    dataset = import_dataset(path, "vectors", replace=True)
    predictor, expected = train_and_export(dataset, small_config(), tmp_path / "export")
    actual = get_column(predictor.predict_file(path)[-4:], "prediction")
    assert actual == pytest.approx(expected["prediction"], abs=1e-4)


@pytest.mark.parametrize("absent_modalities", [(), ("text",), ("audio", "vision")])
def test_intervals_keep_coverage_with_absent_modalities(absent_modalities, demo):
    predictor, samples, _ = demo
    rows = [
        {key: row[key] for key in row if key not in absent_modalities}
        for row in get_test_rows(samples)
    ]
    results, labels = (
        predictor.predict(rows, 0.8),
        [sample.label for sample in samples if sample.split == "test"],
    )
    is_covered = [
        result["low"] <= label <= result["high"]
        for result, label in zip(results, labels, strict=True)
    ]
    assert np.mean(is_covered) == pytest.approx(0.8, abs=0.09)
    assert all(results[0][f"reliability_{name}"] == 0 for name in absent_modalities)


def test_prediction_is_independent_of_batch(demo):
    predictor, samples, _ = demo
    rows = get_test_rows(samples)[:40]
    for index, row in enumerate(rows):
        row.pop(("audio", "text", "nothing")[index % 3], None)
    unbatched = [predictor.predict([row])[0] for row in rows]
    for key in "prediction", "high":
        assert get_column(predictor.predict(rows), key) == pytest.approx(
            get_column(unbatched, key), abs=1e-4
        )


def test_attention_sums_to_one_per_modality(demo):
    predictor, samples, _ = demo
    attention = predictor.attention(replace(samples[0], text="the film was good"))
    assert attention["text"][1] == ["[CLS]", "the", "film", "was", "good", "[SEP]"]
    assert [len(weights) for weights, _ in attention.values()] == [
        6,
        *map(len, samples[0].features.values()),
    ]
    assert [weights.sum() for weights, _ in attention.values()] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"audio": np.ones((3, 5))},
            r"row 0: cannot read the audio: it has shape \(3, 5\).* \(steps, 12\)",
        ),
        ({"audio": np.ones((2, 3, 12))}, "has shape"),
        ({"audio": [[1], [1, 2]]}, "not a list of equally wide vectors"),
        ({"text": " "}, "has none of the model's modalities"),
        ({"text": 3}, "must be a string"),
        ({"audo": [1]}, "Did you mean 'audio'"),
    ],
)
def test_invalid_row_error_names_cause(row, message, demo):
    with pytest.raises(UserError, match=message):
        demo[0].predict([row])


def test_moved_export_loads_without_home_hub_ray_or_mlflow(demo, tmp_path):
    moved = shutil.copytree(demo[2], tmp_path / "moved")
    description = json.loads((moved / "rual.json").read_text())
    description["config"]["text"]["encoder"] = "no/such-model"
    (moved / "rual.json").write_text(json.dumps(description))
    program = (
        "import sys; from rual_core.prediction import Predictor;"
        "print(Predictor('moved').predict([{'text': 'good'}])[0]['prediction']);"
        "assert not {'ray', 'mlflow'} & set(sys.modules)"
    )
    environment = {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "PYTHONPATH": ":".join(sys.path)}
    stdout = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)
    expected = demo[0].predict([{"text": "good"}])[0]["prediction"]
    assert float(stdout) == pytest.approx(expected, abs=1e-4)
    assert not (tmp_path / ".rual").exists()


def test_documentation_example_runs(demo, tmp_path, monkeypatch, capsys):
    (tmp_path / "my-model").symlink_to(demo[2])
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[3] / "docs/prediction.md").read_text()
    exec(re.search("```python\n(.+?)```", page, re.DOTALL)[1], {})
    assert "reliability_text" in capsys.readouterr().out


def test_damaged_or_newer_export_is_rejected(demo, tmp_path):
    copy = shutil.copytree(demo[2], tmp_path / "copy")
    (copy / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="not a complete export"):
        Predictor(copy)
    (copy / "rual.json").write_text('{"format": 3}')
    with pytest.raises(UserError, match="Upgrade RUAL"):
        Predictor(copy)
