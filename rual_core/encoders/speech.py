"""Speech recognition with Whisper."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from rual_core.devices import DTYPES
from rual_core.encoders.pretrained import load_model, load_pretrained
from rual_core.errors import UserError
from rual_core.packed import Packed

WINDOW_SECONDS = 30
TOKENS_PER_SECOND = 8
"""Twice that of fast speech. It ends a transcript that repeats itself."""
SILENCE_AMPLITUDE = 1e-4


def is_whisper(name: str, revision: str) -> bool:
    return bool(load_pretrained("AutoConfig", name, revision).model_type == "whisper")


class Transcriber:
    def __init__(self, name: str, revision: str, precision: str, device: torch.device) -> None:
        if not is_whisper(name, revision):
            raise UserError(f"{name!r} is not a Whisper model, so it cannot transcribe.")
        model = load_model(name, revision, "AutoModelForSpeechSeq2Seq")
        self._model = model.to(device, DTYPES[precision]).eval()
        self._extractor = load_pretrained("AutoFeatureExtractor", name, revision)
        self._tokenizer = load_pretrained("AutoTokenizer", name, revision)

    @torch.no_grad()
    def transcribe_waveforms(self, waveforms: Sequence[np.ndarray]) -> list[str]:
        """Decode greedily, in the detected language. Whisper would invent words for silence."""
        rate = self._extractor.sampling_rate
        windows = [
            (index, window)
            for index, waveform in enumerate(waveforms)
            for window in split_windows(waveform, WINDOW_SECONDS * rate)
            if np.abs(window).max() > SILENCE_AMPLITUDE
        ]
        parts: list[list[str]] = [[] for _ in waveforms]
        for start in range(0, len(windows), 16):
            indices, batch = zip(*windows[start : start + 16], strict=True)
            limits = [8 + TOKENS_PER_SECOND * len(window) // rate for window in batch]
            features = self._extractor(list(batch), sampling_rate=rate, return_tensors="pt")
            values = features["input_features"].to(self._model.device, self._model.dtype)
            # Encoded once: `generate` would encode again to detect the language.
            states = self._model.get_encoder()(values)
            token_ids = self._model.generate(encoder_outputs=states, max_new_tokens=max(limits))
            for index, ids, limit in zip(indices, token_ids, limits, strict=True):
                parts[index] += self._tokenizer.decode(
                    ids[:limit], skip_special_tokens=True
                ).split()
        return [" ".join(words) for words in parts]


def split_windows(waveform: np.ndarray, max_length: int) -> list[np.ndarray]:
    """Split into the fewest windows of nearly equal length."""
    return np.array_split(waveform, -(-len(waveform) // max_length)) if len(waveform) else []


def pack_texts(texts: Sequence[str]) -> Packed:
    """Return each text's UTF-8 bytes as steps, which the feature cache can store."""
    arrays = [np.frombuffer(text.encode(), np.uint8)[:, None] for text in texts]
    return Packed.from_sequences(arrays, torch.device("cpu"))


def unpack_texts(arrays: Iterable[np.ndarray]) -> list[str]:
    return [array.tobytes().decode() for array in arrays]


def save_whisper(name: str, revision: str, directory: Path) -> None:
    load_model(name, revision, "AutoModelForSpeechSeq2Seq").save_pretrained(directory)
    for auto_class in "AutoFeatureExtractor", "AutoTokenizer":
        load_pretrained(auto_class, name, revision).save_pretrained(directory)
