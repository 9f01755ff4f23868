"""Corruptions of raw text, tokens, images, sound and frames, which must then be encoded again.

Each is seeded per sample, so it is identical for every model, batch size and worker count.
"""

import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from rual_core.data.manifest import IMAGE, TEXT
from rual_core.data.store import Dataset

BLANK_WORD = "_"
AUGMENTED_SAMPLE_COUNT = 128


def make_sample_rng(purpose: str, row: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), row])


def make_erasure_mask(modality: str, row: int, steps: int, rate: float) -> np.ndarray:
    """Return a (steps,) mask. A step erased at one `rate` is erased at every higher rate too."""
    return make_sample_rng(f"erase {modality}", row).random(steps) < rate


def make_noise_rng(modality: str, row: int) -> np.random.Generator | None:
    """Return a sample's noise generator, or None for the half that QMF's protocol keeps clean."""
    rng = make_sample_rng("blank" if modality == TEXT else "pixels", row)
    return rng if rng.random() >= 0.5 else None


@dataclass(frozen=True)
class Corruption:
    split: str
    erasure: float = 0
    """LNLN: the fraction of tokens that become [UNK]."""
    severity: int = 0
    """QMF: noise on half of the images, and blanked words in half of the texts."""
    transcripts: Mapping[int, str] = field(default_factory=dict)
    """Replacement texts, by row."""

    def select_rows(self, dataset: Dataset) -> np.ndarray:
        return dataset.get_rows(self.split)

    @property
    def key(self) -> list[object]:
        return [self.split, self.erasure, self.severity, sorted(self.transcripts.items())]

    def corrupt_text(self, row: int, text: str) -> str:
        text = self.transcripts.get(row, text)
        if not (self.severity and (rng := make_noise_rng(TEXT, row))):
            return text
        return " ".join(
            BLANK_WORD if rng.random() < self.severity / 10 else word for word in text.split()
        )

    def corrupt_tokens(self, row: int, token_ids: np.ndarray, unknown_token_id: int) -> np.ndarray:
        erasure_mask = make_erasure_mask("text", row, len(token_ids), self.erasure)
        erasure_mask[[0, -1]] = False  # [CLS] and [SEP]
        return np.where(erasure_mask, unknown_token_id, token_ids)

    def corrupt_image(self, row: int, image: Image.Image) -> Image.Image:
        if not (self.severity and (rng := make_noise_rng(IMAGE, row))):
            return image
        pixels = np.asarray(image)
        noisy = pixels + 10 * self.severity * rng.standard_normal(pixels.shape, np.float32)
        return Image.fromarray(noisy.clip(0, 255).round().astype(np.uint8))

    def corrupt_waveform(self, row: int, waveform: np.ndarray) -> np.ndarray:
        return waveform

    def corrupt_frames(self, row: int, frames: list[Image.Image]) -> list[Image.Image]:
        return frames


@dataclass(frozen=True)
class SignalCorruption(Corruption):
    """A fault of the microphone or the camera. Frames are corrupted before faces are detected."""

    protocol: str = ""
    level: float = 0

    @property
    def key(self) -> list[object]:
        return [self.split, self.protocol, self.level]

    def corrupt_waveform(self, row: int, waveform: np.ndarray) -> np.ndarray:
        """Add white noise at a signal-to-noise ratio of `level` dB."""
        if self.protocol != "snr" or not len(waveform):
            return waveform
        deviation = float(np.sqrt(np.mean(waveform**2) / 10 ** (self.level / 10)))
        noise = make_sample_rng("snr", row).standard_normal(len(waveform), np.float32)
        return waveform + deviation * noise

    def corrupt_frames(self, row: int, frames: list[Image.Image]) -> list[Image.Image]:
        """`level` is a percentage: of the short side, of the area, or of the frames."""
        rng, fraction = make_sample_rng(self.protocol, row), self.level / 100
        if self.protocol == "blur":
            radii = (fraction * min(frame.size) for frame in frames)
            return [*map(Image.Image.filter, frames, map(ImageFilter.GaussianBlur, radii))]
        if self.protocol == "occlusion":
            corner = rng.random(2) * (1 - fraction**0.5)
            return [_occlude_frame(frame, corner, fraction**0.5) for frame in frames]
        if self.protocol == "dropped_frames" and frames:
            shown = [Image.new("RGB", frames[0].size)]  # a stream freezes, or has not started
            for frame in frames:
                shown.append(shown[-1] if rng.random() < fraction else frame)
            return shown[1:]
        return frames


def _occlude_frame(frame: Image.Image, corner: np.ndarray, side: float) -> Image.Image:
    """`corner` and `side` are fractions of the frame's width and height."""
    left, top, right, bottom = np.rint([*corner * frame.size, *(corner + side) * frame.size])
    occluded = frame.copy()
    occluded.paste((0, 0, 0), (int(left), int(top), int(right), int(bottom)))
    return occluded


@dataclass(frozen=True)
class TrainingAugmentation(Corruption):
    """Corruptions of a few training samples, of types that no evaluation protocol uses."""

    split: str = "train"

    def select_rows(self, dataset: Dataset) -> np.ndarray:
        rows = dataset.get_rows(self.split)
        return np.sort(make_sample_rng("damage", 0).permutation(rows)[:AUGMENTED_SAMPLE_COUNT])

    @property
    def key(self) -> list[object]:
        return ["damage"]

    def corrupt_text(self, row: int, text: str) -> str:
        """Replace some words with a symbol or with another word, or shuffle their letters."""
        if not (words := text.split()):
            return text
        rng = make_sample_rng("damage", row)
        corruption_type, rate = rng.integers(3), rng.uniform(0.3, 1)
        replacement = rng.choice(list("*?.-=~") if corruption_type else words)
        return " ".join(
            word
            if rng.random() > rate
            else replacement
            if corruption_type < 2
            else "".join(rng.permutation([*word]))
            for word in words
        )

    def corrupt_image(self, row: int, image: Image.Image) -> Image.Image:
        """Apply Gaussian blur, strong JPEG compression or salt-and-pepper noise."""
        rng, image = make_sample_rng("damage", row), ImageOps.contain(image, (320, 320))
        corruption_type, strength = rng.integers(3), rng.uniform(0.3, 1)
        if corruption_type == 0:
            return image.filter(ImageFilter.GaussianBlur(6 * strength))
        if corruption_type == 1:
            image.save(file := io.BytesIO(), "JPEG", quality=round(10 - 9 * strength))
            return Image.open(file)
        pixels = np.array(image)
        noise_mask = rng.random(pixels.shape) < 0.4 * strength
        pixels[noise_mask] = 255 * rng.integers(2, size=noise_mask.sum())
        return Image.fromarray(pixels)
