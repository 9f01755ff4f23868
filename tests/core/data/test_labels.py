"""The same label rules and options in every layout."""

import pickle
import unicodedata

import layouts
import numpy as np
import pytest
from builders import write_pickle
from hypothesis import given
from hypothesis import strategies as st

from rual_core.data.importers import dataset_from_arrays, import_dataset
from rual_core.data.labels import LabelOptions, normalize_class, read_labels
from rual_core.data.scripts import detect_script
from rual_core.errors import UserError

WRITERS = [
    layouts.write_mmsa,
    layouts.write_mult,
    layouts.write_mult_vectors,
    layouts.write_mag_bert,
    layouts.write_misa,
    layouts.write_sdk,
    layouts.write_json_lines,
]
SCALAR_WRITERS = [
    layouts.write_mmsa,
    layouts.write_mag_bert,
    layouts.write_misa,
    layouts.write_json_lines,
]


def make_labeled_clips(labels, word="film"):
    """Return clips in which every split has every label."""
    return layouts.make_clips([([word], labels[index // 6]) for index in range(6 * len(labels))])


def import_clips(write_layout, directory, clips, **options):
    path, layout_options = write_layout(directory, clips)
    return import_dataset(path, "labels", replace=True, **layout_options | options)


def import_mult_labels(directory, labels, **options):
    split = {name: np.ones((len(labels), 2, 3)) for name in ("text", "audio", "vision")}
    splits = dict.fromkeys(layouts.SPLITS, split | {"labels": labels})
    path = write_pickle(directory / "labels.pkl", splits)
    return import_dataset(path, "labels", replace=True, **options)


def parse_labels(cells, splits=None, **options):
    locations = [f"row {index}" for index in range(len(cells))]
    return read_labels(cells, locations, splits or ["train"] * len(cells), LabelOptions(**options))


@pytest.mark.parametrize("write_layout", WRITERS)
def test_label_options_apply_to_every_layout(write_layout, tmp_path):
    def import_labels(labels, word="film", **options):
        return import_clips(write_layout, tmp_path, make_labeled_clips(labels, word), **options)

    assert set(import_labels([1, 3, 4], label_range=(1, 5)).labels) == {-3, 0, 1.5}
    assert import_labels([-2, 2], classes=True).manifest.classes == ["-2", "2"]
    assert import_labels([-1, 0, 1]).manifest.classes == ["-1", "0", "1"]
    assert import_labels([-0.4, 1], sims=True).manifest.is_sims
    assert not import_labels([-0.4, 1]).manifest.is_sims
    if write_layout is not layouts.write_mult_vectors:
        manifest = import_labels([-0.4, 1], "很好看").manifest
        assert (manifest.is_sims, manifest.text_script) == (True, "chinese")
        assert not import_labels([-0.4, 2], "很好看").manifest.is_sims


@pytest.mark.parametrize("write_layout", SCALAR_WRITERS)
@pytest.mark.parametrize(("labels", "classes"), [([0.0, 1.0], "01"), (["B", "a"], "ab")])
def test_binary_and_string_labels_are_classes(write_layout, labels, classes, tmp_path):
    dataset = import_clips(write_layout, tmp_path, make_labeled_clips(labels))
    assert dataset.manifest.classes == list(classes)


@pytest.mark.parametrize(
    ("labels", "expected", "class_count"),
    [
        (np.resize([0.0, 1.0], (4, 1, 1)), [0, 1, 0, 1], 2),
        (np.eye(7)[::-1, None], [6, 5, 4, 3, 2, 1, 0], 7),
        (np.eye(2)[np.eye(4, dtype=int)], [0, 1, 2, 3], 4),
        (np.array([[[-1.5, 0, 1, 0, 0, 0, 0]], [[2, 1, 0, 0, 0, 0, 0]]]), [-1.5, 2], 0),
    ],
)
def test_label_arrays_reduce_to_one_value(labels, expected, class_count, tmp_path):
    dataset = import_mult_labels(tmp_path, labels)
    assert dataset.labels.tolist() == expected * 3
    assert len(dataset.manifest.classes) == class_count


@pytest.mark.parametrize(
    "labels", [[[1, 1, 0], [0, 0, 1]], [[0.2, 0.8], [0.6, 0.4]], np.ones((2, 4, 2))]
)
def test_multi_hot_and_soft_labels_are_rejected_with_shape(labels, tmp_path):
    with pytest.raises(UserError, match=r"train row 0: the labels have shape \("):
        import_mult_labels(tmp_path, np.array(labels))


def test_one_hot_labels_are_classes_in_arrays_and_tables(tmp_path):
    texts, labels = [f"text {index}" for index in range(30)], np.eye(3)[np.arange(30) % 3]
    rows = [
        {"text": text, "label": label} for text, label in zip(texts, labels.tolist(), strict=True)
    ]
    path = layouts.write_csv(tmp_path / "a.csv", rows)
    for dataset in (
        dataset_from_arrays("labels", texts, labels, replace=True),
        import_dataset(path, "labels", replace=True),
    ):
        assert dataset.labels.tolist() == [0, 1, 2] * 10


def test_pickle_scores_are_stored_exactly(tmp_path):
    path, _ = layouts.write_mmsa(tmp_path, make_labeled_clips([-2 / 3, float(np.float32(0.1))]))
    expected = pickle.loads(path.read_bytes())["train"]["regression_labels"]
    assert import_dataset(path, "labels", replace=True).labels[:4].tolist() == expected


def test_class_spellings_are_merged():
    decomposed = unicodedata.normalize("NFD", "très bon")
    cells = ["Très bon", decomposed, "très\u00a0 bon", "très bon\u200b", "ｂａｄ", "bad"]
    labels = parse_labels(cells)
    assert (labels.classes, labels.values.tolist()) == (["bad", "très bon"], [1, 1, 1, 1, 0, 0])


@given(st.text(), st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]))
def test_class_key_is_independent_of_unicode_form_and_padding(text, form):
    assert normalize_class(f" {unicodedata.normalize(form, text)}\t") == normalize_class(text)


@pytest.mark.parametrize("classes", [["0", "1", "2"], ["0", "1"], ["bad", "good"]])
def test_rare_minus_one_is_rejected_unless_declared(classes):
    cells = ["-1", *classes * 20]
    with pytest.raises(UserError, match=r"row 0: the label '?-1.*--classes"):
        parse_labels(cells)
    assert parse_labels(cells, classes=True).classes == ["-1", *classes]


@pytest.mark.parametrize("train_cells", [["0", "1", "2", "3"], ["-1.5", "0.5", "2", "0"]])
@pytest.mark.parametrize("placeholder", ["-1", "0"])
def test_unlabeled_test_split_is_rejected(train_cells, placeholder):
    with pytest.raises(UserError, match=r"row 20: all 8 rows of the test split .* unlabeled"):
        parse_labels(train_cells * 5 + [placeholder] * 8, ["train"] * 20 + ["test"] * 8)


def test_unseen_class_is_rejected_or_recorded():
    arguments = "labels", list("vwxyz"), ["a", "b", "a", "b", "c"]
    options = {"splits": ["train", "train", "valid", "test", "test"], "replace": True}
    with pytest.raises(UserError, match="row 4: the class 'c' is in the test split but in no"):
        dataset_from_arrays(*arguments, **options)
    manifest = dataset_from_arrays(*arguments, classes=True, **options).manifest
    assert "Classes in no training row: c." in manifest.provenance


@pytest.mark.parametrize(
    ("text", "script"),
    [
        ("très bien 😀 123", "latin"),
        ("", "latin"),
        ("这个 iPhone 很好看", "chinese"),
        ("この映画は最高でした", "other"),
        ("정말 좋아요", "other"),
        ("очень хорошо", "other"),
        ("ดีมาก", "other"),
    ],
)
def test_script_detection(text, script):
    assert detect_script([text]) == script
