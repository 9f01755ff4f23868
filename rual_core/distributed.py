"""Batch sharding and collectives for `torch.distributed`. They are no-ops in one process."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed

EPSILON = 1e-9


def get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def all_reduce_sum(values: Tensor) -> Tensor:
    """Sum `values` over all workers, without gradient."""
    if get_world_size() == 1:
        return values.detach()
    total = values.detach().clone()
    distributed.all_reduce(total)
    return total


def all_gather_objects[T](items: Iterable[T]) -> list[T]:
    """Return the `items` of all workers, on every worker."""
    if get_world_size() == 1:
        return list(items)
    parts: list[list[T]] = [[] for _ in range(get_world_size())]
    distributed.all_gather_object(parts, list(items))
    return [item for part in parts for item in part]


@contextmanager
def run_main_process_first() -> Iterator[None]:
    """Run the block on rank 0 first, and on the other ranks after it has finished."""
    if get_rank():
        all_gather_objects([])
    yield
    if not get_rank():
        all_gather_objects([])


@dataclass(frozen=True)
class BatchShard:
    """This worker's shard of a global batch."""

    batch_rows: np.ndarray
    rows: np.ndarray
    weight: float

    @classmethod
    def from_rows(cls, batch_rows: np.ndarray) -> "BatchShard":
        local_rows = batch_rows[get_rank() :: get_world_size()]
        # DDP needs a backward pass on every worker, so an empty shard runs one row with weight 0.
        return (
            cls(batch_rows, local_rows, 1.0)
            if len(local_rows)
            else cls(batch_rows, batch_rows[:1], 0.0)
        )

    def mean(self, values: Tensor, where: Tensor | None = None) -> Tensor:
        """Return the global batch's mean, with the gradient of this worker's samples."""
        weights = self.weight * (torch.ones_like(values) if where is None else where)
        local_sum = (weights * values).sum()
        total, total_weight = all_reduce_sum(torch.stack([local_sum, weights.sum()]))
        return (local_sum - local_sum.detach() + total) / (total_weight + EPSILON)

    def gather(self, values: Tensor) -> Tensor:
        """Return the global batch's values in order, with the gradient of this worker's samples."""
        if get_world_size() == 1:
            return values
        scattered = values.new_zeros(len(self.batch_rows), *values.shape[1:])
        scattered[slice(get_rank(), None, get_world_size()) if self.weight else slice(1)] = (
            self.weight * values
        )
        return scattered - scattered.detach() + all_reduce_sum(scattered)
