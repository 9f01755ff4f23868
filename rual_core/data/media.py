"""Decoding of audio and video files with PyAV, from bytes, so that no other file is reachable."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rual_core.encoders import SAMPLE_RATE

MAX_SECONDS = 300
MAX_BYTES = 2**30
MAX_PIXELS = 8192 * 4352
MAX_FRAME_SIDE = 360
"""Frames are scaled down to this short side while they are converted to RGB."""
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".mpg", ".3gp")
AUDIO_SUFFIXES = (".wav", ".mp3", ".flac", ".m4a", ".ogg", ".opus", ".aac", ".aiff")
MEDIA_SUFFIXES = (*VIDEO_SUFFIXES, *AUDIO_SUFFIXES)
# Playlists, concat lists and manifests name other files and addresses, so demuxers are allowlisted.
CONTAINER_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,flv,asf,mpeg,mpegts,mpegvideo,ogg,wav,mp3,flac,aac,aiff",
    "protocol_whitelist": "none",
}


class MediaInfo(NamedTuple):
    audio_seconds: float
    video_seconds: float
    """0 if the file has no such stream."""


def read_media_file(path: Path) -> bytes:
    """Raise OSError for a file over MAX_BYTES, without reading it."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise OSError(f"it has {size / 1e9:.1f} GB, and the limit is 1 GiB")
    return path.read_bytes()


def probe_media(data: bytes) -> MediaInfo:
    """Measure each stream and decode its first frame. Raise OSError if `data` is unusable."""
    with _open_container(data) as container:
        declared_seconds = (container.duration or 0) / 1e6
        _check_duration(declared_seconds)
        is_estimated = container.format.name in ("mp3", "aac", "mpeg", "mpegts")
    info = MediaInfo(*(_probe_stream(data, kind) for kind in ("audio", "video")))
    if not (seconds := max(info)):
        raise OSError("it has neither sound nor video")
    if not is_estimated and seconds < 0.9 * declared_seconds - 0.25:
        raise OSError(f"it is truncated after {seconds:.1f} of {declared_seconds:.1f} seconds")
    return info


def decode_audio(data: bytes) -> np.ndarray:
    """Return the mono waveform at SAMPLE_RATE, which is empty if the file has no sound."""
    import av

    chunks: list[np.ndarray] = [np.zeros(0, np.float32)]
    sample_count, resampler, layout = 0, None, None
    with _open_container(data) as container:
        for frame in _iterate_frames(container, "audio"):
            if layout != (layout := (frame.format.name, frame.layout.name, frame.sample_rate)):
                resampler = av.AudioResampler("fltp", rate=SAMPLE_RATE)
            assert resampler
            frame.pts = None
            for resampled in resampler.resample(frame):
                chunks.append(resampled.to_ndarray().mean(0))
                _check_duration((sample_count := sample_count + resampled.samples) / SAMPLE_RATE)
        if resampler:
            chunks += [resampled.to_ndarray().mean(0) for resampled in resampler.resample(None)]
    return np.nan_to_num(np.concatenate(chunks), posinf=0, neginf=0)


def decode_frames(data: bytes, rate: float, max_count: int) -> list[Image.Image]:
    """Return the upright frames on display at evenly spaced times, `rate` per second.

    A video gives from 2 to `max_count` frames, since attention over one step has no entropy.
    """
    if not (seconds := _measure_stream(data, "video")):
        return []
    count = min(max(math.ceil(seconds * rate), 2), max_count)
    times = [(index + 0.5) * seconds / count for index in reversed(range(count))]
    images: list[Image.Image] = []
    with _open_container(data) as container:
        previous, start = None, None
        for index, frame in enumerate(_iterate_frames(container, "video")):
            stream = _find_stream(container, "video")
            time = frame.time if frame.time is not None else index / (stream.guessed_rate or 25)
            start = time if start is None else start
            while previous is not None and times and times[-1] < time - start:
                images.append(_convert_frame(previous, stream.sample_aspect_ratio))
                times.pop()
            if not times:
                break
            previous = frame
        if previous is not None and times:
            images += [_convert_frame(previous, stream.sample_aspect_ratio)] * len(times)
    return images


def _convert_frame(frame: Any, pixel_aspect: Any) -> Image.Image:
    width, height = frame.width * float(pixel_aspect or 1), frame.height
    scale = min(1, MAX_FRAME_SIDE / min(width, height), 4 * MAX_FRAME_SIDE / max(width, height))
    size = {"width": max(1, round(width * scale)), "height": max(1, round(height * scale))}
    image = Image.fromarray(frame.to_ndarray(format="rgb24", interpolation="AREA", **size))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


@contextmanager
def _open_container(data: bytes) -> Iterator[Any]:
    import av

    if not data:
        raise OSError("it is empty")
    try:
        with av.open(
            io.BytesIO(data),
            "r",
            options={"max_pixels": str(MAX_PIXELS)},
            container_options=CONTAINER_OPTIONS,
        ) as container:
            yield container
    except av.FFmpegError as error:
        reason = f"it is damaged, or in no supported audio or video format ({error.strerror})"
        raise OSError(reason) from None


def _find_stream(container: Any, kind: str) -> Any:
    """Cover art is stored as a video stream, and is not one."""
    from av.stream import Disposition

    streams = getattr(container.streams, kind)
    return next((s for s in streams if not s.disposition & Disposition.attached_pic), None)


def _iterate_frames(container: Any, kind: str) -> Iterator[Any]:
    """Skip a damaged packet, as players do."""
    import av

    if (stream := _find_stream(container, kind)) is None:
        return
    if stream.codec_context is None:
        raise OSError(f"its {kind} codec is not supported")
    stream.codec_context.thread_count = 1  # clips are decoded in parallel
    for packet in container.demux(stream):
        with suppress(av.InvalidDataError):
            yield from packet.decode()


def _probe_stream(data: bytes, kind: str) -> float:
    if seconds := _measure_stream(data, kind):
        with _open_container(data) as container:
            if next(_iterate_frames(container, kind), None) is None:
                raise OSError(f"its {kind} cannot be decoded")
    return seconds


def _measure_stream(data: bytes, kind: str) -> float:
    """Return the seconds that a stream's packets span, since a header may be wrong."""
    start, end = math.inf, -math.inf
    with _open_container(data) as container:
        if (stream := _find_stream(container, kind)) is None:
            return 0
        for packet in container.demux(stream):
            timestamp = packet.dts if packet.pts is None else packet.pts
            if packet.size and timestamp is not None and not packet.is_discard:
                start, end = min(start, timestamp), max(end, timestamp + (packet.duration or 1))
                _check_duration((end - start) * float(stream.time_base))
        return max(0, (end - start) * float(stream.time_base))


def _check_duration(seconds: float) -> None:
    if seconds > MAX_SECONDS + 1:
        raise OSError(f"it is longer than the limit of {MAX_SECONDS} seconds. Cut it into clips")
