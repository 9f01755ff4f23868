"""The paper's protocols: missing modalities, Gaussian noise (Eq. 16), and modality weights."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import mean
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rual_core.data.inputs import Batch, Inputs
from rual_core.evaluation.cases import (
    ALL,
    NOISE_DRAW_COUNT,
    SIGMAS,
    TABLE_SIGMA,
    RobustnessCase,
    get_scenarios,
    get_weight_key,
    list_targets,
)
from rual_core.evaluation.predictions import Predictions, predict_cases
from rual_core.evaluation.uncertainty import evaluate_detection
from rual_core.models.base import Model, Output
from rual_core.packed import Packed, copy_to_device
from rual_core.progress import ProgressCallback, do_nothing


class RobustnessResult(NamedTuple):
    metrics: dict[str, float]
    predictions: dict[str, list[Predictions]]
    """Predictions per noise draw, for the cases that report tables compare."""


def evaluate_robustness(
    model: Model, inputs: Inputs, split: str = "test", on_progress: ProgressCallback = do_nothing
) -> dict[str, float]:
    """Return the metrics of every case, averaged over draws, with the keys defined in `cases`."""
    return evaluate_paper_protocols(model, inputs, split, on_progress).metrics


def evaluate_paper_protocols(
    model: Model, inputs: Inputs, split: str, on_progress: ProgressCallback
) -> RobustnessResult:
    auxiliary_modalities = inputs.dataset.manifest.auxiliary_modalities
    if not auxiliary_modalities:
        return RobustnessResult({}, {})
    compute_outputs = partial(_compute_case_outputs, model, auxiliary_modalities)
    draws = defaultdict(list)
    for (case, _), predictions in predict_cases(
        model, inputs, split, compute_outputs, on_progress
    ).items():
        draws[case].append(predictions)
    scores = {
        case: average_metrics([predictions.metrics() for predictions in case_draws])
        for case, case_draws in draws.items()
    }
    metrics = {
        case.get_metric_key(name): value for case in scores for name, value in scores[case].items()
    }
    for target in list_targets(auxiliary_modalities):
        curve = average_metrics([scores[RobustnessCase(target, sigma)] for sigma in SIGMAS])
        metrics |= {f"summary/noise_{target}/{name}": value for name, value in curve.items()}
    for name in auxiliary_modalities:
        (clean,) = draws[RobustnessCase(name, 0.0)]
        metrics |= evaluate_detection(
            name, "noise", clean, draws[RobustnessCase(name, TABLE_SIGMA)]
        )
        metrics |= evaluate_detection(name, "missing", clean, draws[RobustnessCase(name, None)])
    for scenario, case in get_scenarios(auxiliary_modalities).items():
        weights = average_metrics(
            [
                _compute_modality_weights(predictions, list(inputs.widths))
                for predictions in draws[case]
            ]
        )
        metrics |= {get_weight_key(scenario, name): value for name, value in weights.items()}
    return RobustnessResult(
        metrics, {case.name: draws[case] for case in draws if case.sigma in (None, TABLE_SIGMA)}
    )


def compute_corrupted_metrics(model: Model, inputs: Inputs, split: str) -> dict[str, float]:
    """Average the metrics over the noisy and missing cases of each auxiliary modality."""
    auxiliary_modalities = inputs.dataset.manifest.auxiliary_modalities

    def compute_outputs(batch: Batch) -> dict[RobustnessCase, Output]:
        clean = model.read_all(batch.inputs)
        return {
            RobustnessCase(name, sigma): model.fuse(clean | {name: model.read(name, steps)})
            for name in auxiliary_modalities
            for sigma, _, steps in _iterate_corruptions(
                model, batch, name, SIGMAS[-1:], draw_count=1
            )
        }

    cases = predict_cases(model, inputs, split, compute_outputs)
    return average_metrics([predictions.metrics() for predictions in cases.values()])


def sample_unit_noise(batch: Batch, modality: str, draw: int) -> Tensor:
    """Sample N(0, 1) noise, seeded per row: it is the same for any model, batch or world size."""
    steps, stream = batch.inputs[modality], zlib.crc32(modality.encode())
    parts = [
        np.random.default_rng([stream, draw, row]).standard_normal(
            (length, steps.values.shape[1]), np.float32
        )
        for row, length in zip(batch.rows, steps.lengths, strict=True)
    ]
    return copy_to_device(np.concatenate(parts), steps.values.device)


def _iterate_corruptions(
    model: Model, batch: Batch, modality: str, sigmas: Sequence[float], draw_count: int
) -> Iterator[tuple[float | None, int, Packed]]:
    """Yield (sigma, draw, corrupted input). `sigma` is None for the missing modality."""
    steps = model.features(modality, batch.inputs[modality])  # not a fine-tuned image's pixels
    batch = replace(batch, inputs={modality: steps})
    yield None, 0, model.make_absent_input(modality, steps)
    # An absent modality gets no noise.
    is_present = steps.compute_presence_mask()[steps.segment_ids, None]
    for draw in range(draw_count):
        noise = sample_unit_noise(batch, modality, draw) * is_present
        for sigma in (level for level in sigmas if level or not draw):
            values = steps.values.add(noise, alpha=sigma) if sigma else steps.values
            yield sigma, draw, steps.with_values(values)


def _compute_case_outputs(
    model: Model, auxiliary_modalities: list[str], batch: Batch
) -> dict[tuple[RobustnessCase, int], Output]:
    """Encode text once, and each auxiliary modality once per corruption."""
    clean = model.read_all(batch.inputs)
    corrupted: dict[tuple[float | None, int], dict[str, object]] = defaultdict(dict)
    for name in auxiliary_modalities:
        for sigma, draw, steps in _iterate_corruptions(
            model, batch, name, SIGMAS, NOISE_DRAW_COUNT
        ):
            corrupted[sigma, draw][name] = model.read(name, steps)
    return {
        (RobustnessCase(target, sigma), draw): model.fuse(
            clean | (readings if target == ALL else {target: readings[target]})
        )
        for target in list_targets(auxiliary_modalities)
        for (sigma, draw), readings in corrupted.items()
    }


def _compute_modality_weights(predictions: Predictions, modalities: list[str]) -> dict[str, float]:
    """Return each signal's mean, and the proxy for the weights of Fig. 4: (1 - u_m) / Σ(1 - u)."""
    signals = predictions.signals
    if f"u_{modalities[0]}" not in signals:
        return {name: float(values.mean()) for name, values in signals.items()}
    confidence = np.stack([1 - signals[f"u_{name}"] for name in modalities]) + 1e-9
    proxy_weights = dict(
        zip((f"proxy_{name}" for name in modalities), confidence / confidence.sum(0), strict=True)
    )
    return {name: float(values.mean()) for name, values in (signals | proxy_weights).items()}


def average_metrics(metric_dicts: list[dict[str, float]]) -> dict[str, float]:
    return {
        name: mean(metrics[name] for metrics in metric_dicts)
        for name in metric_dicts[0]
        if all(name in metrics for metrics in metric_dicts)
    }
