import numpy as np
import pytest
import torch
import transformers
from builders import CPU, save_whisper
from clips import make_tone
from PIL import Image

from rual_core.encoders import SAMPLE_RATE
from rual_core.encoders.audio import AudioEncoder
from rual_core.encoders.faces import crop_faces
from rual_core.encoders.speech import Transcriber
from rual_core.errors import UserError
from rual_core.sections import AudioConfig

WAVEFORMS = [
    make_tone(200 + 100 * seconds, seconds, SAMPLE_RATE).astype("f4")
    for seconds in (1.3, 0.001, 31, 1.6)
]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def wav2vec2(tmp_path_factory):
    config = transformers.Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[4] * 7,
    )
    transformers.Wav2Vec2Model(config).save_pretrained(directory := tmp_path_factory.mktemp("w2v"))
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return str(directory)


def test_thirty_seconds_match_stock_whisper(whisper):
    waveform = make_tone(300, 30, SAMPLE_RATE).astype("f4")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(whisper)
    features = extractor(waveform, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(whisper).encoder(features["input_features"])
    actual = AudioEncoder(AudioConfig(encoder=whisper, rate=50), "fp32", CPU)([waveform])
    torch.testing.assert_close(actual.values, expected.last_hidden_state[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["whisper", "wav2vec2"])
def test_features_do_not_depend_on_batch(family, request):
    encoder = AudioEncoder(AudioConfig(encoder=request.getfixturevalue(family)), "fp32", CPU)
    batch = encoder(WAVEFORMS)
    assert batch.lengths.tolist() == [13, 2, 310, 16]
    alone = torch.cat([encoder([waveform]).values for waveform in WAVEFORMS])
    torch.testing.assert_close(batch.values, alone, atol=1e-3, rtol=1e-3)


def test_text_model_is_refused_as_audio_encoder(text_encoder):
    with pytest.raises(UserError, match="neither Whisper"):
        AudioEncoder(AudioConfig(encoder=text_encoder), "fp32", CPU)


def test_silence_has_no_transcript_and_others_ignore_their_batch(whisper):
    transcriber = Transcriber(whisper, "main", "fp32", CPU)
    silence = np.zeros(SAMPLE_RATE, "f4")
    texts = transcriber.transcribe_waveforms([WAVEFORMS[0], silence, silence[:0], WAVEFORMS[2]])
    assert [bool(text) for text in texts] == [True, False, False, True]
    assert transcriber.transcribe_waveforms(WAVEFORMS[:1]) == texts[:1]


def test_frame_without_face_takes_nearest_crop():
    portrait = Image.fromarray(pytest.importorskip("skimage.data").astronaut()).crop(
        (60, 0, 400, 260)
    )
    blank = Image.new("RGB", portrait.size)
    crops = crop_faces([blank, portrait])
    assert crops[0].size == crops[1].size and 80 < crops[1].width < 200
    assert crop_faces([blank]) == [blank]
