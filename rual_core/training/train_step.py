"""One optimizer step, without host-device synchronization."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from rual_core import distributed
from rual_core.data.inputs import Batch, Inputs
from rual_core.models.base import Loss, Model, WholeBatch


class _LossModule(nn.Module):
    """Exposes `Model.loss` as `forward`, the method that DDP wraps."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, whole: WholeBatch) -> Loss:
        # Autocast caches its bf16 weight copies until the outermost context exits.
        # This disabled context lets the teacher pass reuse the student's copies.
        with torch.autocast(batch.labels.device.type, enabled=False):
            loss, signals = self.model.loss(batch, whole)
        return loss, {name: values.detach() for name, values in signals.items()}


class TrainStep:
    def __init__(self, model: Model, inputs: Inputs) -> None:
        self.model, self.inputs = model, inputs
        parameters_by_lr = defaultdict(list)
        for name, parameter in model.named_parameters():
            parameters_by_lr[model.get_learning_rate(name)].append(parameter)
        self.learning_rates = list(parameters_by_lr)
        self.optimizer = torch.optim.Adam(
            [{"params": parameters} for parameters in parameters_by_lr.values()], fused=True
        )
        self.signal_names: list[str] = []
        self._loss_module: nn.Module = _LossModule(model)
        if distributed.get_world_size() > 1:
            # Ablations leave some parameters without a gradient.
            # torch 2.13 renames `broadcast_buffers`, but 2.11 supports only this name.
            self._loss_module = DistributedDataParallel(
                self._loss_module, find_unused_parameters=True, broadcast_buffers=False
            )

    def train_batch(self, rows: np.ndarray, lr_scale: float) -> Tensor:
        """Train on `rows`, with the learning rates multiplied by `lr_scale`.

        Return the loss, then the sum of each signal in `signal_names` over this worker's samples.
        """
        for group, lr in zip(self.optimizer.param_groups, self.learning_rates, strict=True):
            group["lr"] = lr * lr_scale
        shard = distributed.BatchShard.from_rows(rows)
        loss, signals = self._loss_module(self.inputs.get_batch(shard.rows), shard)
        # DDP averages gradients, but the gradients of the shards must be summed.
        (loss * distributed.get_world_size()).backward()
        if self.model.gradient_limit:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.model.gradient_limit)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.signal_names = list(signals)
        if not signals:
            return loss.detach()[None]
        values = torch.stack([signal.float() for signal in signals.values()])
        return torch.cat([loss.detach()[None], (shard.weight * values).sum(1)])
