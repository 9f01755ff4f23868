"""One processor for each kind of modality. Training, prediction and export all use them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Sized
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from rual_core.config import Config
from rual_core.data.features.corruptions import Corruption
from rual_core.data.features.normalization import CPU, standardize_steps
from rual_core.data.images import decode_image
from rual_core.data.manifest import ModalitySpec
from rual_core.data.media import decode_audio, decode_frames
from rual_core.data.samples import Sample, replace_non_finite
from rual_core.devices import DTYPES
from rual_core.encoders import SAMPLE_RATE
from rual_core.encoders.audio import AudioEncoder
from rual_core.encoders.faces import crop_faces
from rual_core.encoders.image import (
    ImageEncoder,
    get_image_layout,
    load_backbone,
    load_image_processor,
    preprocess_images,
)
from rual_core.encoders.pretrained import freeze_model, load_model, load_pretrained
from rual_core.encoders.speech import Transcriber, is_whisper, pack_texts, save_whisper
from rual_core.encoders.text import TextEncoder
from rual_core.encoders.tokenizer import Tokenizer
from rual_core.errors import UserError
from rual_core.packed import Packed
from rual_core.sections import DEFAULT_WHISPER

NO_CORRUPTION = Corruption("")
SPEECH = ModalitySpec("speech recognition", "text")
"""The transcripts of the clips. No modality can have this name."""
MAX_FRAMES_PER_PASS = 64
_IMPORT_LOCK = Lock()  # transformers' lazy imports are not thread-safe


class Processor(ABC):
    """Maps samples to model inputs in three stages. Its encoder loads on first use."""

    column: ClassVar[str]
    """The field of `Sample` that it reads."""
    is_standardized: ClassVar[bool] = True

    def __init__(self, spec: ModalitySpec, config: Config, device: torch.device) -> None:
        self.spec, self.config, self.device = spec, config, device
        self.precision = config.train.precision
        self.dtype = DTYPES[self.precision]

    def prepare_sample(
        self, sample: Sample, corruption: Corruption = NO_CORRUPTION, row: int = 0
    ) -> Sized:
        """Decode on the CPU; this is thread-safe. The result is empty if the modality is absent."""
        if not (value := getattr(sample, self.column)):
            return ()
        try:
            return self._decode_value(value, corruption, row)
        except OSError as error:
            location = sample.location or f"id {sample.id!r}"
            raise UserError(f"{location}: cannot read the {self.spec.name}: {error}.") from None

    def encode_batch(self, items: Sequence[Any]) -> Packed:
        """Encode prepared samples. An absent one gets no steps."""
        is_present = np.array([len(item) > 0 for item in items])
        # Without any sample, a blank one gives the width and the dtype.
        steps = self._encode_present([item for item in items if len(item)] or [self._make_blank()])
        lengths = np.zeros(len(items), np.int64)
        lengths[is_present] = steps.lengths[: is_present.sum()]
        return Packed.from_lengths(steps.values[: lengths.sum()], lengths)

    def finalize_batch(self, raw: Packed, moments: Tensor | None) -> Packed:
        """Standardize, and give each absent sample its zero vectors."""
        return raw.fill_absent() if moments is None else standardize_steps(raw, moments, self.dtype)

    def describe_steps(self, item: Any) -> Any:
        """Return what a page may draw beside a prepared sample's attention."""
        return item

    @abstractmethod
    def save_encoder(self, directory: Path) -> None: ...

    @abstractmethod
    def _decode_value(self, value: Any, corruption: Corruption, row: int) -> Sized: ...

    @abstractmethod
    def _encode_present(self, items: list[Any]) -> Packed: ...

    @abstractmethod
    def _make_blank(self) -> Any: ...


class VectorProcessor(Processor):
    column = "features"

    def __init__(self, spec: ModalitySpec, config: Config, device: torch.device) -> None:
        super().__init__(spec, config, device)
        self.dtype = torch.float32

    def describe_steps(self, item: np.ndarray) -> None:
        return None

    def save_encoder(self, directory: Path) -> None: ...

    def _decode_value(self, value: Any, corruption: Corruption, row: int) -> Sized:
        if (steps := value.get(self.spec.name)) is None or not steps.size:
            return ()
        if steps.shape[1:] != (self.spec.width,):
            expected = f"(steps, {self.spec.width})"
            raise OSError(f"it has shape {steps.shape}, but the model expects {expected}")
        return replace_non_finite(steps)[0]

    def _encode_present(self, items: list[np.ndarray]) -> Packed:
        return Packed.from_sequences(items, self.device)

    def _make_blank(self) -> np.ndarray:
        return np.zeros((1, self.spec.width or 1), np.float32)


class TextProcessor(Processor):
    """Its inputs are token ids if the encoder is fine-tuned, else that encoder's outputs."""

    column, is_standardized = "text", False
    lower_case = False

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.config.text, self.lower_case)

    @cached_property
    def _encoder(self) -> TextEncoder:
        encoder = TextEncoder(self.config.text, self.precision)
        return freeze_model(encoder, self.precision).to(self.device)

    def encode_tokens(self, tokens: Packed) -> Packed:
        if self.config.text.finetune:
            return tokens
        return tokens.with_values(self._encoder(tokens).values.to(self.dtype))

    def describe_steps(self, item: str) -> list[str]:
        return self.tokenizer.decode_tokens(item)

    def save_encoder(self, directory: Path) -> None:
        """The caller saves a fine-tuned encoder's weights."""
        location = self.config.text.encoder, self.config.text.revision
        if not self.config.text.finetune:
            load_model(*location).save_pretrained(directory)
        load_pretrained("AutoTokenizer", *location).save_pretrained(directory)

    def _decode_value(self, value: str, corruption: Corruption, row: int) -> str:
        return value if value.strip() else ""

    def _encode_present(self, items: list[str]) -> Packed:
        return self.encode_tokens(Packed.from_sequences(self.tokenizer(items), self.device))

    def _make_blank(self) -> str:
        return ""


class ImageProcessor(Processor):
    column = "image"

    @cached_property
    def _encoder(self) -> ImageEncoder:
        return ImageEncoder(getattr(self.config, self.spec.name), self.precision, self.device)

    @cached_property
    def _preprocessor(self) -> Any:
        with _IMPORT_LOCK:
            return load_image_processor(getattr(self.config, self.spec.name))

    def describe_steps(self, item: np.ndarray) -> np.ndarray:
        pixels: np.ndarray = item[0]
        return pixels

    def save_encoder(self, directory: Path) -> None:
        load_backbone(getattr(self.config, self.spec.name)).save_pretrained(directory)
        self._preprocessor.save_pretrained(directory)

    def _decode_value(self, value: bytes, corruption: Corruption, row: int) -> np.ndarray:
        image = corruption.corrupt_image(row, decode_image(value))
        return preprocess_images(self._preprocessor, [image])

    def _encode_present(self, items: list[np.ndarray]) -> Packed:
        return self._encoder(np.concatenate(items))

    def _make_blank(self) -> np.ndarray:
        return preprocess_images(self._preprocessor, [Image.new("RGB", (32, 32))])


class PixelProcessor(ImageProcessor):
    """For a fine-tuned backbone: each image is one step of flattened pixels."""

    is_standardized = False

    def _encode_present(self, items: list[np.ndarray]) -> Packed:
        if len({side for pixels in items for side in pixels.shape[2:]}) > 1:
            raise UserError("image.finetune needs an encoder whose images are square and one size.")
        steps = Packed.from_sequences([pixels.reshape(1, -1) for pixels in items], self.device)
        return steps.with_values(steps.values.to(self.dtype))


class VideoProcessor(ImageProcessor):
    """Each sampled frame is one step: the backbone's summary vector, or its cells' mean."""

    column = "media"

    def describe_steps(self, item: np.ndarray) -> np.ndarray:
        return item

    def _decode_value(self, value: bytes, corruption: Corruption, row: int) -> np.ndarray:
        """Return (frames, size, size, 3) bytes."""
        config = self.config.vision
        frames = corruption.corrupt_frames(
            row, decode_frames(value, config.rate, config.max_frames)
        )
        frames = crop_faces(frames) if config.faces else frames
        return np.array([ImageOps.fit(frame, (config.size, config.size)) for frame in frames])

    def _encode_present(self, items: list[np.ndarray]) -> Packed:
        preprocessor, frames, vectors = self._preprocessor, np.concatenate(items), []
        mean, deviation = 255 * np.array([preprocessor.image_mean, preprocessor.image_std], "f4")
        for start in range(0, len(frames), MAX_FRAMES_PER_PASS):
            pixels = (frames[start : start + MAX_FRAMES_PER_PASS] - mean) / deviation
            cells = self._encoder(pixels.transpose(0, 3, 1, 2))
            vectors.append(cells.first() if get_image_layout(cells.lengths[0])[0] else cells.mean())
        return Packed.from_lengths(torch.cat(vectors), np.array([len(item) for item in items]))

    def _make_blank(self) -> np.ndarray:
        return np.zeros((1, self.config.vision.size, self.config.vision.size, 3), np.uint8)


class AudioProcessor(Processor):
    column = "media"

    @cached_property
    def _encoder(self) -> AudioEncoder:
        return AudioEncoder(self.config.audio, self.precision, self.device)

    def save_encoder(self, directory: Path) -> None:
        """Whisper is saved whole, since it also transcribes."""
        if is_whisper(*(location := (self.config.audio.encoder, self.config.audio.revision))):
            save_whisper(*location, directory)
        else:
            load_model(*location).save_pretrained(directory)
            load_pretrained("AutoFeatureExtractor", *location).save_pretrained(directory)

    def _decode_value(self, value: bytes, corruption: Corruption, row: int) -> np.ndarray:
        return corruption.corrupt_waveform(row, decode_audio(value))

    def _encode_present(self, items: list[np.ndarray]) -> Packed:
        return self._encoder(items)

    def _make_blank(self) -> np.ndarray:
        return np.zeros(SAMPLE_RATE, np.float32)


class SpeechProcessor(AudioProcessor):
    """Transcribes with `audio.encoder` if that is Whisper. A step is one byte of the text."""

    is_standardized = False

    @cached_property
    def transcriber(self) -> Transcriber:
        return Transcriber(*self._find_whisper(), self.precision, self.device)

    def save_encoder(self, directory: Path) -> None:
        if not is_whisper(self.config.audio.encoder, self.config.audio.revision):
            save_whisper(*self._find_whisper(), directory)

    def _find_whisper(self) -> tuple[str, str]:
        location = self.config.audio.encoder, self.config.audio.revision
        return location if is_whisper(*location) else (DEFAULT_WHISPER, "main")

    def _encode_present(self, items: list[np.ndarray]) -> Packed:
        return pack_texts(self.transcriber.transcribe_waveforms(items))


def create_processor(spec: ModalitySpec, config: Config, device: torch.device = CPU) -> Processor:
    classes: dict[str, type[Processor]] = {
        "vectors": VectorProcessor,
        "text": SpeechProcessor if spec == SPEECH else TextProcessor,
        "image": PixelProcessor if config.image.finetune else ImageProcessor,
        "audio": AudioProcessor,
        "video": VideoProcessor,
    }
    return classes[spec.kind](spec, config, device)
