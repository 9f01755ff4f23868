import pickle
import shutil
import zipfile
from collections import Counter

import h5py
import layouts
import numpy as np
import pytest
from builders import CPU, make_mmsa_splits, write_mvsa, write_pickle
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from layouts import make_clips, make_default_clips

from rual_core.data.catalog import list_imported_datasets
from rual_core.data.importers import dataset_from_arrays, import_dataset
from rual_core.data.importers.alignment import average_frames_by_word
from rual_core.data.inputs import Inputs
from rual_core.data.statistics import compute_statistics
from rual_core.errors import UserError
from rual_core.evaluation.predictions import predict
from rual_core.evaluation.robustness import evaluate_robustness
from rual_core.training.loop import fit

WORD = st.one_of(
    st.sampled_from(["NA", "0001", '"so', "it's", "a,b;c", "好"]), st.text("abé'\",", min_size=1)
)
CLIPS = st.lists(
    st.tuples(st.lists(WORD, min_size=1, max_size=7), st.integers(-12, 12)), min_size=5, max_size=12
)


def import_layout(write, directory, clips=None, **overrides):
    path, options = write(directory, clips or make_default_clips())
    return import_dataset(path, "layout", replace=True, **options | overrides)


def assert_dataset_matches(dataset, clips, has_words=True, margin=0):
    table = dataset.table.select(["split", "group", "label", "text"]).to_pylist()
    row_order = sorted(range(len(table)), key=lambda row: table[row]["group"])
    for row, clip in zip(row_order, clips, strict=True):
        text = clip.text if has_words else ""
        assert list(table[row].values()) == [clip.split, clip.video, clip.label, text]
        for name in "audio", "vision":
            expected = np.pad(getattr(clip, name), [(margin, margin), (0, 0)])
            np.testing.assert_allclose(dataset.features(name)[row], expected, 1e-6)


@pytest.mark.parametrize("write", layouts.WRITERS)
@settings(max_examples=10)
@given(CLIPS)
def test_every_layout_imports_same_samples(write, tmp_path_factory, clip_specs):
    clips = make_clips([(["so"], -1.5), *((words, quarters / 4) for words, quarters in clip_specs)])
    dataset = import_layout(write, tmp_path_factory.mktemp("layout"), clips)
    # Word-vector files have no text, and MMSA's aligned files have a zero row for [CLS] and [SEP].
    assert_dataset_matches(
        dataset,
        clips,
        write is not layouts.write_mult_vectors,
        int(write is layouts.write_mmsa_aligned),
    )


def test_dataset_from_arrays_imports_same_samples():
    clips = make_default_clips()
    texts, labels, splits, groups, audio, vision = (
        [getattr(clip, name) for clip in clips]
        for name in ("text", "label", "split", "video", "audio", "vision")
    )
    features = {"audio": layouts.pad_sequences(audio), "vision": vision}
    assert_dataset_matches(
        dataset_from_arrays(
            "arrays", texts, labels, features=features, splits=splits, groups=groups
        ),
        clips,
    )
    with pytest.raises(UserError, match="labels has 11 rows, but texts has 12"):
        dataset_from_arrays("short", texts, labels[1:])


@pytest.mark.parametrize(
    "write", [layouts.write_misa, layouts.write_sdk, layouts.write_tsv_with_row_files]
)
def test_zipped_layout_imports_same_samples(write, tmp_path):
    (directory := tmp_path / "outer/inner").mkdir(parents=True)
    path, options = write(directory, make_default_clips())
    if path.is_file():
        path.rename(path.with_suffix(".tsv"))
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "outer")
    assert_dataset_matches(
        import_dataset(archive, "zipped", replace=True, **options), make_default_clips()
    )


def test_word_vectors_train_without_text_encoder(tmp_path, small_config):
    dataset = import_layout(layouts.write_mult_vectors, tmp_path)
    inputs = Inputs(dataset, small_config({"text.encoder": "no/such-model"}, "paper"), CPU)
    assert inputs.widths == {"text": 4, "audio": 3, "vision": 2} and not inputs.config.text.finetune
    assert "missing/all/mae" in evaluate_robustness(fit(inputs)[0], inputs)


def test_transcript_join_requires_matching_video_time_and_label(tmp_path):
    clips = make_default_clips()
    for clip in clips:
        clip.label = -1.5
    path, _ = layouts.write_mult_vectors(tmp_path, clips)
    data = pickle.loads(path.read_bytes())
    for split in data.values():  # as in MOSEI's file, where an id names a video and two times
        split["id"] = np.array([[name[:-2], name[-1:] + b"0", b"99"] for name in split["id"][:, 0]])
    write_pickle(path, data)
    with pytest.raises(UserError, match=r"train row 0 .* several rows match .* start column"):
        import_dataset(path, "joined", labels=layouts.write_label_table(tmp_path, clips))
    rows = [clip.row | {"start": 10 * clip.number} for clip in clips]
    assert_dataset_matches(
        import_dataset(path, "joined", labels=layouts.write_csv(tmp_path / "t.csv", rows)), clips
    )
    rows[0]["label"] = 2
    with pytest.raises(UserError, match=r"t\.csv row 2 has a different label"):
        import_dataset(path, "wrong", labels=layouts.write_csv(tmp_path / "t.csv", rows))


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (
            ((["a"], np.ones((2, 2)), np.ones((1, 3))), 1, "v[9]"),
            "1 words, but vision and audio have",
        ),
        (((["a"], np.ones((1, 2)), np.ones((1, 3))), 9, "v[9]"), "label 9 is not between"),
        (((["a"], np.ones((1, 2)), np.ones((1, 3))), None, "v[9]"), "nan is no label"),
        (((["a"], np.ones((1, 2)), np.ones((1, 4))), 1, "v[9]"), "its widths are"),
        ((([1], np.ones((1, 2)), np.ones((1, 3)), ["a"], 5, 1), 1, "v[9]"), "vision length 5"),
        (((["a"], np.ones((1, 2)), np.ones((1, 3))), 1, "-video00000[1]"), "used before"),
        (("a", 1), "is not .inputs, label, id."),
    ],
)
def test_invalid_tuple_error_names_file_and_row(item, message, tmp_path):
    path, _ = layouts.write_mag_bert(tmp_path, make_default_clips())
    data = pickle.loads(path.read_bytes())
    data["dev"][1] = item
    with pytest.raises(UserError, match=f"(?s)data.pkl: .*valid row 1.*{message}"):
        import_dataset(write_pickle(path, data), "faulty")


def test_ch_sims_uses_sims_label_range_and_metrics(tmp_path, small_config):
    splits = make_mmsa_splits((20, 20, 20))
    for split in splits.values():
        split |= {"raw_text": ["很好看"] * 20, "regression_labels": split["regression_labels"] / 3}
    dataset = import_dataset(write_pickle(tmp_path / "a.pkl", splits), "chinese")
    inputs = Inputs(dataset, small_config(), CPU)
    metrics = predict(fit(inputs)[0], inputs, "test").metrics()
    assert set(metrics) == {"acc2", "f1", "acc3", "acc5", "mae", "corr"}
    splits["test"]["regression_labels"][3] = 2
    with pytest.raises(UserError, match=r"test row 3: label 2 is not between -1 and 1"):
        import_dataset(write_pickle(tmp_path / "a.pkl", splits), "outside")


TIMES = arrays(int, st.tuples(st.integers(0, 9), st.just(2)), elements=st.integers(0, 20))


@given(TIMES, st.integers(0, 12), st.integers(1, 3))
def test_word_alignment_averages_overlapping_frames(words, count, length):
    words = np.column_stack([words[:, 0], words.sum(1) + 1]) / 2
    times = (np.arange(count)[:, None] + [0, length])[::-1].astype(float)
    frames = np.random.default_rng(count).normal(size=(count, 2))
    frames[-1:] = 1e30  # an outlier in the earliest frame must not affect later words
    for mean, (start, end) in zip(average_frames_by_word(words, frames, times), words, strict=True):
        overlapping = frames[(times[:, 1] > start) & (times[:, 0] < end)]
        np.testing.assert_allclose(mean, overlapping.mean(0) if len(overlapping) else 0)


def test_sdk_import_counts_absent_modalities_and_non_finite_values(tmp_path):
    layouts.write_sdk(tmp_path, make_default_clips())
    with h5py.File(tmp_path / "1.csd", "a") as file:
        del file["COVAREP/data/-video00000"]
        file["COVAREP/data/-video00001/features"][1, 0] = -np.inf
    dataset = import_dataset(tmp_path, "gaps")
    assert compute_statistics(dataset)["empty"] == {"text": 0, "audio": 2, "vision": 0}
    assert dataset.manifest.replaced == {"audio": 1, "vision": 0}
    assert not any(compute_statistics(dataset)["shared"]["groups"].values())
    shutil.copy(tmp_path / "2.csd", tmp_path / "OpenFace.csd")
    with pytest.raises(UserError, match="both contain vision"):
        import_dataset(tmp_path, "twice")
    import_dataset(tmp_path, "chosen", features=[("vision", tmp_path / "OpenFace.csd")])


@pytest.mark.parametrize(
    ("delay", "cause"), [(0.4, "middle of a word"), (50, "contain no word"), (2, "moved by a word")]
)
def test_sdk_timeline_mismatch_is_rejected(delay, cause, tmp_path):
    layouts.write_sdk(tmp_path, make_clips([(list("abcdefg"), -1.5)] * 120), delay)
    with pytest.raises(UserError, match=f"do not match the timeline .*{cause}.* --intervals"):
        import_dataset(tmp_path, "late")


def test_real_sdk_files_require_matching_intervals(real_data):
    mosi = real_data / "mosi"
    with pytest.raises(UserError, match="14% of their boundaries fall in a pause, but 5"):
        import_dataset(mosi / "sdk", "sdk")
    with pytest.raises(UserError, match=r"only \d of 2199 match their transcript"):
        import_dataset(mosi / "sdk", "sdk", labels=mosi / "label.csv")
    intervals = mosi / "OpinionLevelSentiment.csv"
    assert import_dataset(mosi / "sdk", "sdk-unsplit", intervals=intervals).manifest.source.made_up
    dataset = import_dataset(mosi / "sdk", "sdk", intervals=intervals, labels=mosi / "label.csv")
    assert dataset.manifest.sizes == "1284 / 229 / 686" and dataset.manifest.is_stand_in
    texts = dict(zip(*dataset.table.select(["id", "text"]).to_pydict().values(), strict=True))
    assert len(texts["03bSnISJMiM$_$1"].split()) == 5


def test_real_misa_pickle_imports_and_trains(real_data, small_config):
    dataset = import_dataset(real_data / "mosi/misa/dev.pkl", "misa")
    assert dataset.manifest.widths == {"audio": 74, "vision": 47}
    assert sum(dataset.manifest.splits.values()) == 229
    assert not any(compute_statistics(dataset)["shared"]["groups"].values())
    _, history = fit(Inputs(dataset, small_config({"train.epochs": 8, "train.patience": 8}), CPU))
    assert history.epochs[-1]["loss"] < history.epochs[0]["loss"]


def test_mvsa_without_split_files_gets_seeded_stratified_split(tmp_path):
    directory, _ = write_mvsa(tmp_path, 60)
    archive = shutil.make_archive(tmp_path / "mvsa", "zip", tmp_path, directory.name)
    dataset, zipped, reseeded = (
        import_dataset(path, "pairs", replace=True, seed=seed)
        for path, seed in ((directory, 0), (archive, 0), (directory, 1))
    )
    assert (
        dataset.manifest.fingerprint == zipped.manifest.fingerprint != reseeded.manifest.fingerprint
    )
    assert (
        list(compute_statistics(dataset)["labels"].values())
        == [{"train": 16, "valid": 2, "test": 2}] * 3
    )
    assert "Generated split" in dataset.manifest.provenance


def test_real_mvsa_generated_split_is_complete_and_disjoint(real_data):
    dataset = import_dataset(real_data / "mvsa/MVSA_Single", "mvsa-own")
    assert Counter(dataset.labels) == {0: 2683, 1: 470, 2: 1358}
    assert not any(
        count
        for counts in compute_statistics(dataset)["shared"].values()
        for count in counts.values()
    )
    assert dataset.manifest.source.benchmark is None


@pytest.mark.parametrize(
    "entry", ["../out.csv", "/tmp/out.csv", "a/../../out.csv", "..\\out.csv", "C:/out.csv"]
)
def test_zip_path_traversal_is_rejected(entry, tmp_path, empty_home):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(entry, "text,label")
    with pytest.raises(UserError, match=r"a\.zip: refused: its entry .* is outside the extraction"):
        import_dataset(tmp_path / "a.zip", "escape")
    assert not list(tmp_path.rglob("out.csv")) and not list_imported_datasets()


@pytest.mark.parametrize(
    "write", [layouts.write_mmsa, layouts.write_misa, layouts.write_sdk, layouts.write_parquet]
)
def test_truncated_file_error_names_file(write, tmp_path):
    path, options = write(tmp_path, make_default_clips())
    file = min(path.iterdir()) if path.is_dir() else path
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(UserError, match=f"{file.name}.* not a (complete|whole)"):
        import_dataset(path, "truncated", **options)


def test_option_unsupported_by_layout_is_rejected(tmp_path):
    with pytest.raises(UserError, match="--column does not apply to an MMSA pickle"):
        import_layout(layouts.write_mmsa, tmp_path, column={"text": "words"})
