"""Robustness protocols from other papers, which also corrupt text."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import torch

from rual_core.data.features.corruptions import (
    Corruption,
    make_erasure_mask,
    make_noise_rng,
    make_sample_rng,
)
from rual_core.data.inputs import Batch, Inputs
from rual_core.data.manifest import TEXT
from rual_core.evaluation.cases import ERASURE_RATES, SEVERITIES, TABLE_ERASURE, list_missing_rates
from rual_core.evaluation.predictions import Predictions, predict_cases
from rual_core.evaluation.robustness import RobustnessResult, average_metrics
from rual_core.evaluation.uncertainty import evaluate_detection
from rual_core.models.base import Model, Output
from rual_core.packed import Packed, copy_to_device
from rual_core.progress import ProgressCallback, do_nothing

ProtocolPoint = tuple[str, float | None]
"""A protocol name and its corruption level, or None if it has no levels."""
MISSING_TEXT: ProtocolPoint = "missing/text", None


def sample_kept_modalities(row: int, modality_count: int, rate: float) -> tuple[bool, ...]:
    """Sample a keep mask as in GCNet: at least one is kept, and `rate` are dropped on average."""
    rng = make_sample_rng("missing", row)
    kept_index, draws = rng.integers(modality_count), rng.random(modality_count)
    drop_probability = rate * modality_count / (modality_count - 1)
    return tuple(
        bool(index == kept_index or draw >= drop_probability) for index, draw in enumerate(draws)
    )


class CorruptionProtocols:
    """The constructor caches the features of any corrupted texts and images not yet cached."""

    def __init__(self, inputs: Inputs, split: str = "test") -> None:
        self.inputs, self.split, manifest = inputs, split, inputs.dataset.manifest
        self._sources = {}
        if TEXT in manifest.encoded_modalities:
            for rate in ERASURE_RATES[1:]:
                self._sources["erasure", rate] = inputs.load_corrupted(
                    Corruption(split, rate), [TEXT]
                )
        for severity in SEVERITIES if inputs.raw_modalities else ():
            self._sources["noisy", severity] = inputs.load_corrupted(
                Corruption(split, severity=severity), inputs.raw_modalities
            )

    def evaluate_model(
        self, model: Model, on_progress: ProgressCallback = do_nothing
    ) -> RobustnessResult:
        if (inputs := model.align_inputs(self.inputs)) is not self.inputs:
            return CorruptionProtocols(inputs, self.split).evaluate_model(model, on_progress)
        point_predictions = predict_cases(
            model,
            self.inputs,
            self.split,
            lambda batch: self._compute_outputs(model, batch),
            on_progress,
        )
        scores = {point: predictions.metrics() for point, predictions in point_predictions.items()}
        metrics = {
            f"{protocol}/{name}" + ("" if level is None else f"_at_{level}"): value
            for (protocol, level), point_metrics in scores.items()
            for name, value in point_metrics.items()
        }
        for curve in dict.fromkeys(protocol for protocol, level in scores if level is not None):
            mean_metrics = average_metrics(
                [
                    point_metrics
                    for (protocol, _), point_metrics in scores.items()
                    if protocol == curve
                ]
            )
            metrics |= {f"summary/{curve}/{name}": value for name, value in mean_metrics.items()}
        metrics |= self._evaluate_detection(point_predictions)
        noisy_predictions = {
            f"noisy-{level}": [predictions]
            for (protocol, level), predictions in point_predictions.items()
            if protocol == "noisy"
        }
        if missing_text := point_predictions.get(MISSING_TEXT):
            noisy_predictions["missing-text"] = [missing_text]
        return RobustnessResult(metrics, noisy_predictions)

    def _evaluate_detection(
        self, point_predictions: Mapping[ProtocolPoint, Predictions]
    ) -> dict[str, float]:
        clean = point_predictions["erasure", 0.0]
        missing_text = point_predictions.get(MISSING_TEXT)
        metrics = evaluate_detection(TEXT, "missing", clean, [missing_text]) if missing_text else {}
        for name in self.inputs.widths:
            metrics |= evaluate_detection(
                name, "erasure", clean, [point_predictions["erasure", TABLE_ERASURE]]
            )
        for name, severity in product(self.inputs.raw_modalities, SEVERITIES):
            corrupted_mask = np.array([bool(make_noise_rng(name, row)) for row in clean.rows])
            metrics |= evaluate_detection(
                name,
                f"noisy_{severity}",
                clean,
                [point_predictions["noisy", severity]],
                corrupted_mask,
            )
        return metrics

    def _compute_outputs(self, model: Model, batch: Batch) -> dict[ProtocolPoint, Output]:
        clean = model.read_all(batch.inputs)
        absent = model.read_all(
            {name: model.make_absent_input(name, steps) for name, steps in batch.inputs.items()}
        )
        outputs: dict[ProtocolPoint, Output] = {}
        if TEXT in clean:
            outputs[MISSING_TEXT] = model.fuse(clean | {TEXT: absent[TEXT]})
        outputs["erasure", 0.0] = model.fuse(clean)
        for rate in ERASURE_RATES[1:]:
            source = self._sources.get(("erasure", rate))
            corrupted_inputs = source(batch.rows) if source else {}
            corrupted_inputs |= {
                name: _erase_steps(model, batch, name, rate)
                for name in batch.inputs
                if name not in corrupted_inputs
            }
            outputs["erasure", rate] = model(corrupted_inputs)
        for point, source in self._sources.items():
            if point[0] == "noisy":
                outputs[point] = model.fuse(clean | model.read_all(source(batch.rows)))
        return outputs | _fuse_random_subsets(model, batch, clean, absent)


def _erase_steps(model: Model, batch: Batch, modality: str, rate: float) -> Packed:
    steps = model.features(modality, batch.inputs[modality])
    row_lengths = zip(batch.rows, steps.lengths, strict=True)
    erasure_mask = np.concatenate(
        [make_erasure_mask(modality, row, length, rate) for row, length in row_lengths]
    )
    return steps.with_values(
        steps.values * copy_to_device(~erasure_mask, steps.values.device)[:, None]
    )


def _fuse_random_subsets(
    model: Model, batch: Batch, clean: Mapping[str, Any], absent: Mapping[str, Any]
) -> dict[ProtocolPoint, Output]:
    """Fuse each subset of modalities once, and select each sample's output by its subset."""
    fused: dict[tuple[bool, ...], torch.Tensor] = {}
    outputs: dict[ProtocolPoint, Output] = {}
    for rate in list_missing_rates(len(clean)):
        keep_masks = [sample_kept_modalities(row, len(clean), rate) for row in batch.rows]
        for keep_mask in set(keep_masks) - set(fused):
            readings = {
                name: (clean if is_kept else absent)[name]
                for name, is_kept in zip(clean, keep_mask, strict=True)
            }
            fused[keep_mask] = model.fuse(readings).scores
        scores = torch.stack(
            [fused[keep_mask][index] for index, keep_mask in enumerate(keep_masks)]
        )
        outputs["random_missing", round(rate, 2)] = Output(scores)
    return outputs


def predict_with_transcripts(
    model: Model, inputs: Inputs, texts: Mapping[int, str], split: str = "test"
) -> Predictions:
    inputs = model.align_inputs(inputs)
    source = inputs.load_corrupted(Corruption(split, transcripts=texts), [TEXT])
    return predict_cases(
        model, inputs, split, lambda batch: {None: model(batch.inputs | source(batch.rows))}
    )[None]
