"""MMIM (Han et al. 2021): maximizes inter-modality and fusion-level mutual information."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from rual_core.config import Config
from rual_core.data.inputs import Batch
from rual_core.data.manifest import TEXT
from rual_core.models.base import Loss, WholeBatch
from rual_core.models.baselines.recurrent_fusion import RecurrentFusion
from rual_core.models.blocks import ByModality, build_mlp
from rual_core.registry.builtin import MMIM, MmimConfig


def compute_log_likelihood(predicted: Tensor, vectors: Tensor) -> Tensor:
    """Return the (samples,) Gaussian log-likelihood, up to a constant.

    The log-variance is bounded by tanh, since it would otherwise decrease without limit.
    """
    mean, variance_logits = predicted.chunk(2, 1)
    return (
        -((vectors - mean).square() * (-variance_logits.tanh()).exp() + variance_logits.tanh()).sum(
            1
        )
        / 2
    )


def compute_info_nce(predicted: Tensor, vectors: Tensor) -> Tensor:
    """Return the InfoNCE loss on cosine similarity, with the other rows as negatives."""
    similarity = functional.normalize(predicted) @ functional.normalize(vectors).T
    return -similarity.log_softmax(1).diagonal().mean()


class Mmim(RecurrentFusion):
    spec = MMIM
    hyperparameters: MmimConfig
    passes = 2

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        lstm_width, fused_width = self.hyperparameters.lstm_width, self.hyperparameters.fused_width
        self.gaussians = ByModality(
            {
                name: build_mlp(self.encoding_widths[TEXT], lstm_width, 2 * lstm_width)
                for name in self.auxiliary_modalities
            }
        )
        self.predictors = ByModality(
            {name: build_mlp(fused_width, width) for name, width in self.encoding_widths.items()}
        )

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        """Compute the loss. The first pass of an epoch trains only the Gaussian predictors."""
        with torch.set_grad_enabled(self.pass_number > 1):
            readings = self.read_all(batch.inputs)
        log_likelihoods = [
            compute_log_likelihood(self.gaussians[name](readings[TEXT]), readings[name])
            for name in self.auxiliary_modalities
        ]
        likelihood = torch.stack(log_likelihoods).sum(0)
        if self.pass_number == 1:
            return -whole.mean(likelihood), {}
        fused = self.compute_fused(readings)
        contrastive_loss = torch.stack(
            [
                compute_info_nce(
                    whole.gather(self.predictors[name](fused)), whole.gather(readings[name])
                )
                for name in self.encoding_widths
            ]
        ).sum()
        errors = self.task_loss(self.head(fused), batch.labels)
        loss = whole.mean(errors - self.hyperparameters.likelihood_weight * likelihood)
        return loss + self.hyperparameters.contrast_weight * contrastive_loss, {}
