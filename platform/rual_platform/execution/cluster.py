"""The Ray that runs execute on: the connected one, the one at RAY_ADDRESS, or a new local one."""

import logging
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Self
from urllib.parse import urlsplit

from rual_core.errors import UserError
from rual_platform.execution.local_ray import (
    preserve_sigterm_handler,
    reload_ray_settings,
    start_local_ray,
)
from rual_platform.execution.resources import Nodes, Placement, plan_placement
from rual_platform.log import ThrottledLogger, logger
from rual_platform.runs.request import Resources
from rual_platform.sources import PACKAGES, copy_python_files
from rual_platform.workspace import restore_environment

RAY_SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "1e7",  # the driver decides how long to wait
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # it costs a process, and every epoch is saved
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclass(frozen=True)
class Hardware:
    device: str
    name: str
    precision: str


def inspect_hardware(gpus: float | None) -> Hardware:
    import torch

    from rual_core.devices import get_default_device, get_device_name, get_native_precision

    device = torch.device("cpu") if gpus == 0 else get_default_device()
    return Hardware(device.type, get_device_name(device), get_native_precision(device))


def _connect_ray(address: str, **options: Any) -> None:
    import ray

    try:
        if "://" in address:
            raise ValueError("it must be `auto` or the HOST:PORT that `ray start` printed")
        if address != "auto":  # Ray itself would retry for minutes
            parts = urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), timeout=10).close()
        # The workers run the driver's code, whatever is installed on their nodes.
        # Ray would upload every file in a package's directory, so it gets a filtered copy.
        with TemporaryDirectory() as directory:
            modules = [str(copy_python_files(package, Path(directory))) for package in PACKAGES]
            runtime_env = {"py_modules": modules, "env_vars": RAY_SETTINGS}
            ray.init(address, runtime_env=runtime_env, **options)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(
            f"Cannot use RAY_ADDRESS={address}: {error}. Unset it to run on this machine."
        ) from None


class Cluster:
    """A context that connects on first use. It never shuts down a Ray that the caller connected."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.address = os.environ.get("RAY_ADDRESS") or "local"
        self.is_attached = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.is_local = self.address == "local" and not self.is_attached
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def ray(self) -> ModuleType:
        """The `ray` module, connected."""
        if self.is_local:
            self._cleanup.callback(reload_ray_settings)
        self._cleanup.enter_context(restore_environment())
        os.environ.update(RAY_SETTINGS)
        options: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        with preserve_sigterm_handler():
            import ray

            if not self.is_attached:
                self._cleanup.callback(ray.shutdown)
            if self.is_local:
                start_local_ray(**options)
            elif not self.is_attached:
                _connect_ray(self.address, **options)
        return ray

    @property
    def nodes(self) -> Nodes:
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"]]

    @cached_property
    def autoscales(self) -> bool:
        if self.is_local or not self.ray:
            return False
        from rual_platform.execution.autoscaler import has_autoscaler

        return has_autoscaler()

    @cached_property
    def hardware(self) -> Hardware:
        """That of the workers, which may differ from that of the driver's node."""
        if self.is_local:
            return inspect_hardware(self.resources.gpus)
        placement = self.find_placement(finetune=False)
        hardware = self.run_on_worker(placement, inspect_hardware, placement.gpus)
        if placement.gpus and hardware.device == "cpu":
            logger.warning("The nodes declare GPUs that torch cannot use, so runs use their CPUs.")
        return hardware

    def run_on_worker[T](self, placement: Placement, function: Callable[..., T], *args: Any) -> T:
        task = self.ray.remote(num_gpus=placement.gpus, max_calls=1)(function).remote(*args)
        wait_logger = ThrottledLogger()
        while not self.ray.wait([task], timeout=1)[0]:
            wait_logger.log("Waiting for a free worker.")
        result: T = self.ray.get(task)
        return result

    def find_placement(self, finetune: bool) -> Placement:
        """Plan again after each wait, since the nodes that an autoscaler adds may bring GPUs."""
        while True:
            placement = plan_placement(self.resources, self.nodes, finetune)
            if placement.count_slots(self.nodes):
                return placement
            self.wait_for_capacity(placement)

    def wait_for_capacity(self, placement: Placement, timeout: float = 0) -> None:
        """Wait while an autoscaler may add capacity. Otherwise fail after `timeout` seconds."""
        from rual_platform.execution.autoscaler import is_request_infeasible

        demand = self.ray.util.placement_group([placement.worker_resources] * placement.workers)
        deadline, wait_logger = time.monotonic() + timeout, ThrottledLogger(delay=0)
        try:
            while not placement.count_slots(nodes := self.nodes):
                can_grow = self.autoscales and not is_request_infeasible(demand)
                shortage = placement.describe_shortage(nodes)
                if not can_grow and time.monotonic() >= deadline:
                    raise UserError(f"{shortage} Add nodes, or lower --workers or --gpus.")
                awaited = "the autoscaler" if can_grow else "nodes to come back"
                wait_logger.log(f"Waiting for {awaited}. {shortage}")
                time.sleep(1)
        finally:
            self.ray.util.remove_placement_group(demand)
