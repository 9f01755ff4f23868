"""Feature extraction: tokens, frozen encoder outputs and standardized features."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rual_core.config import Config
from rual_core.data.features.cache import get_cache_path, load_or_compute, pack_rows
from rual_core.data.features.chunks import ChunkedEncoding
from rual_core.data.features.corruptions import Corruption
from rual_core.data.features.normalization import CPU, compute_moments
from rual_core.data.features.preprocessing import Preprocessing
from rual_core.data.features.processors import SPEECH, TextProcessor, create_processor
from rual_core.data.manifest import AUDIO, TEXT, Manifest
from rual_core.data.sequences import Sequences, iterate_batches
from rual_core.data.store import Dataset
from rual_core.encoders.speech import unpack_texts
from rual_core.memory import iterate_reusing_memory
from rual_core.packed import Packed
from rual_core.progress import ProgressCallback, track_progress
from rual_core.storage import get_storage_path

TRAINING_ONLY_FIELDS = {"lr", "projection_lr", "layer_decay", "dropout"}


def _get_encoder_key(config: Config, modality: str) -> dict[str, object]:
    excluded = TRAINING_ONLY_FIELDS | ({"finetune"} if modality == TEXT else set())
    key: dict[str, object] = getattr(config, modality).model_dump(exclude=excluded)
    return key


def get_encoder_cache_paths(manifest: Manifest, config: Config, device: str) -> dict[str, Path]:
    """Return the cache path of each encoder's outputs, whether or not it exists."""
    return {
        name: get_cache_path(
            name,
            manifest.fingerprint,
            _get_encoder_key(config, name),
            config.train.precision,
            device,
        )
        for name in manifest.encoded_modalities
        if not (name == TEXT and config.text.finetune)
    }


class FeatureExtractor:
    """Each modality's cached sequences, for a dataset and a resolved config.

    With `corruption`, they cover only its rows. `preprocessing`, if set, replaces the
    statistics of this dataset's training split.
    """

    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        device: torch.device,
        on_progress: ProgressCallback,
        corruption: Corruption | None = None,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        self.dataset, self.config, self.device = dataset, config, device
        self.on_progress, self.corruption = on_progress, corruption
        self.rows = (
            corruption.select_rows(dataset) if corruption else np.arange(len(dataset.labels))
        )
        self._preprocessing, manifest = preprocessing, dataset.manifest
        self._specs = manifest.modality_specs | {SPEECH.name: SPEECH}
        self._paths = get_encoder_cache_paths(manifest, config, device.type)
        if AUDIO in self._paths:
            self._paths[SPEECH.name] = get_cache_path("transcripts", self._paths[AUDIO].name)

    def load_sequences(self, modality: str) -> Sequences:
        spec = self._specs[modality]
        if spec.kind == "text" and modality not in self._paths:
            return self._load_tokens()
        if spec.kind == "text":
            return self._load_cached(self._paths[TEXT], self._compute_text_features, is_text=True)
        processor = create_processor(spec, self.config, self.device)
        chunks = None if spec.kind == "vectors" else self.open_chunks(modality)

        def compute_batches() -> Iterator[Packed]:
            raw = chunks.load_all(self.on_progress) if chunks else self.dataset.features(modality)
            moments = self.load_moments(modality, None if self.corruption else raw)
            for rows in iterate_batches(np.arange(len(raw)), 64):
                yield processor.finalize_batch(pack_rows(raw, rows, CPU), moments)

        vector_path = get_cache_path("features", self.dataset.manifest.content_key, modality)
        sequences = self._load_cached(self._paths.get(modality, vector_path), compute_batches)
        if chunks:
            chunks.discard_loaded()
        return sequences

    def load_transcripts(self) -> dict[int, str]:
        """Return what speech recognition gives for each row. Its chunks are its cache."""
        sequences = self.open_chunks(SPEECH.name).load_all(self.on_progress)
        texts = unpack_texts(sequences[index] for index in range(len(sequences)))
        return dict(zip(self.rows.tolist(), texts, strict=True))

    def open_chunks(self, modality: str, is_clean: bool = False) -> ChunkedEncoding:
        processor = create_processor(self._specs[modality], self.config, self.device)
        corruption = None if is_clean else self.corruption
        return ChunkedEncoding(self.dataset, processor, corruption, self._paths[modality].name)

    def list_missing_chunks(self, modality: str) -> list[int]:
        """Return the chunks that `load_sequences` or `load_transcripts` would have to compute."""
        if get_storage_path(self._get_variant_path(self._paths[modality])).exists():
            return []
        return self.open_chunks(modality).list_missing_chunks()

    def fit_preprocessing(self) -> Preprocessing:
        manifest = self.dataset.manifest
        all_moments = {
            name: moments
            for name in manifest.modality_specs
            if (moments := self.load_moments(name)) is not None
        }
        return self._preprocessing or Preprocessing(manifest, all_moments, self.should_lowercase())

    def load_moments(self, modality: str, raw: Sequences | None = None) -> Tensor | None:
        """Return (2, width) training moments, or None if the modality is not standardized.

        `raw` holds every row's clean features, if the caller has them.
        """
        spec = self._specs[modality]
        if not create_processor(spec, self.config).is_standardized:
            return None
        if self._preprocessing:
            return self._preprocessing.moments[modality]

        def compute_batches() -> Iterator[Packed]:
            chunks = None if spec.kind == "vectors" else self.open_chunks(modality, is_clean=True)
            sequences = raw or (
                chunks.load_all(self.on_progress) if chunks else self.dataset.features(modality)
            )
            moments = compute_moments(sequences, self.dataset.get_rows("train"))
            if chunks:
                chunks.discard_loaded()
            yield Packed.from_lengths(moments, np.array([2]))

        encoder = self._paths[modality].name if modality in self._paths else None
        path = get_cache_path("moments", self.dataset.manifest.content_key, modality, encoder)
        return torch.tensor(load_or_compute(path, compute_batches)[0])

    def should_lowercase(self) -> bool:
        """Return whether to lowercase. MOSI's all-uppercase text would mislead a cased encoder."""
        if self._preprocessing:
            return self._preprocessing.lower_case
        return _is_uppercase_corpus(self.dataset)

    def count_truncated_tokens(self) -> np.ndarray:
        """Return (rows,) counts of each text's tokens beyond `text.max_tokens`."""
        if TEXT not in self.dataset.manifest.encoded_modalities:
            return np.zeros(len(self.rows), np.int64)

        def compute_batches() -> Iterator[Packed]:
            lengths, texts = self._load_tokens().lengths, self.dataset.table[TEXT]
            tokenizer = self._text_processor.tokenizer
            counts = [
                tokenizer.count_truncated(texts.take(rows).to_pylist(), lengths[rows])
                for rows in iterate_batches(self.rows, 8192)
            ]
            yield Packed.from_sequences([np.concatenate(counts)], CPU)

        path = self._get_text_path("truncation")
        return self._load_cached(path, compute_batches, is_text=True)[0][:, 0]

    @cached_property
    def _text_processor(self) -> TextProcessor:
        processor = TextProcessor(self._specs[TEXT], self.config, self.device)
        processor.lower_case = self.should_lowercase()
        return processor

    def _get_text_path(self, prefix: str) -> Path:
        key = _get_encoder_key(self.config, TEXT)
        return get_cache_path(prefix, self.dataset.manifest.fingerprint, key)

    def _get_variant_path(self, path: Path, is_text: bool = False) -> Path:
        # Of the preprocessing, only the letter case affects a text.
        is_unaffected = is_text and self.should_lowercase() == _is_uppercase_corpus(self.dataset)
        if self._preprocessing and not is_unaffected:
            path = get_cache_path("transferred", path.name, self._preprocessing.key)
        if self.corruption:
            path = get_cache_path("corrupted", path.name, self.corruption.key)
        return path

    def _load_cached(
        self, path: Path, compute_batches: Callable[[], Iterator[Packed]], is_text: bool = False
    ) -> Sequences:
        return load_or_compute(self._get_variant_path(path, is_text), compute_batches)

    def _iterate_index_batches(self, task: str, batch_size: int) -> Iterator[np.ndarray]:
        """Iterate over batches of indices into `self.rows`, reporting progress."""
        index_batches = list(iterate_batches(np.arange(len(self.rows)), batch_size))
        return iterate_reusing_memory(track_progress(index_batches, task, self.on_progress))

    def _load_tokens(self) -> Sequences:
        return self._load_cached(self._get_text_path("tokens"), self._tokenize_texts, is_text=True)

    def _tokenize_texts(self) -> Iterator[Packed]:
        texts, corruption = self.dataset.table[TEXT], self.corruption
        tokenizer = self._text_processor.tokenizer
        for indices in self._iterate_index_batches("tokenizing", 8192):
            rows = self.rows[indices].tolist()
            batch_texts = [texts[row].as_py() for row in rows]
            token_ids = tokenizer(
                list(map(corruption.corrupt_text, rows, batch_texts)) if corruption else batch_texts
            )
            if corruption and corruption.erasure:
                unknown_ids = repeat(tokenizer.unknown_token_id)
                token_ids = list(map(corruption.corrupt_tokens, rows, token_ids, unknown_ids))
            yield Packed.from_sequences(token_ids, CPU)

    def _compute_text_features(self) -> Iterator[Packed]:
        tokens = self._load_tokens()
        for indices in self._iterate_index_batches("encoding text", 64):
            yield self._text_processor.encode_tokens(pack_rows(tokens, indices, self.device))


def _is_uppercase_corpus(dataset: Dataset) -> bool:
    texts = dataset.table[TEXT]
    return all((text := texts[row].as_py()) == text.upper() for row in dataset.get_rows("train"))
