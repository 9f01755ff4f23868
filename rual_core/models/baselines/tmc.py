"""TMC (Han et al. 2021): a Dirichlet for each modality, combined by Dempster's rule."""

from functools import reduce

import torch
from torch import Tensor
from torch.distributions import Dirichlet, kl_divergence
from torch.nn import functional

from rual_core.data.inputs import Batch
from rual_core.models.base import Loss, Output, WholeBatch
from rual_core.models.baselines.late_fusion import LateFusion
from rual_core.registry.builtin import TMC, TmcConfig


def combine_evidence(first: Tensor, second: Tensor) -> Tensor:
    """Apply Dempster's rule to (samples, classes) evidence. The conflict cancels in belief / u."""
    return first + second + first * second / first.shape[1]


def compute_evidential_loss(evidence: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
    """Return the (samples,) expected cross-entropy plus the KL penalty on wrong-class evidence."""
    alpha, one_hot = evidence + 1, torch.zeros_like(evidence).scatter(1, labels[:, None], 1)
    cross_entropy = alpha.sum(1).digamma() - (one_hot * alpha).sum(1).digamma()
    misleading, uniform = (
        Dirichlet(concentration, validate_args=False)
        for concentration in (1 + (1 - one_hot) * evidence, torch.ones_like(alpha))
    )
    return cross_entropy + kl_weight * kl_divergence(misleading, uniform)


class Tmc(LateFusion):
    spec = TMC
    hyperparameters: TmcConfig

    def combine_views(self, views: Tensor) -> Output:
        evidence = functional.softplus(views).unbind(1)
        joint = reduce(combine_evidence, evidence)
        named_evidence = zip(
            ("u", *(f"u_{name}" for name in self.widths)), (joint, *evidence), strict=True
        )
        return Output(
            (1 + joint).log(), {name: 1 / (1 + values.mean(1)) for name, values in named_evidence}
        )

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        evidence = functional.softplus(self.compute_views(self.read_all(batch.inputs))).unbind(1)
        kl_weight = min(1, self.epoch / self.hyperparameters.annealing_epochs)
        losses = [
            compute_evidential_loss(view, batch.labels, kl_weight)
            for view in (*evidence, reduce(combine_evidence, evidence))
        ]
        return whole.mean(torch.stack(losses).sum(0)), {}
