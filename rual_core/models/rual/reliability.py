"""A learned detector of corrupted modalities."""

import torch
from torch import Tensor, nn

from rual_core.packed import Packed

MAX_COMPONENTS, STATISTIC_COUNT, HIDDEN_WIDTH = 64, 6, 32
LOG_EPSILON = 1e-3
PRIOR_LOGIT = -2


class StandardScaler(nn.Module):
    """Standardizes each column with the statistics computed by `initialise`."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def initialise(self, values: Tensor) -> None:
        self.mean.copy_(values.mean(0))
        self.deviation.copy_(values.std(0, correction=0) + self.epsilon)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation


class CorruptionDetector(nn.Module):
    """Detects noise and erasure from step statistics, and raw input corruption from the summary."""

    centre: Tensor
    basis: Tensor
    """(width, components) principal components of the clean steps."""

    def __init__(self, width: int, summary_width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("basis", torch.zeros(width, min(MAX_COMPONENTS, width // 2)))
        self.standard = StandardScaler(STATISTIC_COUNT, epsilon=0.05)
        self.texture = nn.Sequential(
            nn.Linear(STATISTIC_COUNT, HIDDEN_WIDTH), nn.ReLU(), nn.Linear(HIDDEN_WIDTH, 1)
        )
        self.content = nn.Linear(summary_width, 1, bias=False)
        nn.init.zeros_(self.content.weight)

    def initialise(self, steps: Packed) -> None:
        self.centre.copy_(steps.values.float().mean(0))
        centered = steps.values - self.centre
        eigenvectors = torch.linalg.eigh((centered.T @ centered).double())[1].flip(1)
        self.basis.copy_(eigenvectors[:, : self.basis.shape[1]])
        self.standard.initialise(self.compute_statistics(steps))

    @torch.no_grad()
    def compute_statistics(self, steps: Packed) -> Tensor:
        """Return (samples, STATISTIC_COUNT) log mean squares."""
        centered = steps.with_values(steps.values - self.centre)
        delta_energy = (centered.values - centered.values.roll(1, 0)).square().mean(1)
        is_zero = steps.values.abs().amax(1) == 0
        columns = (
            *self._compute_energies(centered.values),
            delta_energy * (steps.get_positions() > 0),
            is_zero,
        )
        step_statistics = steps.with_values(torch.stack(columns, 1)).mean()
        mean_statistics = torch.stack(self._compute_energies(centered.mean()), 1)
        return (torch.cat([step_statistics, mean_statistics], 1).clamp(min=0) + LOG_EPSILON).log()

    def _compute_energies(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean square of each vector and of its residual outside `basis`."""
        energy = vectors.square().mean(1)
        return energy, energy - (vectors @ self.basis).square().sum(1) / vectors.shape[1]

    def forward(self, steps: Packed, summary: Tensor) -> Tensor:
        """Return (samples,) corruption logits. No gradient flows to the inputs."""
        texture = self.texture(self.standard(self.compute_statistics(steps)).clamp(-8, 8))
        return (texture + self.content(summary.detach()))[:, 0] + PRIOR_LOGIT
