import json
import os
import pickle
from collections import Counter

import numpy as np
import pytest
from builders import encode_image, make_mmsa_splits, write_mvsa, write_pickle
from PIL import Image

from rual_core.data.images import decode_image
from rual_core.data.importers import import_dataset, mmsa
from rual_core.data.importers.safe_pickle import load_pickle
from rual_core.errors import UserError
from rual_core.hashing import compute_sha256

pytestmark = pytest.mark.usefixtures("empty_home")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_aligned_pickle_is_trimmed_by_mask_and_keeps_zero_rows(protocol, tmp_path):
    splits = make_mmsa_splits()
    splits["train"]["audio"][0, 1, :2] = -np.inf, 1e300
    dataset = import_dataset(write_pickle(tmp_path / "a.pkl", splits, protocol), "a")
    assert dataset.manifest.splits == {"train": 6, "valid": 3, "test": 4}
    assert dataset.manifest.widths == {"audio": 5, "vision": 3}
    assert dataset.manifest.replaced == {"audio": 2, "vision": 0}
    assert dataset.table["group"][0].as_py() == "-trainVideo"
    test = splits["test"]
    for index, row in enumerate(dataset.get_rows("test")):
        length = int(test["text_bert"][index, 1].sum())
        np.testing.assert_allclose(
            dataset.features("vision")[row], test["vision"][index, :length], 1e-6
        )
        assert dataset.labels[row] == test["regression_labels"][index]


def test_unaligned_pickle_is_trimmed_by_lengths(tmp_path):
    splits = make_mmsa_splits((3, 3, 3))
    for split in splits.values():
        split |= {
            "audio": np.ones((3, 40, 5)),
            "audio_lengths": [40, 0, 17],
            "vision_lengths": [1, 2, 3],
        }
    dataset = import_dataset(write_pickle(tmp_path / "u.pkl", splits), "u")
    assert dataset.features("audio").lengths.tolist() == [40, 0, 17] * 3


def test_benchmark_provenance_requires_published_checksum(tmp_path, monkeypatch):
    path = write_pickle(tmp_path / "a.pkl", make_mmsa_splits((1284, 229, 686)))
    manifest = import_dataset(path, "mosi").manifest
    assert manifest.source.benchmark == "mosi"
    assert manifest.provenance.startswith("Not the benchmark")
    monkeypatch.setitem(mmsa.PUBLISHED_SHA256, "mosi", compute_sha256(path))
    assert not import_dataset(path, "mosi", replace=True).manifest.is_stand_in


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("audio", None, "valid lacks the key 'audio'"),
        ("raw_text", ["one"], "raw_text has 1 rows, but id has 3"),
        ("regression_labels", [0, 7, 0], "valid row 1: label 7"),
        ("regression_labels", [0, 0, None], "valid row 2: nan is no label"),
        ("id", ["a", "a", "b"], "valid row 1 .* used before"),
        ("audio", np.ones((3, 40, 5)), "should be aligned"),
        ("audio_lengths", [1, 99, 1], "valid row 1: audio length 99"),
        ("vision", [[[1]], [[1], [2]], [[1]]], "not a regular array"),
    ],
)
def test_invalid_pickle_error_names_file_and_cause(key, value, message, tmp_path):
    splits = make_mmsa_splits()
    splits["valid"] = {k: v for k, v in (splits["valid"] | {key: value}).items() if v is not None}
    with pytest.raises(UserError, match=f"(?s)bad.pkl: .*{message}"):
        import_dataset(write_pickle(tmp_path / "bad.pkl", splits), "bad")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"version https://git-lfs", "Git LFS pointer"),
        (pickle.dumps(make_mmsa_splits())[:999], "not a complete pickle"),
        (pickle.dumps({"train": make_mmsa_splits()["train"]}), "lacks the key 'valid'"),
        (pickle.dumps({"x": 1}), "no known layout"),
        (b"cos\nsystem\n(S'true'\ntR.", "refused: the pickle names os.system"),
    ],
)
def test_corrupt_download_error_names_file_and_cause(content, cause, tmp_path):
    (tmp_path / "a.pkl").write_bytes(content)
    with pytest.raises(UserError, match=f"a.pkl: .*{cause}"):
        import_dataset(tmp_path / "a.pkl", "a")


class PickledCall:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_unpickler_rejects_disallowed_globals_without_calling_them(tmp_path):
    marker = tmp_path / "ran"
    for call in (
        PickledCall(os.mkdir, str(marker)),
        PickledCall(np.savetxt, str(marker), [1]),
        PickledCall(np.ndarray, (1,), "O"),
    ):
        with pytest.raises(UserError):
            load_pickle(write_pickle(tmp_path / "a.pkl", {"train": call}))
    assert not marker.exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_unpickler_round_trips_common_numpy_dtypes(protocol, tmp_path):
    values = [
        np.float32(1.5),
        np.str_("é"),
        np.str_(""),
        np.array(["a", "bcd"]),
        np.array(["a", None], object),
        np.arange(6, dtype=">i4").reshape(2, 3).T,
        np.empty((0, 2)),
    ]
    loaded = load_pickle(write_pickle(tmp_path / "a.pkl", values, protocol))
    assert [value.tolist() for value in loaded] == [value.tolist() for value in values]


def test_mvsa_labels_merge_and_texts_decode(tmp_path):
    directory, splits = write_mvsa(tmp_path)
    dataset = import_dataset(directory, "pairs", splits)
    first_row = dataset.table.slice(dataset.get_rows("test")[0], 1).to_pylist()[0]
    assert (first_row["id"], first_row["text"]) == ("1", "the film was average…")
    assert [dataset.manifest.classes[int(label)] for label in dataset.labels[:2]] == [
        "negative",
        "positive",
    ]


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: "\ufeff" + text,
        lambda text: "MVSA labels\n\n" + text.upper().replace("\n", "\n\n"),
        lambda text: text.replace("\t", ";"),
        lambda text: "\n".join("\t".join(row.split()[::-1]) + "\tok" for row in text.splitlines()),
    ],
)
def test_reformatted_mvsa_label_file_keeps_fingerprint(reformat, tmp_path):
    directory, splits = write_mvsa(tmp_path)
    expected = import_dataset(directory, "clean", splits).manifest.fingerprint
    labels = directory / "labelResultAll.txt"
    labels.write_text(reformat(labels.read_text()), "utf-8")
    assert import_dataset(directory, "resaved", splits).manifest.fingerprint == expected


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("MVSA_Single/data/7.jpg", "not a picture", "cannot read data/7.jpg"),
        ("MVSA_Single/data/7.txt", None, "cannot read data/7.txt"),
        ("MVSA_Single/labelResultAll.txt", "1\tpositive,happy", "line 1: expected"),
        ("MVSA_Single/labelResultAll.txt", "2\tpositive,negative", "id 2 has no usable label"),
        (
            "splits/test.jsonl",
            json.dumps({"id": 1, "label": "negative"}),
            "'negative' here but neutral",
        ),
        ("splits/test.jsonl", json.dumps({"id": 2}), "used before"),
        ("splits/test.jsonl", "{", "test.jsonl is not a list"),
        ("splits/dev.jsonl", None, "exactly one of valid.json, .*dev.json"),
    ],
)
def test_invalid_mvsa_file_error_names_cause(file, content, message, tmp_path):
    directory, splits = write_mvsa(tmp_path)
    (tmp_path / file).unlink()
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(UserError, match=message):
        import_dataset(directory, "bad", splits)


def test_decode_image_converts_to_rgb_and_applies_exif_rotation():
    assert decode_image(encode_image(Image.new("RGBA", (2, 2)))).getpixel((0, 0)) == (255, 255, 255)
    assert decode_image(encode_image(Image.new("L", (2, 2), 9))).getpixel((0, 0)) == (9, 9, 9)
    assert decode_image(encode_image(Image.new("I;16", (2, 2), 9 << 8))).getpixel((0, 0)) == (
        9,
        9,
        9,
    )
    exif, image = Image.Exif(), Image.new("CMYK", (32, 16), (0, 255, 255, 0))
    exif[0x0112] = 6
    image.paste((255, 255, 0, 0), (16, 0, 32, 16))
    upright = np.asarray(decode_image(encode_image(image, "JPEG", exif=exif)))
    assert upright.shape == (32, 16, 3)
    np.testing.assert_allclose(upright[[2, -2], 8], [[255, 0, 0], [0, 0, 255]], atol=5)


@pytest.mark.parametrize(
    ("split", "sizes"), [("qmf", [1555, 518, 519]), ("clmlf", [3611, 450, 450])]
)
def test_real_mvsa_imports_with_either_public_split(split, sizes, real_data):
    dataset = import_dataset(
        real_data / "mvsa/MVSA_Single", "mvsa", real_data / "mvsa/splits" / split
    )
    assert list(dataset.manifest.splits.values()) == sizes
    assert dataset.manifest.source.benchmark == f"mvsa-{split}"
    if split == "clmlf":
        assert Counter(dataset.labels) == {0: 2683, 1: 470, 2: 1358}
        assert (
            dataset.table["text"][dataset.table["id"].to_pylist().index("2")].as_py().endswith("…")
        )
