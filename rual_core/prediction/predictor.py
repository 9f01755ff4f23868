"""Predictions, each modality's reliability, and conformal intervals or class sets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rual_core.data.importers import read_unlabeled_samples
from rual_core.data.importers.arrays import make_unlabeled_sample
from rual_core.data.manifest import TEXT
from rual_core.data.samples import Sample
from rual_core.devices import get_default_device, get_native_precision
from rual_core.errors import UserError, make_unknown_name_error
from rual_core.evaluation.cases import can_transcribe
from rual_core.evaluation.conformal import DEFAULT_COVERAGE, ConformalCalibration
from rual_core.evaluation.predictions import convert_output
from rual_core.memory import report_out_of_memory
from rual_core.prediction.bundle import PresencePattern, load_bundle, make_absent_batch
from rual_core.prediction.featurizer import Featurizer, PreparedSample

BATCH_SIZE = 32
PredictionRow = dict[str, Any]
UNCALIBRATED = ConformalCalibration(np.zeros(0))
"""A calibration without samples: its intervals and sets contain every label."""


class Predictor:
    """Runs an exported model, without Ray, MLflow or the training data."""

    def __init__(self, folder: Path | str, device: torch.device | None = None) -> None:
        self._device = device or get_default_device()
        bundle = load_bundle(Path(folder), get_native_precision(self._device))
        self._model, self._conformals = bundle.model.to(self._device), bundle.conformals
        self.data, self.modalities = bundle.description.data, list(bundle.description.widths)
        self._featurizer = Featurizer(bundle, self._device)

    def predict(
        self, rows: Iterable[Mapping[str, Any]], coverage: float = DEFAULT_COVERAGE
    ) -> list[PredictionRow]:
        """Predict `rows`, with optional `id`, `text`, `image`, `media` and feature keys."""
        return self.predict_samples(self.parse_rows(rows), coverage)

    def predict_file(
        self, path: Path | str, coverage: float = DEFAULT_COVERAGE, **options: Any
    ) -> list[PredictionRow]:
        """Predict a file, directory or zip archive in any importable layout, or one clip."""
        with self.read_file(Path(path), **options) as samples:
            return self.predict_samples(samples, coverage)

    def read_file(self, path: Path, **options: Any) -> AbstractContextManager[Iterable[Sample]]:
        return read_unlabeled_samples(path, self.modalities, self.data, **options)

    def parse_rows(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Sample]:
        keys = [name for name in self.modalities if name not in self.data.media]
        keys += ["media"] * bool(self.data.media)
        for index, row in enumerate(rows):
            if unknown_keys := [key for key in row if key not in ("id", *keys)]:
                raise make_unknown_name_error("modality", unknown_keys[0], keys)
            yield make_unlabeled_sample(row, index, self.data.widths)

    def predict_samples(
        self, samples: Iterable[Sample], coverage: float = DEFAULT_COVERAGE
    ) -> list[PredictionRow]:
        """The rows have a `label` if any sample has one."""
        UNCALIBRATED.get_threshold(coverage)  # validates coverage before the first batch
        samples, rows, labels = iter(samples), [], []
        while batch := self._featurizer.prepare_samples(list(islice(samples, BATCH_SIZE))):
            groups: dict[PresencePattern, list[int]] = defaultdict(list)
            for index, sample in enumerate(batch):
                groups[sample.pattern].append(index)
            results: dict[int, PredictionRow] = {}
            for pattern, indices in groups.items():
                group_results = self._predict_batch(
                    [batch[index] for index in indices], pattern, coverage
                )
                results |= zip(indices, group_results, strict=True)
            rows += [results[index] for index in range(len(batch))]
            labels += [entry.sample.given_label for entry in batch]
        if all(label is None for label in labels):
            return rows
        return [row | {"label": label} for row, label in zip(rows, labels, strict=True)]

    @torch.no_grad()
    @report_out_of_memory()
    def _predict_batch(
        self, samples: Sequence[PreparedSample], pattern: PresencePattern, coverage: float
    ) -> list[PredictionRow]:
        inputs = {
            name: self._featurizer(name, samples)
            if name in pattern
            else make_absent_batch(self._model, name, len(samples), self._device)
            for name in self.modalities
        }
        signals = convert_output(self._model, self._model(inputs))
        values, conformal = signals.pop("values"), self._conformals.get(pattern, UNCALIBRATED)
        columns: dict[str, Any] = {"id": [entry.sample.id for entry in samples]}
        if classes := self.data.classes:
            columns["prediction"] = [classes[index] for index in values.argmax(1)]
            columns |= {
                f"p_{name}": values[:, index].tolist() for index, name in enumerate(classes)
            }
            sets = conformal.compute_sets(values, coverage)
            columns["set"] = [[classes[index] for index in np.flatnonzero(mask)] for mask in sets]
        else:
            columns["prediction"] = values[:, 0].clip(-self.data.limit, self.data.limit).tolist()
            bounds = conformal.compute_intervals(values, signals, coverage, self.data.limit)
            columns["low"], columns["high"] = bounds.tolist()
        nulls = [None] * len(samples)
        columns["uncertainty"] = signals["u"].tolist() if "u" in signals else nulls
        for name in self.modalities:
            uncertainty = signals.get(f"u_{name}") if name in pattern else np.ones(len(samples))
            columns[f"reliability_{name}"] = (
                nulls if uncertainty is None else (1 - uncertainty).tolist()
            )
        columns["absent"] = [
            [name for name in self.modalities if name not in pattern] for _ in samples
        ]
        text = inputs[TEXT] if TEXT in pattern else None
        columns["truncated_tokens"] = self._featurizer.count_truncated_tokens(samples, text)
        if can_transcribe(self.data):
            columns["transcript"] = [entry.transcript for entry in samples]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    @torch.no_grad()
    def attention(self, sample: Sample) -> dict[str, tuple[np.ndarray, Any]]:
        """Return each present modality's (steps,) weights, and its tokens, pixels or waveform."""
        results, (prepared,) = {}, self._featurizer.prepare_samples([sample])
        for name, item in prepared.items.items():
            weights = self._model.attention(name, self._featurizer(name, [prepared]))
            if weights is None:
                raise UserError(
                    f"{self._model.card.title} pools without attention, so it cannot be plotted."
                )
            content = self._featurizer.processors[name].describe_steps(item)
            results[name] = weights.cpu().numpy(), content
        return results
