"""Encoding of clips and images as Ray tasks, on every node and GPU, before any run starts."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import batched
from typing import Any

import ray
import torch
from ray.exceptions import RayTaskError

from rual_core.config import Config
from rual_core.data.catalog import open_dataset, share_dataset
from rual_core.data.features.chunks import ChunkedEncoding
from rual_core.data.features.corruptions import Corruption
from rual_core.data.features.extractor import FeatureExtractor, get_encoder_cache_paths
from rual_core.data.manifest import AUDIO, TEXT
from rual_core.data.store import Dataset
from rual_core.evaluation.cases import list_signal_cases
from rual_core.evaluation.signal import get_extraction
from rual_core.hashing import hash_values
from rual_core.progress import do_nothing
from rual_core.storage import get_shared_storage, get_storage_path
from rual_platform.execution.cluster import Cluster
from rual_platform.execution.resources import plan_placement
from rual_platform.execution.worker import WorkerContext
from rual_platform.log import Progress, ThrottledLogger, end_progress
from rual_platform.runs.spec import EvaluationSuite, RunSpec

MIN_CHUNK_COUNT = 3
"""Fewer are left to the run's own worker, since starting another process takes longer."""
MAX_CHUNKS_PER_GPU_TASK = 32
"""Ray starts a process for each GPU task, so that its memory is freed afterward."""


@dataclass(frozen=True)
class Extraction:
    data_name: str
    data_fingerprint: str
    config: Config
    modality: str
    corruption: Corruption | None
    key: str

    def create_extractor(self, dataset: Dataset, device: str) -> FeatureExtractor:
        return FeatureExtractor(
            dataset, self.config, torch.device(device), do_nothing, self.corruption
        )


def extract_features(cluster: Cluster, context: WorkerContext, specs: Sequence[RunSpec]) -> None:
    """Compute the chunks that `specs` lack. Finished chunks survive a kill."""
    load_dataset, missing = cache(open_dataset), []
    for extraction in {entry.key: entry for entry in _list_extractions(specs)}.values():
        dataset = load_dataset(extraction.data_name, extraction.data_fingerprint)
        extractor = extraction.create_extractor(dataset, context.device)
        if indices := extractor.list_missing_chunks(extraction.modality):
            share_dataset(extraction.data_name)
            missing.append((extraction, indices))
    if (chunk_count := sum(len(indices) for _, indices in missing)) < MIN_CHUNK_COUNT:
        return
    resources, nodes = cluster.resources, cluster.nodes
    placement = plan_placement(replace(resources, workers=1), nodes, finetune=False)
    slot_count = min(max(1, placement.count_slots(nodes)), resources.parallel or chunk_count)
    # Decoding is the limit on a GPU node, whose cores far outnumber its tasks.
    usable_nodes = [node for node in nodes if placement.count_slots([node])]
    thread_count = max(1, placement.node_cpus * len(usable_nodes) // slot_count)
    task_size = min(MAX_CHUNKS_PER_GPU_TASK, math.ceil(chunk_count / slot_count))
    remote = ray.remote(num_cpus=1, num_gpus=placement.gpus)(_extract_chunks)
    tasks = deque(
        (extraction, group)
        for extraction, indices in missing
        for group in batched(indices, task_size if placement.gpus else 1, strict=False)
    )
    running: dict[Any, tuple[Extraction, tuple[int, ...]]] = {}
    completed_count, progress_logger = 0, ThrottledLogger(delay=0)
    try:
        while tasks or running:
            while tasks and len(running) < (resources.parallel or 4 * slot_count):
                task = tasks.popleft()
                running[remote.remote(context, min(thread_count, placement.node_cpus), *task)] = (
                    task
                )
            activity = f"encoding {next(iter(running.values()))[0].modality}"
            progress = Progress("extraction", activity, completed_count, chunk_count)
            progress_logger.log(f"{activity}: {completed_count} of {chunk_count} chunks", progress)
            for reference in ray.wait(list(running), timeout=1)[0]:
                completed_count += len(running.pop(reference)[1])
                ray.get(reference)
    except RayTaskError as error:
        raise error.cause from None
    finally:
        end_progress("extraction")
        for reference in running:
            ray.cancel(reference, force=True)


def _list_extractions(specs: Sequence[RunSpec]) -> Iterator[Extraction]:
    for spec in specs:
        paths = get_encoder_cache_paths(spec.data, spec.config, spec.device)
        requests: list[tuple[str, Corruption | None]] = [
            (name, None)
            for name, path in paths.items()
            if name != TEXT and not get_storage_path(path).exists()
        ]
        if EvaluationSuite.SIGNAL in spec.suites:
            requests += [get_extraction(case, "test") for case in list_signal_cases(spec.data)]
        for modality, corruption in requests:
            path = paths.get(modality) or paths[AUDIO]  # transcripts come from the audio
            key = hash_values(modality, path.name, corruption and corruption.key)
            data = spec.data
            yield Extraction(data.name, data.fingerprint, spec.config, modality, corruption, key)


_open_chunks: dict[str, ChunkedEncoding] = {}
"""The latest extraction in this worker process, with its loaded encoder."""


def _extract_chunks(
    context: WorkerContext, thread_count: int, extraction: Extraction, indices: tuple[int, ...]
) -> None:
    context.prepare_worker()
    torch.set_num_threads(thread_count)
    if extraction.key not in _open_chunks:
        _open_chunks.clear()
        dataset = open_dataset(extraction.data_name, extraction.data_fingerprint)
        extractor = extraction.create_extractor(dataset, context.device)
        _open_chunks[extraction.key] = extractor.open_chunks(extraction.modality)
    chunks = _open_chunks[extraction.key]
    for index in indices:
        chunks.load_chunk(index)
        if get_shared_storage():  # the node that assembles the chunks fetches them from there
            chunks.paths[index].unlink(missing_ok=True)
