from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import make_minimal_samples, make_small_samples, store_dataset
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rual_core.data import store as store_module
from rual_core.data.catalog import get_dataset_path, load_manifest, open_dataset, save_dataset
from rual_core.data.demo import generate_demo
from rual_core.data.manifest import SPLITS, Manifest
from rual_core.data.samples import Sample
from rual_core.data.store import Dataset
from rual_core.errors import UserError

FRAMES = arrays(np.float64, st.tuples(st.integers(1, 5), st.just(2)))


@given(st.lists(st.tuples(st.text(), FRAMES), min_size=3, max_size=9))
def test_round_trip_zeroes_and_counts_non_finite_values(items):
    items = [(f"a{text}", np.r_[frames, np.ones((1, 2))]) for text, frames in items]
    samples = [
        Sample(f"{index:04}", SPLITS[index % 3], text, index, {"audio": frames})
        for index, (text, frames) in enumerate(items)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store_module, "ROWS_PER_BATCH", 2)
        dataset = store_dataset("round-trip", samples)
    with np.errstate(over="ignore"):
        float32_frames = [frames.astype(np.float32) for _, frames in items]
    assert dataset.table["text"].to_pylist() == [text for text, _ in items]
    assert dataset.get_rows("valid").tolist() == list(range(1, len(items), 3))
    assert dataset.manifest.replaced["audio"] == sum(
        (~np.isfinite(frames)).sum() for frames in float32_frames
    )
    for row, frames in enumerate(float32_frames):
        np.testing.assert_array_equal(
            dataset.features("audio")[row], np.where(np.isfinite(frames), frames, 0)
        )


@pytest.mark.parametrize(
    "change",
    [
        {"id": "x"},
        {"text": "x"},
        {"label": 2.0},
        {"image": b"x"},
        {"features": {"audio": np.zeros((2, 2))}},
    ],
)
def test_fingerprint_depends_on_content_not_name(change):
    samples = make_minimal_samples(features={"audio": np.ones((2, 2))}, image=b"a")
    fingerprint = store_dataset("one", samples).manifest.fingerprint
    assert store_dataset("two", samples).manifest.fingerprint == fingerprint
    assert (
        store_dataset("two", [*samples[:2], replace(samples[2], **change)]).manifest.fingerprint
        != fingerprint
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "train"}, "used before"),
        ({"label": np.nan}, "label is nan"),
        ({"split": "valid"}, "test split has no samples"),
        ({"features": {"audio": np.ones((2, 3))}}, "widths"),
        ({"features": {"all": np.ones((2, 3))}}, "lower-case word"),
        ({"features": {"a" * 65: np.ones((2, 3))}}, "up to 64"),
        ({"image": b"x"}, "image is absent"),
    ],
)
def test_invalid_sample_raises_and_preserves_existing_dataset(change, message, empty_home):
    samples = make_minimal_samples()
    before = store_dataset("kept", samples).manifest
    with pytest.raises(UserError, match=message):
        store_dataset("kept", [*samples[:2], replace(samples[2], **change)])
    assert load_manifest("kept") == before
    assert [path.name for path in (empty_home / "data").iterdir()] == ["kept.arrow"]


@pytest.mark.parametrize("name", ["taken", "demo", "../escape", ""])
def test_save_rejects_existing_or_unsafe_name(name):
    store_dataset("taken", make_minimal_samples())
    with pytest.raises(UserError, match="name"):
        save_dataset(name, generate_demo())


def test_open_rejects_newer_format_and_corrupt_file(monkeypatch, empty_home):
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "FORMAT", 3)
        store_dataset("later", make_minimal_samples())
    with pytest.raises(UserError, match="format version 3"):
        open_dataset("later")
    get_dataset_path("later").write_bytes(get_dataset_path("later").read_bytes()[:100])
    with pytest.raises(UserError, match="damaged"):
        open_dataset("later")


@pytest.mark.parametrize("modality", ["text", "audio", "vision"])
def test_demo_modality_has_signal_unless_corrupted(modality):
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import Ridge

    demo = open_dataset("demo")
    if modality == "text":
        features = CountVectorizer().fit_transform(demo.table["text"].to_pylist()).toarray()
    else:
        sequences = demo.features(modality)
        features = np.stack([sequences[row].mean(0) for row in range(len(sequences))])
    train_rows = demo.get_rows("train")
    predictions = Ridge().fit(features[train_rows], demo.labels[train_rows]).predict(features)
    corrupted_mask = np.array(
        [modality in modalities for modalities in demo.table["corrupted"].to_pylist()]
    )
    assert np.corrcoef(predictions[~corrupted_mask], demo.labels[~corrupted_mask])[0, 1] > 0.7
    assert abs(np.corrcoef(predictions[corrupted_mask], demo.labels[corrupted_mask])[0, 1]) < 0.25


def test_format_1_store_opens_with_same_fingerprint():
    released_dataset = Dataset(Path(__file__).parents[2] / "released/store-1.arrow")
    current_dataset = store_dataset("released", make_small_samples((3, 2, 2)))
    added_fields = {"format", "text_script", "max_lengths"}
    assert released_dataset.manifest.model_dump(
        exclude=added_fields
    ) == current_dataset.manifest.model_dump(exclude=added_fields)
    assert released_dataset.table == current_dataset.table.drop_columns("media")


def test_format_1_label_range_is_read_from_note():
    fields = store_dataset("ratings", make_minimal_samples()).manifest.model_dump()
    fields["source"]["made_up"] = "Labels from 1 to 5.5 are mapped to ±3."
    assert Manifest.model_validate(fields | {"format": 1}).label_range == (1, 5.5)
