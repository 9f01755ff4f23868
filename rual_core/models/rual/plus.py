"""RUAL+: RUAL's layers, trained on corrupted inputs, with a learned uncertainty.

docs/uncertainty.md reports the ablation of each component and the rejected alternatives.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from rual_core.config import Config
from rual_core.data.inputs import Batch, Inputs
from rual_core.data.manifest import IMAGE, TEXT
from rual_core.encoders.image import get_image_layout
from rual_core.layers import Dropout
from rual_core.models.base import Loss, Output, WholeBatch
from rual_core.models.blocks import ByModality
from rual_core.models.rual.augmentation import inject_corruption
from rual_core.models.rual.model import RualLayers
from rual_core.models.rual.reliability import CorruptionDetector, StandardScaler
from rual_core.packed import Packed
from rual_core.registry.builtin import RUAL_PLUS

INITIAL_ENTROPY = 0.9
TEXTURE_LR, CONTENT_LR = 1e-2, 3e-3
MIN_SCALE = 0.05


class PlusEncoding(NamedTuple):
    pooled: Tensor
    """(samples, width)"""
    shortcut: Tensor
    """(samples, outputs) this modality's additive contribution to the scores."""
    corruption: Tensor
    """(samples,) logits."""


class AuxiliaryHeads(nn.Module):
    """The shortcut head and corruption detector that RUAL+ adds to each modality."""

    def __init__(self, config: Config, modality: str, width: int, outputs: int) -> None:
        super().__init__()
        # Only an encoder's first step summarizes its input. Fine-tuning shifts that step and
        # the mean by many times their initial standard deviations.
        is_finetuned = {TEXT: config.text.finetune, IMAGE: config.image.finetune}.get(modality)
        self.uses_first_step = modality in (TEXT, IMAGE) and not is_finetuned
        summary_width = width * (1 + self.uses_first_step)
        self.standard = StandardScaler(summary_width, epsilon=0.1 if is_finetuned else 0.003)
        self.reliability = CorruptionDetector(width, summary_width)
        self.dropout = Dropout(config.model.dropout)
        self.shortcut = _zero_initialize(nn.Linear(summary_width, outputs))

    def compute_summary(self, steps: Packed) -> Tensor:
        return _stack_first_and_mean(steps).flatten(1) if self.uses_first_step else steps.mean()


def _stack_first_and_mean(steps: Packed) -> Tensor:
    return torch.stack([steps.first(), steps.mean()], 1)


def _zero_initialize(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class RualPlus(RualLayers):
    spec = RUAL_PLUS

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        self.sides = ByModality(
            {
                name: AuxiliaryHeads(config, name, width, self.outputs)
                for name, width in self.widths.items()
            }
        )
        output_layer = _zero_initialize(cast(nn.Linear, self.head[-1]))
        self.scale = None if classes else _zero_initialize(nn.Linear(output_layer.in_features, 1))
        self.shifts: dict[str, Tensor] = {}

    def get_auxiliary_heads(self, modality: str) -> AuxiliaryHeads:
        return cast(AuxiliaryHeads, self.sides[modality])

    def initialise(self, batch: Batch) -> None:
        for modality, input_steps in batch.inputs.items():
            steps, heads = self.features(modality, input_steps), self.get_auxiliary_heads(modality)
            self.get_branch(modality).initialise(steps, INITIAL_ENTROPY)
            heads.reliability.initialise(steps)
            heads.standard.initialise(heads.compute_summary(steps))
            is_frozen_image = modality == IMAGE and self.image_encoder is None
            if is_frozen_image and not get_image_layout(steps.lengths.max())[0]:
                # A convolutional grid has no summary token, and its channels are too sparse to
                # estimate their deviations from one batch. The cache already standardized them.
                first_std, mean_std = heads.standard.deviation.chunk(2)
                first_std.fill_(math.inf)  # the first cell always standardizes to 0
                mean_std.fill_(1)

    def study(self, inputs: Inputs) -> None:
        """Record the feature shifts of text and image augmentation, to replay in training."""
        for modality, pair in (
            inputs.load_augmented_pairs().items() if self.config.plus.damage else ()
        ):
            clean_summary, augmented_summary = (
                _stack_first_and_mean(self.features(modality, steps)) for steps in pair
            )
            self.shifts[modality] = augmented_summary - clean_summary

    def get_learning_rate(self, parameter_name: str) -> float:
        if ".reliability." in parameter_name:
            return TEXTURE_LR if ".texture." in parameter_name else CONTENT_LR
        return super().get_learning_rate(parameter_name)

    def read(self, modality: str, steps: Packed) -> PlusEncoding:
        steps, heads = self.features(modality, steps), self.get_auxiliary_heads(modality)
        summary = heads.standard(heads.compute_summary(steps))
        shortcut = heads.shortcut(heads.dropout(summary)) * self.config.plus.shortcut
        return PlusEncoding(
            self.get_branch(modality)(steps).pooled, shortcut, heads.reliability(steps, summary)
        )

    def fuse(self, readings: Mapping[str, PlusEncoding]) -> Output:
        encodings = (readings[modality] for modality in self.modalities)
        pooled, shortcuts, corruption = (
            torch.stack(tensors, 1) for tensors in zip(*encodings, strict=True)
        )
        modality_u = corruption.detach().sigmoid()
        head_input, signals = self.encode_and_couple(pooled, modality_u, modality_u[:, 1:].mean(1))
        hidden = self.head[:-1](head_input)
        scores = self.head[-1](hidden) + shortcuts.sum(1)
        if self.scale is None:
            return Output(scores, signals | {"u": 1 - scores.softmax(1).amax(1)})
        scale = functional.softplus(self.scale(hidden.detach())[:, 0] + 0.5) + MIN_SCALE
        sign_error_probability = (-scores[:, 0].abs() / scale).exp() / 2  # Laplace errors
        return Output(scores, signals | {"u": sign_error_probability, "scale": scale})

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        plus_config = self.config.plus
        clean = {name: self.features(name, steps) for name, steps in batch.inputs.items()}
        readings, detection_losses = {}, []
        for name, steps in clean.items():
            steps, corrupted_mask = inject_corruption(
                steps, plus_config.corruption, plus_config.absence, self.shifts.get(name)
            )
            readings[name] = self.read(name, steps)
            detection_losses.append(
                functional.binary_cross_entropy_with_logits(
                    readings[name].corruption, corrupted_mask.float(), reduction="none"
                )
            )
        student = self.fuse(readings)
        errors = self.task_loss(student.scores, batch.labels)
        loss = errors + torch.stack(detection_losses).sum(0)
        if plus_config.distillation:  # U-SD, with the clean input for the teacher
            with torch.no_grad():
                teacher_prediction = self.compute_prediction(self(clean).scores)
            # Quadratic up to 1, then linear, so that large score errors do not dominate the loss.
            distillation_loss = functional.huber_loss(
                self.compute_prediction(student.scores), teacher_prediction, reduction="none"
            )
            loss += plus_config.distillation * 2 * distillation_loss.sum(1)
        if (scale := student.signals.get("scale")) is not None:
            loss += errors.detach() / scale + scale.log()
        return whole.mean(loss), student.signals
