"""Self-MM (Yu et al. 2021): unimodal heads are trained on self-generated pseudo-labels."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.data.inputs import Batch
from rual_core.data.manifest import SCORE_LIMIT
from rual_core.models.base import Loss, WholeBatch
from rual_core.models.baselines.recurrent_fusion import RecurrentFusion
from rual_core.models.blocks import ByModality, build_mlp
from rual_core.packed import copy_to_device
from rual_core.registry.builtin import SELF_MM, SelfMmConfig

EPSILON = 1e-8


def compute_relative_distance(vectors: Tensor, memory_bank: Tensor, labels: Tensor) -> Tensor:
    """Return (samples,) α: positive where a vector is closer to the positive class centroid."""
    class_masks = torch.stack([labels > 0, labels < 0]).float()
    centroids = class_masks @ memory_bank / class_masks.sum(1, keepdim=True).clamp(min=1)
    positive, negative = (vectors[:, None] - centroids).norm(dim=2).T
    return (negative - positive) / (positive + EPSILON)


def update_label(
    previous: Tensor, target: Tensor, unimodal_alpha: Tensor, fused_alpha: Tensor, epoch: int
) -> Tensor:
    """Return `previous` after a momentum update toward the new pseudo-label.

    The new one is the mean of `target` scaled by the ratio of the two α and `target` shifted by
    their difference.
    """
    ratio = unimodal_alpha / (fused_alpha + EPSILON)
    pseudo_label = (
        ((target * ratio + target + unimodal_alpha - fused_alpha) / 2)
        .nan_to_num()
        .clamp(-SCORE_LIMIT, SCORE_LIMIT)
    )
    return previous.lerp(pseudo_label, 2 / (epoch + 1))


class SelfMm(RecurrentFusion):
    spec = SELF_MM
    hyperparameters: SelfMmConfig
    vectors: Tensor
    """(rows, width) the latest fused vector of each sample, then its unimodal vectors."""
    labels: Tensor
    """(rows, 1 + modalities) the true label, then pseudo-labels. 0 outside the training split."""

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        width = self.hyperparameters.unimodal_width
        self.unimodal = ByModality(
            {
                name: nn.Sequential(
                    build_mlp(input_width, width, dropout=config.model.dropout), nn.ReLU()
                )
                for name, input_width in self.encoding_widths.items()
            }
        )
        self.heads = ByModality({name: build_mlp(width, width, 1) for name in widths})
        self.vector_widths = [self.hyperparameters.fused_width, *[width] * len(widths)]

    def allocate(self, rows: int) -> None:
        self.register_buffer("vectors", torch.zeros(rows, sum(self.vector_widths)))
        self.register_buffer("labels", torch.zeros(rows, len(self.vector_widths)))

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        readings = self.read_all(batch.inputs)
        fused = self.compute_fused(readings)
        unimodal = {name: self.unimodal[name](readings[name]) for name in self.encoding_widths}
        unimodal_scores = torch.cat(
            [self.heads[name](vector) for name, vector in unimodal.items()], 1
        )
        self._update_pseudo_labels(
            whole,
            whole.gather(batch.labels),
            whole.gather(torch.cat([fused, *unimodal.values()], 1).detach()),
        )
        pseudo_labels = self.labels[copy_to_device(batch.rows, fused.device), 1:]
        weights = (pseudo_labels - batch.labels[:, None]).abs().tanh()
        errors = self.task_loss(self.head(fused), batch.labels)
        return whole.mean(errors + (weights * (unimodal_scores - pseudo_labels).abs()).sum(1)), {
            "label_gap": weights.mean(1)
        }

    def _update_pseudo_labels(self, whole: WholeBatch, targets: Tensor, vectors: Tensor) -> None:
        """Update both buffers from the global batch, which keeps them equal on all workers."""
        rows = copy_to_device(whole.batch_rows, targets.device)
        if self.epoch == 1:
            self.labels[rows] = targets[:, None]
        else:
            columns = (
                vectors.split(self.vector_widths, 1),
                self.vectors.split(self.vector_widths, 1),
                self.labels.T,
            )
            fused_alpha, *unimodal_alphas = (
                compute_relative_distance(*arguments) for arguments in zip(*columns, strict=True)
            )
            self.labels[rows, 1:] = update_label(
                self.labels[rows, 1:],
                targets[:, None],
                torch.stack(unimodal_alphas, 1),
                fused_alpha[:, None],
                self.epoch,
            )
        self.vectors[rows] = vectors
