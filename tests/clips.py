"""Tiny generated audio and video files."""

import io
from fractions import Fraction

import numpy as np

CODECS = {
    "mp4": ("mpeg4", "aac"),
    "mov": ("mpeg4", "aac"),
    "matroska": ("mpeg4", "flac"),
    "webm": ("libvpx", "libopus"),
    "avi": ("mpeg4", "mp3"),
    "wav": (None, "pcm_s16le"),
    "mp3": (None, "mp3"),
    "flac": (None, "flac"),
}


def make_tone(frequency, seconds, sample_rate):
    return 0.5 * np.sin(2 * np.pi * frequency * np.arange(int(seconds * sample_rate)) / sample_rate)


def encode_clip(
    container_format="mp4",
    seconds=1.0,
    frequency=440,
    brightness=128,
    sample_rate=16_000,
    frames=None,
    rotation=0,
    has_video=True,
):
    """Return a file's bytes. `frequency=None` omits the sound.

    `frames` lists (seconds, RGB array). By default, there are five uniform frames per second.
    """
    import av

    video_codec, audio_codec = CODECS[container_format]
    if frames is None:
        pixels = np.full((48, 64, 3), brightness, np.uint8)
        frames = [(index / 5, pixels) for index in range(round(5 * seconds))]
    with av.open(file := io.BytesIO(), "w", format=container_format) as container:
        video = container.add_stream(video_codec, 5) if video_codec and has_video else None
        audio = frequency and container.add_stream(audio_codec, sample_rate, layout="mono")
        if video:
            context = video.codec_context
            context.height, context.width = frames[0][1].shape[:2]
            context.pix_fmt, context.time_base = "yuv420p", Fraction(1, 50)
            if rotation:
                video.set_display_rotation(rotation)
            for time, pixels in frames:
                frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                frame.pts, frame.time_base = round(50 * time), Fraction(1, 50)
                container.mux(video.encode(frame))
            container.mux(video.encode(None))
        if audio:
            waveform = make_tone(frequency, seconds, sample_rate).astype("f4")
            frame = av.AudioFrame.from_ndarray(waveform[None], format="fltp", layout="mono")
            frame.sample_rate, frame.pts = sample_rate, 0
            container.mux([*audio.encode(frame), *audio.encode(None)])
    return file.getvalue()


def write_clip_dataset(directory, row_count=40):
    """Write label.csv and its clips. Pitch and brightness carry the label.

    Row 0 has no sound, row 1 no video and row 2 no text. Rows 0 and 1 modulo 4 are for training.
    """
    (clip_directory := directory / "clips").mkdir(parents=True)
    lines = ["video_id,clip_id,text,label,mode"]
    for row in range(row_count):
        score = row % 5 - 2
        frequency = None if row == 0 else 600 + 200 * score + row
        clip = encode_clip("mp4", 0.6 + row % 3, frequency, 128 + 50 * score, has_video=row != 1)
        (clip_directory / f"v{row}_1.mp4").write_bytes(clip)
        text = "" if row == 2 else f"the film was {'good' if score > 0 else 'bad'}"
        split = ("train", "train", "valid", "test")[row % 4]
        lines.append(f"v{row},1,{text},{score + 0.5},{split}")
    (directory / "label.csv").write_text("\n".join(lines))
    return directory / "label.csv", clip_directory
