"""Import of audio and video clips."""

from functools import cache

import numpy as np
import pytest
from clips import encode_clip
from layouts import write_csv

from rual_core.data import media
from rual_core.data.importers import dataset_from_arrays, import_dataset
from rual_core.data.statistics import compute_statistics
from rual_core.errors import UserError
from rual_core.sections import DEFAULT_WHISPER

pytest.importorskip("av")
SPLITS = ["train"] * 4 + ["valid", "test"]
ROWS = [
    {
        "video_id": f"v{index}",
        "clip_id": 7,
        "text": f"text {index}",
        "label": index % 2,
        "mode": split,
    }
    for index, split in enumerate(SPLITS)
]


@cache
def make_clip(index, container_format="mp4", **options):
    return encode_clip(container_format, **{"frequency": 200 + 50 * index} | options)


def write_clips(directory, pattern="v{}_7.mp4"):
    for index in range(len(ROWS)):
        (path := directory / pattern.format(index)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(make_clip(index))
    return directory


@pytest.fixture
def import_rows(tmp_path):
    def import_table(rows=ROWS, **options):
        return import_dataset(write_csv(tmp_path / "a.csv", rows), "clips", replace=True, **options)

    return import_table


@pytest.fixture
def transcriber_calls(monkeypatch):
    calls = []

    def transcribe_clips(clips, model):
        for clip in clips:
            calls.append((clip, model))
            yield f" speech {len(calls)}"

    monkeypatch.setattr("rual_core.data.features.transcription.transcribe_clips", transcribe_clips)
    return calls


@pytest.mark.parametrize("pattern", ["v{}_7.mp4", "v{}/7.MP4", "actor/v{}_7.mov"])
def test_clips_are_matched_by_id(pattern, import_rows, tmp_path):
    dataset = import_rows(media=write_clips(tmp_path / "clips", pattern))
    assert dataset.table["media"].to_pylist() == [*map(make_clip, range(6))]
    assert list(dataset.manifest.media) == ["audio", "vision"]
    assert dataset.manifest.media == pytest.approx({"audio": 1, "vision": 1}, abs=0.25)


def test_column_of_file_names_is_detected_if_files_exist(import_rows, tmp_path):
    rows = [row | {"file": f"v{index}_7.mp4"} for index, row in enumerate(ROWS)]
    directory = write_clips(tmp_path / "clips")
    assert import_rows(rows).manifest.fingerprint == import_rows().manifest.fingerprint
    expected = import_rows(media=directory).manifest.fingerprint
    assert (
        import_rows(rows, media=directory, column={"media": "file"}).manifest.fingerprint
        == expected
    )
    write_clips(tmp_path)
    manifest = import_rows(rows).manifest
    assert (manifest.fingerprint, manifest.source.unused_columns) == (expected, [])


def test_ambiguous_or_impossible_match_is_rejected(import_rows, tmp_path):
    directory = write_clips(tmp_path / "clips")
    with pytest.raises(UserError, match="no ids to match"):
        import_rows([{"text": "a", "label": 1}], media=directory)
    with pytest.raises(UserError, match="is not a directory"):
        import_rows(media=tmp_path / "absent")
    (directory / "v2_7.wav").write_bytes(make_clip(0, "wav"))
    with pytest.raises(UserError, match=r"matches both .*v2_7\.mp4 and .*v2_7\.wav"):
        import_rows(media=directory)


def test_invalid_clips_are_listed_or_skipped(import_rows, tmp_path, monkeypatch):
    directory = write_clips(tmp_path / "clips")
    rows = [
        *ROWS,
        *(ROWS[0] | {"video_id": name} for name in ("empty", "corrupt", "long", "absent")),
    ]
    contents = {"empty": b"", "corrupt": b"no clip" * 99, "long": make_clip(0, seconds=4)}
    for name, content in contents.items():
        (directory / f"{name}_7.mp4").write_bytes(content)
    monkeypatch.setattr(media, "MAX_SECONDS", 2)
    causes = r"empty_7\.mp4: it is empty.*corrupt_7\.mp4.*long_7\.mp4: it is longer.*absent_7"
    with pytest.raises(UserError, match=f"(?s)4 of 10 rows.*{causes}"):
        import_rows(rows, media=directory)
    manifest = import_rows(rows, media=directory, skip_invalid=True).manifest
    assert manifest.fingerprint == import_rows(media=directory).manifest.fingerprint
    assert "(3 with an unreadable clip, 1 with a missing clip)" in manifest.source.made_up


def test_fingerprint_depends_on_clips_and_streams(import_rows, tmp_path):
    directory = write_clips(tmp_path / "clips")
    manifests = [
        import_rows(media=directory, ignore=names).manifest
        for names in ([], ["audio"], ["vision"], ["audio", "vision"])
    ]
    assert [list(manifest.media) for manifest in manifests[1:]] == [["vision"], ["audio"], []]
    (directory / "v0_7.mp4").write_bytes(make_clip(9))
    manifests.append(import_rows(media=directory).manifest)
    assert len({manifest.fingerprint for manifest in manifests}) == 5


def test_stream_and_features_of_one_name_require_ignore(import_rows, tmp_path):
    np.save(tmp_path / "audio.npy", np.ones((6, 3)))
    options = {
        "media": write_clips(tmp_path / "clips"),
        "features": [(None, tmp_path / "audio.npy")],
    }
    with pytest.raises(UserError, match=r"audio is given twice.*--ignore audio"):
        import_rows(**options)
    assert import_rows(ignore=["audio"], **options).manifest.modalities == "text, audio (3), vision"


def test_streams_may_be_absent_in_any_row(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(make_clip(0, "wav", seconds=2))
    clips = [path, str(path), None, make_clip(1, "wav"), make_clip(2), make_clip(3, frequency=None)]
    dataset = dataset_from_arrays(
        "clips", None, [0, 1] * 3, media=clips, splits=SPLITS, replace=True
    )
    assert list(dataset.manifest.modality_specs) == ["audio"]  # no training row has video
    statistics = compute_statistics(dataset)
    assert statistics["empty"] == {"audio": 2}
    assert statistics["lengths"]["audio"]["max"] == pytest.approx(2)


def test_identical_clips_stay_in_one_generated_split():
    clips = [make_clip(index % 20, "wav", seconds=0.1) for index in range(60)]
    dataset = dataset_from_arrays("clips", None, [0, 1] * 30, media=clips, replace=True)
    assert len(set(zip(clips, dataset.table["split"].to_pylist(), strict=True))) == 20


def test_rows_with_sound_and_no_text_are_transcribed(import_rows, tmp_path, transcriber_calls):
    directory = write_clips(tmp_path / "clips")
    (directory / "v2_7.mp4").write_bytes(make_clip(2, frequency=None))
    rows = [row | {"text": ""} if index in (1, 2, 4) else row for index, row in enumerate(ROWS)]
    dataset = import_rows(rows, media=directory, transcribe=True)
    assert dataset.table["text"].to_pylist()[:5] == ["text 0", "speech 1", "", "text 3", "speech 2"]
    assert transcriber_calls == [(make_clip(index), DEFAULT_WHISPER) for index in (1, 4)]
    assert f"2 of 6 transcripts are from {DEFAULT_WHISPER}." in dataset.manifest.provenance
    manifest = import_rows(media=directory, transcriber="a/b", ignore=["text"]).manifest
    assert manifest.has_text and "5 of 6 transcripts are from a/b." in manifest.provenance


def test_validation_precedes_transcription(import_rows, tmp_path, transcriber_calls):
    rows = [row | {"text": "", "label": -7.5} for row in ROWS]
    with pytest.raises(UserError, match="is not between"):
        import_rows(rows, media=write_clips(tmp_path / "clips"), transcribe=True)
    with pytest.raises(UserError, match="--transcribe requires clips"):
        import_rows(transcribe=True)
    assert not transcriber_calls
