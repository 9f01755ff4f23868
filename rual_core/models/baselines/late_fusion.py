"""Late fusion: the mean output of one head per modality."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from rual_core.data.inputs import Batch
from rual_core.models.base import Loss, Output, WholeBatch
from rual_core.models.baselines.concat import Concat
from rual_core.models.blocks import ByModality, build_mlp
from rual_core.registry.builtin import LATE_FUSION


class LateFusion(Concat):
    spec = LATE_FUSION

    def build_head(self, width: int, dropout: float) -> nn.Module:
        return ByModality(
            {name: build_mlp(width, self.outputs, dropout=dropout) for name in self.widths}
        )

    def compute_views(self, readings: Mapping[str, Tensor]) -> Tensor:
        """Return the (samples, modalities, outputs) unimodal scores."""
        heads = cast(ByModality, self.head)
        return torch.stack([heads[name](readings[name]) for name in self.widths], 1)

    def combine_views(self, views: Tensor) -> Output:
        return Output(views.mean(1))

    def fuse(self, readings: Mapping[str, Tensor]) -> Output:
        return self.combine_views(self.compute_views(readings))

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        views = self.compute_views(self.read_all(batch.inputs))
        losses = (
            self.task_loss(scores, batch.labels)
            for scores in (*views.unbind(1), self.combine_views(views).scores)
        )
        return whole.mean(torch.stack(list(losses)).sum(0)), {}
