"""A study's plan, with a rough duration from its arithmetic and a worker's measured speed."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import nn

from rual_core.config import NO_ABLATION
from rual_core.data.features.extractor import get_encoder_cache_paths
from rual_core.data.manifest import AUDIO, IMAGE, TEXT, VISION
from rual_core.devices import get_default_device
from rual_core.encoders.pretrained import load_pretrained
from rual_core.storage import get_storage_path
from rual_platform.execution.cluster import Cluster
from rual_platform.execution.resources import Placement
from rual_platform.log import logger
from rual_platform.runs.spec import RunSpec
from rual_platform.study.planning import RunGroups

# Fitted to the runs in docs/results.md.
CALLS_PER_STEP = 2400
FLOPS_PER_WEIGHT_AND_TOKEN = 9  # forward and backward are 6; the rest is casts and Adam
TOKENS_PER_WORD = 1.3
IMAGE_FLOPS, IMAGE_VALUES = 1.6e10, 49 * 2048  # ResNet-50, with decoding
AUDIO_FLOPS, AUDIO_WIDTH = 4e9, 512  # Whisper-base, per second of sound
FLOPS_PER_INPUT_VALUE = 500
EVALUATION_EPOCHS = 1
STARTUP_SECONDS = 15


@dataclass(frozen=True)
class Speed:
    flops: float
    """Per second, on one core or one GPU."""
    call_seconds: float
    """For one small torch operation."""


def measure_speed(precision: str) -> Speed:
    torch.set_num_threads(1)
    device, dtype = get_default_device(), torch.bfloat16 if precision == "bf16" else torch.float32

    def time_layer(layer: nn.Module, values: torch.Tensor, repeats: int) -> float:
        layer(values).sum().item()
        start_time = time.perf_counter()
        for _ in range(repeats):
            output = layer(values)
        output.sum().item()
        return (time.perf_counter() - start_time) / repeats

    matmul_seconds = time_layer(
        nn.Linear(768, 768, device=device, dtype=dtype), torch.ones(512, 768).to(device, dtype), 30
    )
    call_seconds = time_layer(
        nn.LayerNorm(72, device=device), torch.ones(32, 72, device=device), 2000
    )
    return Speed(2 * 512 * 768 * 768 / matmul_seconds, call_seconds)


def estimate_seconds(specs: list[RunSpec], speed: Speed, placement: Placement, slots: int) -> float:
    """Estimate one dataset's runs, with any pending encoding, if none stops early."""
    if not specs:
        return 0.0
    config, data = specs[0].config, specs[0].data
    tokens = weights = width = 0.0
    if TEXT in data.encoded_modalities:
        encoder = load_pretrained("AutoConfig", config.text.encoder, config.text.revision)
        width = getattr(encoder, "hidden_size", 768)
        weights = 12 * width**2 * getattr(encoder, "num_hidden_layers", 12)
        tokens = min(int(config.text.max_tokens), 2 + TOKENS_PER_WORD * data.mean_lengths[TEXT])
    values = tokens * width + data.has_images * IMAGE_VALUES
    values += sum(data.mean_lengths[name] * size for name, size in data.widths.items())
    audio_seconds, frames = data.media.get(AUDIO, 0), data.media.get(VISION, 0) * config.vision.rate
    values += audio_seconds * config.audio.rate * AUDIO_WIDTH + frames * 2048
    flops = (
        values * FLOPS_PER_INPUT_VALUE
        + config.image.finetune * 3 * IMAGE_FLOPS
        + config.text.finetune * tokens * weights * FLOPS_PER_WEIGHT_AND_TOKEN
    )
    train = data.splits["train"]
    epoch = train * flops / (speed.flops * placement.cpus * specs[0].workers)
    epoch += math.ceil(train / config.train.batch_size) * CALLS_PER_STEP * speed.call_seconds
    training = (
        len(specs) * (config.train.epochs + EVALUATION_EPOCHS) * epoch / min(slots, len(specs))
    )
    costs = {IMAGE: IMAGE_FLOPS, TEXT: 3 * tokens * weights}
    costs |= {AUDIO: audio_seconds * AUDIO_FLOPS, VISION: frames * IMAGE_FLOPS}
    caches = get_encoder_cache_paths(data, config, specs[0].device)
    encoding = sum(data.splits.values()) * sum(
        costs[name] for name, path in caches.items() if not get_storage_path(path).exists()
    )
    return training + encoding / (speed.flops * (1 if placement.gpus else placement.node_cpus))


def log_plan(
    cluster: Cluster,
    all_groups: list[RunGroups],
    unfinished: list[RunSpec],
    should_estimate: bool = True,
) -> None:
    if not all_groups:
        logger.info("No dataset to train on. The report says how to get each; or try --demo.")
        return
    unfinished_by_dataset = defaultdict(list)
    for spec in unfinished:
        unfinished_by_dataset[spec.data.name].append(spec)
    durations: dict[str, float] = {}
    summary = f"To train: {len(unfinished)}." if unfinished else "Nothing is left to train."
    if unfinished and should_estimate:
        placement = cluster.find_placement(any(spec.config.is_finetuned for spec in unfinished))
        slots = min(
            placement.count_slots(cluster.nodes), cluster.resources.parallel or len(unfinished)
        )
        speed = cluster.run_on_worker(
            placement, measure_speed, unfinished[0].config.train.precision
        )
        for name, specs in unfinished_by_dataset.items():
            durations[name] = estimate_seconds(specs, speed, placement, slots)
        total = _format_duration(sum(durations.values()) + STARTUP_SECONDS)
        summary = (
            f"To train: {len(unfinished)}, {slots} at a time on {cluster.hardware.name}: "
            f"about {total}, less if runs stop early."
        )
    for groups in all_groups:
        name, run_count = groups[NO_ABLATION][0].data.name, sum(map(len, groups.values()))
        finished_count = run_count - len(unfinished_by_dataset[name])
        duration = f", about {_format_duration(durations[name])}" if name in durations else ""
        logger.info(
            f"{name}: {', '.join(groups)}. {run_count} runs, {finished_count} finished{duration}."
        )
    logger.info(summary)


def _format_duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds > 7200 else f"{math.ceil(seconds / 60)} min"
