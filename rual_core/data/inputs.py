"""Batched model inputs for a dataset and a config."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rual_core.config import Config
from rual_core.data.features.cache import pack_rows
from rual_core.data.features.corruptions import Corruption, TrainingAugmentation
from rual_core.data.features.device_cache import DeviceFeatureCache, fits_on_device
from rual_core.data.features.extractor import FeatureExtractor
from rual_core.data.features.preprocessing import Preprocessing
from rual_core.data.manifest import MEDIA_KINDS
from rual_core.data.resolve import resolve_config, restrict_manifest
from rual_core.data.store import Dataset
from rual_core.devices import get_default_device, get_native_precision
from rual_core.packed import Packed, copy_to_device
from rual_core.progress import ProgressCallback, do_nothing


@dataclass(frozen=True)
class Batch:
    rows: np.ndarray
    """(samples,) row indices in the dataset."""
    inputs: dict[str, Packed]
    """Cached features, text first. A fine-tuned encoder gets token ids or pixels instead."""
    labels: Tensor
    """(samples,) scores, or class indices."""


class Inputs:
    """A dataset's model inputs. The constructor computes any features missing from the cache.

    `preprocessing` replaces the statistics of this dataset's training split.
    """

    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        device: torch.device | None = None,
        on_progress: ProgressCallback = do_nothing,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        self.device = device or get_default_device()
        self.config = resolve_config(config, dataset.manifest, get_native_precision(self.device))
        modalities = restrict_manifest(dataset.manifest, self.config).modality_specs
        self.dataset = dataset = dataset.select_modalities(modalities)
        self._on_progress = on_progress
        self._create_extractor = partial(
            FeatureExtractor,
            dataset,
            self.config,
            self.device,
            on_progress,
            preprocessing=preprocessing,
        )
        extractor = self._create_extractor()
        self.sequences = {name: extractor.load_sequences(name) for name in modalities}
        self.preprocessing = extractor.fit_preprocessing()
        self.truncated_tokens = extractor.count_truncated_tokens()
        self.widths = {name: sequences.width for name, sequences in self.sequences.items()}
        self.classes = len(dataset.manifest.classes)
        self.labels = dataset.labels.astype(np.int64 if self.classes else np.float32)
        use_device_cache = fits_on_device(list(self.sequences.values()), self.device)
        self._loaders: dict[str, Callable[[np.ndarray], Packed]] = {
            name: DeviceFeatureCache(sequences, self.device)
            if use_device_cache
            else partial(pack_rows, sequences, device=self.device)
            for name, sequences in self.sequences.items()
        }

    def with_preprocessing(self, preprocessing: Preprocessing) -> "Inputs":
        if preprocessing.key == self.preprocessing.key:
            return self
        preprocessing.check_compatible(self.dataset.manifest)
        return Inputs(self.dataset, self.config, self.device, self._on_progress, preprocessing)

    def get_batch(self, rows: np.ndarray) -> Batch:
        inputs = {name: load_rows(rows) for name, load_rows in self._loaders.items()}
        return Batch(rows, inputs, copy_to_device(self.labels[rows], self.device))

    @property
    def raw_modalities(self) -> list[str]:
        """The modalities that are stored as raw text or images."""
        encoded = self.dataset.manifest.encoded_modalities
        return [name for name in encoded if name not in MEDIA_KINDS]

    def load_augmented_pairs(self) -> dict[str, tuple[Packed, Packed]]:
        """Return (clean, augmented) inputs of a few training samples for each raw modality."""
        rows = TrainingAugmentation().select_rows(self.dataset)
        clean, augmented = (
            self.get_batch(rows).inputs,
            self.load_corrupted(TrainingAugmentation(), self.raw_modalities)(rows),
        )
        return {name: (clean[name], packed) for name, packed in augmented.items()}

    def load_transcripts(self, split: str) -> dict[int, str]:
        """Return what speech recognition gives for each row of `split`."""
        return self._create_extractor(Corruption(split)).load_transcripts()

    def load_corrupted(
        self, corruption: Corruption, modalities: list[str]
    ) -> Callable[[np.ndarray], dict[str, Packed]]:
        """Return a function that loads the corrupted `modalities` for rows of `corruption`."""
        extractor = self._create_extractor(corruption)
        sequences_by_modality = {name: extractor.load_sequences(name) for name in modalities}
        corrupted_rows = extractor.rows  # the extractor would keep its text encoder in memory
        return lambda rows: {
            name: pack_rows(sequences, corrupted_rows.searchsorted(rows), self.device)
            for name, sequences in sequences_by_modality.items()
        }
