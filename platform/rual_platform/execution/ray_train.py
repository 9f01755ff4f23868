"""A job as a Ray Train run, whose workers share each batch with DDP."""

import os
import socket
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue
from torch.distributed import TCPStore, init_process_group

from rual_core import distributed
from rual_platform.errors import CrashError
from rual_platform.execution.job import RunTask
from rual_platform.execution.worker import JobEvents, WorkerContext, execute_job

# The driver retries, so Ray Train need not. mypy sees the first version of this class.
NO_RETRIES = FailureConfig(controller_failure_limit=0)  # type: ignore[call-arg]
# Ray Train detects a dead worker. A live one may be filling the feature cache for hours.
COLLECTIVE_TIMEOUT = timedelta(days=1)
_listeners: list[socket.socket] = []


def _open_listener() -> tuple[str, int]:
    _listeners.append(socket.create_server((ray.util.get_node_ip_address(), 0)))
    host, port = _listeners[-1].getsockname()
    return host, port


def _join_process_group(backend: str, host: str, port: int, rank: int, size: int) -> None:
    listener = _listeners.pop().detach() if rank == 0 else None
    store = TCPStore(host, port, size, rank == 0, COLLECTIVE_TIMEOUT, master_listen_fd=listener)
    init_process_group(backend, store=store, rank=rank, world_size=size, timeout=COLLECTIVE_TIMEOUT)


class _NodeBackend(Backend):
    """Rendezvous at rank 0's Ray address. By default torch would listen on every interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        rendezvous = backend_config.backend, *worker_group.execute_single(0, _open_listener)
        start, size = worker_group.execute_single_async, len(worker_group)
        ray.get([start(rank, _join_process_group, *rendezvous, rank, size) for rank in range(size)])


@dataclass
class _NodeConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _NodeBackend


def execute_distributed_job(tasks: Sequence[RunTask], context: WorkerContext) -> JobEvents:
    """Relay the events of `execute_job` from Ray Train's workers, which wait after each one."""
    os.environ.update(context.environment)
    event_queue, continue_queue = (Queue(actor_options={"num_cpus": 0}) for _ in range(2))

    def run_worker() -> None:
        is_main = distributed.get_rank() == 0
        for key, event in execute_job(tasks, context):
            if is_main or isinstance(event, Exception):
                event_queue.put((key, event))
            if isinstance(event, Exception):
                raise event  # so that Ray Train stops the workers that wait for this one
            if not all(distributed.all_gather_objects([continue_queue.get()] if is_main else [])):
                return

    def run_trainer() -> None:
        placement = context.placement
        try:
            with TemporaryDirectory() as directory:  # checkpoints do not go through Ray Train
                TorchTrainer(
                    run_worker,
                    torch_config=_NodeConfig("nccl" if context.device == "cuda" else "gloo"),
                    scaling_config=ScalingConfig(
                        num_workers=placement.workers,
                        use_gpu=bool(placement.gpus),
                        resources_per_worker=placement.worker_resources,
                    ),
                    run_config=RunConfig(storage_path=directory, failure_config=NO_RETRIES),
                ).fit()
        except Exception as error:
            event_queue.put((None, CrashError(str(error))))

    thread = threading.Thread(target=run_trainer, daemon=True)
    thread.start()
    try:
        while True:
            yield event_queue.get()
            continue_queue.put(True)
    except GeneratorExit:
        continue_queue.put(False)
        thread.join()
        for queue in event_queue, continue_queue:
            queue.shutdown(force=True)
        raise
