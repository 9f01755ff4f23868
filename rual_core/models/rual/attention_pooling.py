"""GMHA: gathered multi-head attention pooling and its entropy uncertainty (Eqs. 4 to 9)."""

import torch
from torch import Tensor, nn

from rual_core.packed import Packed

EPSILON = 1e-9


class AttentionPooling(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(heads, width // heads))
        self.key, self.value, self.output = (nn.Linear(width, width, bias=False) for _ in range(3))
        for layer in self.value, self.output:  # initially a weighted mean of the steps
            nn.init.eye_(layer.weight)

    def forward(self, steps: Packed) -> tuple[Tensor, Tensor]:
        """Pool (steps, width) into (samples, width) vectors and their (samples,) uncertainty."""
        attention = steps.softmax(self.compute_logits(steps))  # Eq. 5
        values = self.value(steps.values).unflatten(1, self.queries.shape)  # Eq. 4
        heads = steps.sum((attention[..., None] * values).flatten(1))  # Eq. 6
        return self.output(heads), compute_uncertainty(steps, attention)  # Eq. 7

    def compute_logits(self, steps: Packed) -> Tensor:
        """Return (steps, heads) logits. q·(W_k x) is computed as (q W_k)·x, to skip the keys."""
        head_count, head_width = self.queries.shape
        projected_queries = (
            self.queries[..., None] * self.key.weight.view(head_count, head_width, -1)
        ).sum(1)
        return steps.values @ (projected_queries.T * head_width**-0.5)

    @torch.no_grad()
    def calibrate_query_scale(
        self, steps: Packed, target: float, is_present: Tensor | bool = True
    ) -> None:
        """Scale the queries so that the mean uncertainty on these steps is `target`.

        The paper does not specify their initialization. At unit scale, attention stays nearly
        uniform, no sample passes τ, and γ is near 0. No fixed scale suits every modality and
        encoder.
        """
        logits, is_eligible = self.compute_logits(steps), (steps.counts > 1) & is_present
        if not is_eligible.any():
            return
        low, high = -4.0, 8.0  # log2 of the scale
        for _ in range(16):
            middle = (low + high) / 2
            is_above_target = (
                compute_uncertainty(steps, steps.softmax(logits * 2**middle))[is_eligible].mean()
                > target
            )
            low, high = (middle, high) if is_above_target else (low, middle)
        self.queries.mul_(2**high)


def compute_uncertainty(steps: Packed, attention: Tensor) -> Tensor:
    """Compute Eqs. 8 and 9, with the unpadded sequence length as T. Length 1 gives 0."""
    entropy = -steps.sum(attention * (attention + EPSILON).log())
    return (entropy.mean(1) / steps.counts.clamp(min=2).log()).clamp(0, 1)
