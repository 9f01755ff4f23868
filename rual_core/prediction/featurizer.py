"""Conversion of new samples to model inputs, with the processors and statistics of training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from rual_core.data.features.chunks import prefetch_results
from rual_core.data.features.processors import (
    SPEECH,
    SpeechProcessor,
    TextProcessor,
    create_processor,
)
from rual_core.data.manifest import AUDIO, TEXT
from rual_core.data.samples import Sample, get_stream_seconds
from rual_core.errors import UserError
from rual_core.evaluation.cases import can_transcribe
from rual_core.packed import Packed
from rual_core.prediction.bundle import SPEECH_DIRECTORY, Bundle, PresencePattern


@dataclass(frozen=True)
class PreparedSample:
    sample: Sample
    items: dict[str, Any]
    """Each present modality's decoded input, in the model's order."""
    transcript: str | None = None
    """Set if speech recognition gave the text."""

    @property
    def pattern(self) -> PresencePattern:
        return tuple(self.items)


class Featurizer:
    def __init__(self, bundle: Bundle, device: torch.device) -> None:
        config, self._manifest = bundle.description.config, bundle.description.data
        self._moments = bundle.moments
        self.processors = {
            name: create_processor(spec, config, device)
            for name, spec in self._manifest.modality_specs.items()
        }
        if isinstance(text := self.processors.get(TEXT), TextProcessor):
            text.lower_case = bundle.description.lower_case
        if (directory := bundle.directory / SPEECH_DIRECTORY).exists():
            config = config.override({"audio.encoder": str(directory.resolve())})
        self._speech = SpeechProcessor(SPEECH, config, device)

    def prepare_samples(self, samples: Sequence[Sample]) -> list[PreparedSample]:
        """Decode, and transcribe the clips that have no text. A row needs some modality."""
        if any(sample.media or sample.image for sample in samples):
            prepared = list(prefetch_results(self._prepare_sample, samples, len(samples)))
        else:
            prepared = list(map(self._prepare_sample, samples))
        indices = [
            index
            for index, entry in enumerate(prepared)
            if can_transcribe(self._manifest) and AUDIO in entry.items and TEXT not in entry.items
        ]
        if indices:
            waveforms = [prepared[index].items[AUDIO] for index in indices]
            texts = self._speech.transcriber.transcribe_waveforms(waveforms)
            for index, text in zip(indices, texts, strict=True):
                items = ({TEXT: text} if text else {}) | prepared[index].items
                prepared[index] = replace(prepared[index], items=items, transcript=text)
        return prepared

    def _prepare_sample(self, sample: Sample) -> PreparedSample:
        ignored = set()
        if sample.media_info:  # it omits a stream that --ignore names
            ignored = self._manifest.media.keys() - get_stream_seconds(sample.media_info).keys()
        items = {
            name: item
            for name, processor in self.processors.items()
            if name not in ignored and len(item := processor.prepare_sample(sample))
        }
        if not items:
            location, modalities = sample.location or f"id {sample.id!r}", self._manifest.modalities
            raise UserError(f"{location} has none of the model's modalities: {modalities}.")
        return PreparedSample(sample, items)

    def __call__(self, modality: str, samples: Sequence[PreparedSample]) -> Packed:
        processor = self.processors[modality]
        raw = processor.encode_batch([sample.items[modality] for sample in samples])
        return processor.finalize_batch(raw, self._moments.get(modality))

    def count_truncated_tokens(
        self, samples: Sequence[PreparedSample], text: Packed | None
    ) -> list[int]:
        """`text` holds the samples' text inputs, if they have any."""
        processor = self.processors.get(TEXT)
        if text is None or not isinstance(processor, TextProcessor):
            return [0] * len(samples)
        texts = [sample.items[TEXT] for sample in samples]
        counts: np.ndarray = processor.tokenizer.count_truncated(texts, text.lengths)
        return [int(count) for count in counts]
