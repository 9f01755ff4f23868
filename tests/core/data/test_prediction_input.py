"""Samples for prediction: clips, images, and the labels that they keep."""

import pickle

import layouts
import numpy as np
import pytest
from builders import encode_image, write_mvsa, write_pickle
from clips import encode_clip
from layouts import write_csv
from PIL import Image

from rual_core.data.importers import dataset_from_arrays, import_dataset, read_unlabeled_samples
from rual_core.data.importers.arrays import make_unlabeled_sample
from rual_core.errors import UserError

MODALITIES = ["text", "audio", "vision"]


def read_samples(path, manifest=None, **options):
    with read_unlabeled_samples(path, MODALITIES, manifest, **options) as samples:
        return list(samples)


def read_given_labels(directory, cells, training_labels, **options):
    labels = training_labels * 10
    dataset = dataset_from_arrays("model", ["a"] * len(labels), labels, replace=True, **options)
    path = write_csv(directory / "a.csv", [{"text": "a", "label": cell} for cell in cells])
    return [sample.given_label for sample in read_samples(path, dataset.manifest)]


@pytest.fixture(scope="module")
def clip():
    pytest.importorskip("av")
    return encode_clip()


def test_clip_or_directory_of_clips_needs_no_table(clip, tmp_path):
    for name in "b.MP4", "a.mp4":
        (tmp_path / name).write_bytes(clip)
    (sample,) = read_samples(tmp_path / "b.MP4")
    assert (sample.id, sample.media, sample.text) == ("b", clip, "")
    (tmp_path / "c.mp4").write_bytes(b"")
    for path in tmp_path, tmp_path / "c.mp4":
        with pytest.raises(UserError, match=r"c\.mp4: it is empty"):
            read_samples(path)
    warnings = []
    samples = read_samples(tmp_path, skip_invalid=True, on_warning=warnings.append)
    assert [(sample.id, sample.media) for sample in samples] == [("a", clip), ("b", clip)]
    assert "c.mp4" in warnings[0]
    with pytest.raises(UserError, match=r"Import a table of labels.*--media"):
        import_dataset(tmp_path, "unlabeled")


def test_image_file_is_one_sample(tmp_path):
    (tmp_path / "a.png").write_bytes(image := encode_image(Image.new("L", (2, 2))))
    assert [(sample.id, sample.image) for sample in read_samples(tmp_path / "a.png")] == [
        ("a", image)
    ]


@pytest.mark.parametrize(
    ("row", "has_directory"),
    [
        ({"video_id": "v", "clip_id": 1}, True),
        ({"file": "v_1.mp4"}, False),
        ({"audio": "v_1.mp4"}, False),
    ],
)
def test_table_supplies_clips_as_on_import(row, has_directory, clip, tmp_path):
    (tmp_path / "v_1.mp4").write_bytes(clip)
    path = write_csv(tmp_path / "a.csv", [row])
    (sample,) = read_samples(path, media=tmp_path if has_directory else None)
    assert (sample.media, sample.features) == (clip, {})


def test_row_takes_clip_as_path_or_bytes(clip, tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(clip)
    for value in clip, path, str(path):
        sample = make_unlabeled_sample({"media": value}, 0, [])
        assert sample.media == clip and all(sample.media_info)
    with pytest.raises(UserError, match="row 3: cannot read the clip"):
        make_unlabeled_sample({"media": b"no clip"}, 3, [])


def test_given_class_has_model_spelling(tmp_path):
    cells = ["GOOD ", "bad", "", "other", "-1"]
    assert read_given_labels(tmp_path, cells, ["good", "bad"]) == ["good", "bad", None, None, None]
    assert read_given_labels(tmp_path, ["1.0", "-1"], [0, 1]) == ["1", None]
    assert read_given_labels(tmp_path, ["[0, 1]", "[1, 1]", ""], [0, 1]) == ["1", None, None]
    assert read_given_labels(tmp_path, ["[0, 1]", "[0, oops]"], [0, 1]) == [None, None]


def test_given_score_is_on_model_scale(tmp_path):
    labels = read_given_labels(tmp_path, [1, "4,0", 6, "high", ""], [1, 5], label_range=(1, 5))
    assert labels == [-3, 1.5, None, None, None]


def test_constant_placeholder_is_no_label(tmp_path):
    assert read_given_labels(tmp_path, [-1] * 8, [-1.5, 2]) == [None] * 8
    assert read_given_labels(tmp_path, ["good"] * 8, ["good", "bad"]) == ["good"] * 8


def test_label_column_of_training_table_is_preferred(tmp_path):
    rows = [{"text": "a", "score": 2, "y": index % 2 - 0.5} for index in range(20)]
    path = write_csv(tmp_path / "a.csv", rows)
    manifest = import_dataset(path, "model", replace=True, column={"label": "y"}).manifest
    assert read_samples(path, manifest)[0].given_label == -0.5


@pytest.mark.parametrize("write", layouts.WRITERS)
def test_every_layout_keeps_labels(write, tmp_path):
    path, options = write(tmp_path, layouts.make_default_clips())
    dataset = import_dataset(path, "model", replace=True, **options)
    samples = read_samples(path, dataset.manifest, **options)
    expected = dict(zip(dataset.table["id"].to_pylist(), dataset.labels, strict=True))
    assert {sample.id: sample.given_label for sample in samples} == expected


def test_mvsa_keeps_labels(tmp_path):
    directory, splits = write_mvsa(tmp_path)
    manifest = import_dataset(directory, "model", splits, replace=True).manifest
    assert read_samples(directory, manifest)[0].given_label == "neutral"


def test_single_clip_pickle_needs_no_batch_axis(tmp_path):
    arrays = {"text": np.ones((4, 8)), "text_bert": np.ones((3, 4)), "audio": np.eye(6)[:, :3]}
    manifest = dataset_from_arrays("model", ["a"] * 20, [0, 1] * 10, replace=True).manifest
    (sample,) = read_samples(write_pickle(tmp_path / "clip.pkl", arrays), manifest)
    assert (sample.id, list(sample.features)) == ("clip", ["audio"])
    np.testing.assert_array_equal(sample.features["audio"], arrays["audio"])


@pytest.mark.parametrize("removed_keys", [["raw_text"], ["raw_text", "regression_labels", "id"]])
def test_lengths_apply_without_raw_text(removed_keys, tmp_path):
    path, _ = layouts.write_mmsa(tmp_path, layouts.make_default_clips())
    split = pickle.loads(path.read_bytes())["test"]
    split["audio"] += 1  # standardized padding is not zero
    write_pickle(path, {key: split[key] for key in split if key not in removed_keys})
    assert [len(sample.features["audio"]) for sample in read_samples(path)] == [3] * 4
