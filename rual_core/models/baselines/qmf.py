"""QMF (Zhang et al. 2023): late fusion, weighted by the energy of each modality's logits."""

import torch
from torch import Tensor

from rual_core.data.inputs import Batch
from rual_core.models.base import Loss, Output, WholeBatch
from rual_core.models.baselines.late_fusion import LateFusion
from rual_core.packed import copy_to_device
from rual_core.registry.builtin import QMF, QmfConfig


def compute_confidence(views: Tensor) -> Tensor:
    """Return the (samples, modalities) confidence: the scaled negative energy of the logits."""
    return views.logsumexp(2) / 10


def compute_ranking_loss(confidences: Tensor, difficulty: Tensor) -> Tensor:
    """Return the margin ranking loss between adjacent samples of a batch.

    The easier sample should be more confident by at least their difference in `difficulty`.
    """
    difficulty_delta = difficulty.roll(1, 0) - difficulty
    confidence_delta = confidences - confidences.roll(1, 0)
    return (
        (difficulty_delta.abs() - difficulty_delta.sign() * confidence_delta).relu().mean(0).sum()
    )


class Qmf(LateFusion):
    spec = QMF
    hyperparameters: QmfConfig
    history: Tensor
    """(rows, modalities) cumulative loss of each sample."""

    def allocate(self, rows: int) -> None:
        self.register_buffer("history", torch.zeros(rows, len(self.widths)))

    def combine_views(self, views: Tensor) -> Output:
        weights = compute_confidence(views).detach()
        signals = {f"confidence_{name}": weights[:, i] for i, name in enumerate(self.widths)}
        uncertainties = (-weights).sigmoid()
        signals |= {f"u_{name}": uncertainties[:, i] for i, name in enumerate(self.widths)}
        signals["u"] = uncertainties.mean(1)
        return Output((weights[..., None] * views).sum(1), signals)

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        views = self.compute_views(self.read_all(batch.inputs))
        fused = self.combine_views(views)
        errors = torch.stack(
            [self.task_loss(scores, batch.labels) for scores in views.unbind(1)], 1
        )
        rows = copy_to_device(whole.batch_rows, errors.device)
        self.history[rows] += whole.gather(errors.detach())
        difficulty = self.history[rows] / self.history.amax(0).clamp(min=1e-9)
        supervised = whole.mean(errors.sum(1) + self.task_loss(fused.scores, batch.labels))
        ranking = compute_ranking_loss(whole.gather(compute_confidence(views)), difficulty)
        return supervised + self.hyperparameters.ranking_weight * ranking, fused.signals
