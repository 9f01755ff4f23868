"""A frozen speech encoder: Whisper's, or one of the wav2vec 2.0 family."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rual_core.devices import autocast
from rual_core.encoders import SAMPLE_RATE
from rual_core.encoders.pretrained import freeze_model, load_model, load_pretrained
from rual_core.encoders.speech import WINDOW_SECONDS, split_windows
from rual_core.errors import UserError
from rual_core.packed import Packed, copy_to_device
from rual_core.sections import AudioConfig


class AudioEncoder:
    def __init__(self, config: AudioConfig, precision: str, device: torch.device) -> None:
        model = load_model(config.encoder, config.revision)
        self._is_whisper = model.config.model_type == "whisper"
        if not self._is_whisper and model.main_input_name != "input_values":
            raise UserError(f"{config.encoder!r} is neither Whisper nor like wav2vec 2.0.")
        self._extractor = load_pretrained("AutoFeatureExtractor", config.encoder, config.revision)
        if self._extractor.sampling_rate != SAMPLE_RATE:
            raise UserError(f"{config.encoder!r} does not take audio at {SAMPLE_RATE} Hz.")
        self._model = freeze_model(model.encoder if self._is_whisper else model, precision)
        self._model.to(device)
        self._precision, self._device, self._rate = precision, device, config.rate

    def __call__(self, waveforms: Sequence[np.ndarray]) -> Packed:
        """Encode non-empty waveforms as `audio.rate` steps per second, and at least two.

        A window is padded with silence to whole seconds, so its features depend on it alone.
        """
        windows = [
            (index, window)
            for index, waveform in enumerate(waveforms)
            for window in split_windows(waveform, WINDOW_SECONDS * SAMPLE_RATE)
        ]
        positions_by_seconds = defaultdict(list)
        for position, (_, window) in enumerate(windows):
            positions_by_seconds[math.ceil(len(window) / SAMPLE_RATE)].append(position)
        steps: dict[int, Tensor] = {}
        for seconds, positions in positions_by_seconds.items():
            padded = np.zeros((len(positions), seconds * SAMPLE_RATE), np.float32)
            sample_counts = [len(windows[position][1]) for position in positions]
            for row, position, sample_count in zip(padded, positions, sample_counts, strict=True):
                row[:sample_count] = windows[position][1]
            for position, states, sample_count in zip(
                positions, self._encode_windows(padded), sample_counts, strict=True
            ):
                real_states = states[: math.ceil(len(states) * sample_count / padded.shape[1])]
                step_count = max(2, round(self._rate * sample_count / SAMPLE_RATE))
                steps[position] = functional.adaptive_avg_pool1d(real_states.T, step_count).T
        ordered = [steps[position] for position in range(len(windows))]
        lengths = np.bincount([index for index, _ in windows], [len(part) for part in ordered])
        return Packed.from_lengths(torch.cat(ordered), lengths.astype(np.int64))

    def _encode_windows(self, windows: np.ndarray) -> Tensor:
        """Map (windows, samples) to fp32 (windows, steps, width)."""
        features = self._extractor(
            list(windows), sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="np"
        )
        values = copy_to_device(features[self._model.main_input_name], self._device)
        with autocast(self._device, self._precision):
            if self._is_whisper:
                return self._forward_whisper(values).float()
            states: Tensor = self._model(values).last_hidden_state
            return states.float()

    def _forward_whisper(self, spectrograms: Tensor) -> Tensor:
        """Whisper's own forward pass accepts only 30 seconds, of which a clip is mostly padding."""
        model = self._model
        states = functional.gelu(model.conv2(functional.gelu(model.conv1(spectrograms)))).mT
        states = states + model.embed_positions.weight[: states.shape[1]]
        for layer in model.layers:
            states = layer(states, None)
        normalized: Tensor = model.layer_norm(states)
        return normalized
