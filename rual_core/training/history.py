"""The per-epoch metrics of a run."""

from dataclasses import dataclass, field

from rual_core.sections import TrainConfig

WEIGHTS_FILE = "model.safetensors"
"""The weights of a finished run. The file also stores its history."""


@dataclass
class History:
    epochs: list[dict[str, float]] = field(default_factory=list)
    best: int = 0
    """The epoch with the best validation score (1-based)."""

    @property
    def best_epoch(self) -> dict[str, float]:
        return self.epochs[self.best - 1]

    @property
    def epochs_since_best(self) -> int:
        return len(self.epochs) - self.best

    def should_stop(self, config: TrainConfig) -> bool:
        return len(self.epochs) >= config.epochs or self.epochs_since_best >= config.patience
