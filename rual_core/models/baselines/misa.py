"""MISA (Hazarika et al. 2020): a shared and a private representation of each modality."""

from collections.abc import Mapping
from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional

from rual_core.config import Config
from rual_core.data.inputs import Batch
from rual_core.data.manifest import TEXT
from rual_core.models.base import Loss, Model, Output, WholeBatch
from rual_core.models.blocks import ByModality, LstmEncoder, build_mlp
from rual_core.packed import Packed
from rual_core.registry.builtin import MISA, MisaConfig


def compute_moment_discrepancy(first: Tensor, second: Tensor, moment_count: int) -> Tensor:
    """Return the central moment discrepancy (CMD) between two (samples, width) sets."""
    centered = first - first.mean(0), second - second.mean(0)
    differences = [
        (centered[0] ** k - centered[1] ** k).mean(0) for k in range(2, moment_count + 1)
    ]
    return torch.stack([(first - second).mean(0), *differences]).norm(dim=1).sum()


def compute_difference_loss(first: Tensor, second: Tensor) -> Tensor:
    """Return a loss that is 0 if no column of `first` covaries with a column of `second`."""
    first, second = (
        functional.normalize(vectors - vectors.mean(0), eps=1e-6) for vectors in (first, second)
    )
    return (first.T @ second).square().mean()


class Misa(Model):
    spec = MISA
    hyperparameters: MisaConfig
    max_steps = LstmEncoder.MAX_STEPS

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        width, dropout, modality_count = (
            self.hyperparameters.width,
            config.model.dropout,
            len(widths),
        )
        self.lstms = ByModality(
            {
                name: LstmEncoder(input_width, width)
                for name, input_width in widths.items()
                if name != TEXT
            }
        )
        self.projections = ByModality(
            {
                name: nn.Sequential(
                    nn.Linear(input_width if name == TEXT else width, width),
                    nn.ReLU(),
                    nn.LayerNorm(width),
                )
                for name, input_width in self.widths.items()
            }
        )
        self.shared = nn.Linear(width, width)
        self.private, self.decoders = (
            ByModality({name: nn.Linear(width, width) for name in widths}) for _ in range(2)
        )
        self.mixer = nn.TransformerEncoderLayer(width, 2, 4 * width, dropout, batch_first=True)
        self.head = build_mlp(
            2 * modality_count * width, modality_count * width, self.outputs, dropout=dropout
        )

    def read(self, modality: str, steps: Packed) -> tuple[Tensor, Tensor, Tensor]:
        """Return the utterance vector and its shared and private representations."""
        steps = self.features(modality, steps)
        vector = self.projections[modality](
            steps.mean() if modality == TEXT else self.lstms[modality](steps)
        )
        return vector, self.shared(vector).sigmoid(), self.private[modality](vector).sigmoid()

    def fuse(self, readings: Mapping[str, tuple[Tensor, Tensor, Tensor]]) -> Output:
        representations = torch.stack(
            [vector for name in self.widths for vector in readings[name][1:]], 1
        )
        return Output(self.head(self.mixer(representations).flatten(1)))

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        readings, hyperparameters = self.read_all(batch.inputs), self.hyperparameters
        errors = self.task_loss(self.fuse(readings).scores, batch.labels, squared=True)
        reconstruction = torch.stack(
            [
                (self.decoders[name](shared + private) - vector).square().mean(1)
                for name, (vector, shared, private) in readings.items()
            ]
        ).mean(0)
        shared, private = (
            [whole.gather(encoding[index]) for encoding in readings.values()] for index in (1, 2)
        )
        similarity = torch.stack(
            [
                compute_moment_discrepancy(*pair, hyperparameters.moments)
                for pair in combinations(shared, 2)
            ]
        ).mean()
        orthogonal_pairs = (*zip(shared, private, strict=True), *combinations(private, 2))
        difference = torch.stack(
            [compute_difference_loss(*pair) for pair in orthogonal_pairs]
        ).sum()
        loss = whole.mean(errors + hyperparameters.reconstruction_weight * reconstruction)
        loss = loss + hyperparameters.similarity_weight * similarity
        return loss + hyperparameters.difference_weight * difference, {}
