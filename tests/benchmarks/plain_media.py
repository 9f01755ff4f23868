"""Reference feature extraction: decode every clip, then encode with stock transformers."""

import io
import math

import av
import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoImageProcessor, AutoModel

from rual_core.data.media import decode_audio
from rual_core.encoders import SAMPLE_RATE
from rual_core.encoders.faces import crop_faces

BATCH_SIZE = 8


@torch.no_grad()
def encode_audio(clips, config):
    """Return each clip's (steps, width) Whisper states, computed on its 30 padded seconds."""
    encoder = AutoModel.from_pretrained(config.encoder).encoder
    extractor, features = AutoFeatureExtractor.from_pretrained(config.encoder), []
    waveforms = [decode_audio(clip) for clip in clips]
    for start in range(0, len(waveforms), BATCH_SIZE):
        batch = waveforms[start : start + BATCH_SIZE]
        inputs = extractor(batch, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        states = encoder(inputs["input_features"]).last_hidden_state
        for row, waveform in zip(states, batch, strict=True):
            features.append(row[: math.ceil(50 * len(waveform) / SAMPLE_RATE)].clone())
    return features


def sample_frames(clip, config):
    with av.open(io.BytesIO(clip)) as container:
        frames = list(container.decode(video=0))
        seconds = len(frames) / float(container.streams.video[0].average_rate)
    count = min(max(math.ceil(seconds * config.rate), 2), config.max_frames)
    indices = (np.arange(count) + 0.5) * len(frames) / count
    images = [frames[int(index)].to_image() for index in indices]
    return crop_faces(images) if config.faces else images


@torch.no_grad()
def encode_frames(clips, config):
    encoder = AutoModel.from_pretrained(config.encoder)
    processor = AutoImageProcessor.from_pretrained(config.encoder, do_resize=False)
    frames = [
        frame.resize((config.size, config.size))
        for clip in clips
        for frame in sample_frames(clip, config)
    ]
    batches = (frames[start : start + 32] for start in range(0, len(frames), 32))
    inputs = (processor(batch, do_center_crop=False, return_tensors="pt") for batch in batches)
    return [encoder(**pixels).pooler_output for pixels in inputs]
