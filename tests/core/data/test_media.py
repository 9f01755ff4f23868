"""Decoding of generated clips."""

import socket
import wave

import numpy as np
import pytest
from clips import CODECS, encode_clip, make_tone
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rual_core.data.features.corruptions import SignalCorruption
from rual_core.data.media import MAX_SECONDS, decode_audio, decode_frames, probe_media
from rual_core.encoders import SAMPLE_RATE

pytest.importorskip("av")


def make_gray_frames(times):
    return [(time, np.full((48, 64, 3), 20 * index, np.uint8)) for index, time in enumerate(times)]


@pytest.mark.parametrize(
    ("container", "sample_rate"),
    [*((name, 48_000) for name in CODECS), ("wav", 8_000), ("mp3", 22_050), ("flac", 96_000)],
)
def test_every_container_and_rate_gives_the_same_tone(container, sample_rate):
    clip = encode_clip(container, 2, 440, sample_rate=sample_rate)
    waveform = decode_audio(clip)
    peak = np.abs(np.fft.rfft(waveform)).argmax() * SAMPLE_RATE / len(waveform)
    assert (len(waveform) / SAMPLE_RATE, peak) == pytest.approx((2, 440), rel=0.04)
    assert len(decode_frames(clip, 2, 32)) == 4 * bool(CODECS[container][0])


def test_stereo_is_averaged(tmp_path):
    tone = make_tone(440, 1, SAMPLE_RATE)
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((2**15 * np.stack([tone, 0 * tone], 1)).astype("<i2").tobytes())
    assert decode_audio(path.read_bytes()) == pytest.approx(tone / 2, abs=1e-4)


def test_clip_without_sound_has_only_frames():
    clip = encode_clip(frequency=None)
    assert (probe_media(clip), len(decode_audio(clip))) == ((0, 1), 0)


def test_variable_frame_rate_is_sampled_by_time():
    frames = make_gray_frames([0, 0.1, 0.2, 0.3, 0.4, 3.0, 3.2, 3.8])
    images = decode_frames(encode_clip("matroska", frames=frames, frequency=None), 1, 32)
    assert [round(np.mean(image) / 20) for image in images] == [4, 4, 4, 6]


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotation_matches_display_matrix(quarter_turns):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[:24, :32] = 255
    clip = encode_clip("mov", frames=[(0, pixels), (0.5, pixels)], rotation=90 * quarter_turns)
    actual = np.asarray(decode_frames(clip, 1, 2)[0], float)
    assert np.abs(actual - np.rot90(pixels, quarter_turns)).mean() < 8


def test_long_clip_is_limited_to_max_frames():
    assert len(decode_frames(encode_clip(seconds=10, frequency=None), 5, 8)) == 8


@pytest.mark.parametrize(
    ("create_clip", "message"),
    [
        (lambda: b"", "empty"),
        (lambda: b"not a clip" * 100, "damaged"),
        (lambda: encode_clip("mp4", 3)[:9000], "damaged"),
        (lambda: encode_clip("matroska", 6)[:20_000], "truncated"),
        (lambda: encode_clip("wav", MAX_SECONDS + 5, sample_rate=1000), "limit of 300 seconds"),
        (lambda: encode_clip("webm", frames=make_gray_frames([0, 7200]), frequency=None), "limit"),
    ],
)
def test_unusable_file_raises_with_cause(create_clip, message):
    with pytest.raises(OSError, match=message):
        probe_media(create_clip())


@pytest.mark.parametrize(
    "template",
    [
        "ffconcat version 1.0\nfile {}\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_opens_no_other_file_or_address(template, tmp_path, monkeypatch):
    (tmp_path / "other.mp4").write_bytes(encode_clip())
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for target in "other.mp4", f"http://127.0.0.1:{server.getsockname()[1]}/other.mp4":
            with pytest.raises(OSError, match="no supported"):
                probe_media(template.format(target).encode())
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@given(st.integers(0, 30), st.integers(0, 1000))
def test_noise_has_requested_snr(decibels, row):
    tone = make_tone(440, 1, SAMPLE_RATE).astype("f4")
    noisy = SignalCorruption("test", protocol="snr", level=decibels).corrupt_waveform(row, tone)
    assert 10 * np.log10(tone.var() / (noisy - tone).var()) == pytest.approx(decibels, abs=0.3)


@given(st.integers(0, 1000))
def test_frame_corruptions_have_requested_strength(row):
    def corrupt_frames(protocol, level, frames):
        return SignalCorruption("test", protocol=protocol, level=level).corrupt_frames(row, frames)

    frames = [Image.new("RGB", (80, 40), "white") for _ in range(400)]
    (occluded,) = corrupt_frames("occlusion", 25, frames[:1])
    assert (np.asarray(occluded) == 0).mean() == pytest.approx(0.25, abs=0.02)
    shown = corrupt_frames("dropped_frames", 50, frames)
    assert 150 < sum(left is right for left, right in zip(frames, shown, strict=True)) < 250
    assert 0 < len(np.unique(occluded)) < len(np.unique(corrupt_frames("blur", 2, [occluded])[0]))
