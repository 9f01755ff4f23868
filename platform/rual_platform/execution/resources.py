"""What a job takes from a cluster, and how many such jobs fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rual_platform.runs.request import Resources

Nodes = Sequence[Mapping[str, float]]
"""Each live node's Ray resources."""

MAX_THREADS = 8
FROZEN_GPU_FRACTION = 0.25


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: int
    gpus: float
    node_cpus: int

    @property
    def worker_resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def count_workers(self, nodes: Nodes) -> int:
        """Count the workers that fit. A fraction of a GPU cannot span two cards."""
        per_gpu = int(1 / self.gpus + 1e-9) if self.gpus else 0
        return sum(
            min(int(node.get("CPU", 0)) // self.cpus, int(node.get("GPU", 0)) * per_gpu)
            if self.gpus
            else int(node.get("CPU", 0)) // self.cpus
            for node in nodes
        )

    def count_slots(self, nodes: Nodes) -> int:
        return self.count_workers(nodes) // self.workers

    def describe_shortage(self, nodes: Nodes) -> str:
        totals = {name: sum(node.get(name, 0) for node in nodes) for name in self.worker_resources}
        required, available = (
            " and ".join(f"{amount:g} {name}" for name, amount in amounts.items())
            for amounts in (self.worker_resources, totals)
        )
        return (
            f"A run needs {self.workers} × ({required}). Ray has {available}, "
            f"which is room for {self.count_workers(nodes)} such workers."
        )


def plan_placement(resources: Resources, nodes: Nodes, finetune: bool) -> Placement:
    gpus, workers = resources.gpus, resources.workers
    if gpus is None and any(node.get("GPU") for node in nodes):
        gpus = 1 if finetune or workers > 1 else FROZEN_GPU_FRACTION
    usable_cpus = (int(node.get("CPU", 0)) for node in nodes if node.get("GPU") or not gpus)
    node_cpus = max([1, *usable_cpus])
    # The model on frozen features is too small to gain from a second thread.
    cpus = max(1, min(MAX_THREADS, node_cpus // workers)) if finetune and not gpus else 1
    return Placement(workers, cpus, gpus or 0, node_cpus)
