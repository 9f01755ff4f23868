"""From generated clips to training, robustness, an export and its predictions."""

import shutil

import numpy as np
import pytest
import torch
from builders import CPU
from clips import write_clip_dataset

from rual_core.data.features import chunks
from rual_core.data.features.processors import AudioProcessor
from rual_core.data.features.transcription import transcribe_clips
from rual_core.data.importers import import_dataset
from rual_core.data.inputs import Inputs
from rual_core.errors import UserError
from rual_core.evaluation.predictions import predict
from rual_core.evaluation.signal import SignalProtocols
from rual_core.prediction import Predictor
from rual_core.prediction.bundle import export
from rual_core.training.loop import fit


@pytest.fixture(scope="module")
def files(tmp_path_factory, media_overrides):
    return write_clip_dataset(tmp_path_factory.mktemp("clips"))


@pytest.fixture(scope="module")
def inputs(files, small_config, media_overrides):
    dataset = import_dataset(files[0], "clips", replace=True, media=files[1])
    return Inputs(dataset, small_config(media_overrides | {"train.batch_size": 4}), CPU)


@pytest.fixture(scope="module")
def model(inputs):
    return fit(inputs)[0]


@pytest.fixture(scope="module")
def predictor(model, inputs, tmp_path_factory):
    export(model, inputs, directory := tmp_path_factory.mktemp("export"))
    shutil.copytree(directory, moved := directory.with_name("moved"))
    return Predictor(moved, CPU)


def test_missing_stream_is_absent_modality(inputs):
    batch = inputs.get_batch(np.arange(4)).inputs
    presence = {name: steps.compute_presence_mask().tolist() for name, steps in batch.items()}
    assert presence == {
        "text": [True, True, False, True],
        "audio": [False, True, True, True],
        "vision": [True, False, True, True],
    }


def test_clip_with_transcript_gets_its_test_prediction(predictor, model, inputs, files):
    expected = predict(model, inputs, "test")
    results = predictor.predict_file(files[0], media=files[1])
    actual = [results[row]["prediction"] for row in expected.rows]
    assert actual == pytest.approx(expected.values[:, 0].tolist(), abs=1e-5)
    assert [result["label"] for result in results] == inputs.labels.tolist()


def test_clip_without_text_is_transcribed(predictor, files, media_overrides):
    (result,) = predictor.predict_file(path := files[1] / "v3_1.mp4")
    assert result["transcript"] and not result["absent"]
    (given,) = predictor.predict([{"media": path, "text": result["transcript"]}])
    assert (given["prediction"], given["transcript"]) == (result["prediction"], None)
    (silent,) = predictor.predict([{"media": files[1] / "v0_1.mp4"}])
    assert silent["absent"] == ["text", "audio"]
    clips = [(files[1] / f"v{row}_1.mp4").read_bytes() for row in (0, 3)]
    texts = transcribe_clips(clips, media_overrides["audio.encoder"])
    assert list(map(bool, texts)) == [False, True]


def test_ignored_stream_is_absent(predictor, files):
    (result,) = predictor.predict_file(files[1] / "v3_1.mp4", ignore=["vision"])
    assert result["absent"] == ["vision"]


def test_signal_protocols_change_predictions(model, inputs):
    clean, result = predict(model, inputs, "test"), SignalProtocols(inputs).evaluate_model(model)
    assert len(result.predictions) == 7 and "signal/snr_10/mae" in result.metrics
    for case in "snr_0", "occlusion_25", "dropped_frames_50", "asr":
        assert not np.allclose(result.predictions[f"signal-{case}"][0].values, clean.values)


def test_interrupted_extraction_resumes_from_its_chunks(inputs, empty_home, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 8)
    encode_batch, batch_sizes = AudioProcessor.encode_batch, []

    def encode_or_interrupt(processor, items):
        batch_sizes.append(len(items))
        if len(batch_sizes) == 4:
            raise KeyboardInterrupt
        return encode_batch(processor, items)

    monkeypatch.setattr(AudioProcessor, "encode_batch", encode_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        Inputs(inputs.dataset, inputs.config, CPU)
    resumed, rows = Inputs(inputs.dataset, inputs.config, CPU), np.arange(40)
    assert sum(batch_sizes) == 40 + 8
    assert not list(empty_home.glob("cache/chunk-*"))
    torch.testing.assert_close(
        *(i.get_batch(rows).inputs["audio"].values for i in (inputs, resumed))
    )


def test_model_refuses_features_of_another_rate(model, inputs):
    other = Inputs(inputs.dataset, inputs.config.override({"audio.rate": 5}), CPU)
    with pytest.raises(UserError, match=r"audio\.rate"):
        predict(model, other, "test")
