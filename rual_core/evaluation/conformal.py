"""Split conformal prediction: intervals and class sets with a target coverage."""

import math
from dataclasses import dataclass

import numpy as np

from rual_core.errors import UserError

DEFAULT_COVERAGE = 0.9
SCALE = "scale"
"""The name of the signal that holds a model's expected error. It scales the interval width."""


def _get_scale(signals: dict[str, np.ndarray]) -> np.ndarray | float:
    return signals.get(SCALE, 1.0)


@dataclass(frozen=True)
class ConformalCalibration:
    """`values` are (samples, 1) scores, or (samples, classes) probabilities."""

    scores: np.ndarray
    """Sorted nonconformity scores of the held-out samples: the scaled error, or 1 - p(label)."""

    @classmethod
    def from_predictions(
        cls, values: np.ndarray, signals: dict[str, np.ndarray], labels: np.ndarray
    ) -> "ConformalCalibration":
        if values.shape[1] == 1:
            return cls(np.sort(np.abs(values[:, 0] - labels) / _get_scale(signals)))
        return cls(np.sort(1 - values[np.arange(len(labels)), labels.astype(int)].astype(float)))

    def get_threshold(self, coverage: float) -> float:
        """Return the score quantile for `coverage`, or infinity if there are too few samples."""
        if not 0 < coverage < 1:
            raise UserError(f"coverage must be between 0 and 1, such as 0.9, not {coverage}.")
        rank = math.ceil(round((len(self.scores) + 1) * coverage, 9))
        return float(self.scores[rank - 1]) if rank <= len(self.scores) else math.inf

    def compute_intervals(
        self, values: np.ndarray, signals: dict[str, np.ndarray], coverage: float, limit: float
    ) -> np.ndarray:
        """Return (2, samples) lower and upper bounds, clipped to ±`limit`."""
        margin = self.get_threshold(coverage) * _get_scale(signals)
        return np.clip([values[:, 0] - margin, values[:, 0] + margin], -limit, limit, dtype=float)

    def compute_sets(self, values: np.ndarray, coverage: float) -> np.ndarray:
        """Return a (samples, classes) membership mask that always includes the predicted class."""
        within_threshold = 1 - values.astype(float) <= self.get_threshold(coverage)
        membership_mask: np.ndarray = within_threshold | (values == values.max(1, keepdims=True))
        return membership_mask
