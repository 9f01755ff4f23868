"""RUAL, with the paper's equation numbers. docs/paper.md explains each deviation."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.data.inputs import Batch
from rual_core.data.manifest import IMAGE, TEXT
from rual_core.layers import Dropout, Projection
from rual_core.models.base import Loss, Model, Output, WholeBatch
from rual_core.models.rual.attention_pooling import AttentionPooling
from rual_core.models.rual.token_encoder import OneTokenLayer
from rual_core.packed import Packed
from rual_core.registry.builtin import RUAL


class ModalityEncoding(NamedTuple):
    pooled: Tensor
    """(samples, width)"""
    u: Tensor
    """(samples,)"""
    has_multiple_steps: Tensor
    """(samples,), False for a sequence of length 1, whose entropy is uninformative."""


class ModalityEncoder(nn.Module):
    """One modality's projection to the shared width, and its pooling."""

    def __init__(self, config: Config, input_width: int) -> None:
        super().__init__()
        width, self.pooling_type = config.model.width, config.model.pooling
        self.projection, self.norm = Projection(input_width, width), nn.LayerNorm(width)
        self.pooling = AttentionPooling(width, config.model.pooling_heads)

    def project_steps(self, steps: Packed) -> Packed:
        return steps.with_values(self.norm(self.projection(steps.values)))

    def initialise(self, steps: Packed, u: float) -> None:
        """Center the projection, since BERT vectors share a large offset, and calibrate mean u."""
        self.projection.bias.copy_(-self.projection.weight @ steps.values.float().mean(0))
        self.pooling.calibrate_query_scale(
            self.project_steps(steps), u, steps.compute_presence_mask()
        )

    def forward(self, steps: Packed) -> ModalityEncoding:
        steps = self.project_steps(steps)
        if self.pooling_type == "mean":
            # u is 0, since uniform weights would give u = 1 and a zero loss
            u = torch.zeros_like(steps.counts)
        else:
            pooled, u = self.pooling(steps)
        if self.pooling_type != "attention":
            pooled = steps.sum(steps.values) / steps.counts[:, None]
        return ModalityEncoding(pooled, u, steps.counts > 1)


class GatedCrossAttention(nn.Module):
    """UACCL: text, or else the first modality, attends to the others. Confidence gates that."""

    def __init__(self, width: int, alpha_res: float) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.alpha, self.alpha_res = nn.Parameter(torch.zeros(())), alpha_res
        nn.init.zeros_(self.value.weight)

    def forward(self, text: Tensor, auxiliary: Tensor, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return ĥ_t, the (samples, m) attention weights and γ.

        `text` is (samples, width), `auxiliary` is (samples, m, width) and `u` is (samples,).
        """
        scores = (self.query(text)[:, None] * self.key(auxiliary)).sum(2) * text.shape[1] ** -0.5
        attention = scores.softmax(1)
        supplement = (attention[..., None] * self.value(auxiliary)).sum(1)  # Eq. 11
        gamma = self.alpha.sigmoid() * (1 - u)
        return text + self.alpha_res * gamma[:, None] * supplement, attention, gamma  # Eq. 12


class RualLayers(Model):
    """The modality encoders, E, UACCL and the head, which RUAL and RUAL+ share."""

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__(config, widths, classes)
        model_config, self.modalities = config.model, list(self.widths)
        self.branches = nn.ModuleList(
            ModalityEncoder(config, width) for width in self.widths.values()
        )
        self.encoder = nn.Sequential(
            *(
                OneTokenLayer(model_config.width, model_config.encoder_heads, model_config.dropout)
                for _ in range(model_config.encoder_layers)
            )
        )
        self.head = nn.Sequential()
        for input_width, output_width in pairwise(
            [len(widths) * model_config.width, model_config.width, 128, 256, 128]
        ):
            self.head.extend(
                [
                    nn.Linear(input_width, output_width),
                    nn.LayerNorm(output_width),
                    nn.ReLU(),
                    Dropout(model_config.dropout),
                ]
            )
        self.head.append(nn.Linear(128, self.outputs))
        # This and UACCL's zero value weights make the initial output depend on text only.
        nn.init.zeros_(cast(Tensor, self.head[0].weight)[:, model_config.width :])
        # Built last, so that disabling it does not change the other initial weights.
        has_coupling = model_config.coupling and len(widths) > 1
        self.coupling = (
            GatedCrossAttention(model_config.width, model_config.alpha_res)
            if has_coupling
            else None
        )

    def get_branch(self, modality: str) -> ModalityEncoder:
        return cast(ModalityEncoder, self.branches[self.modalities.index(modality)])

    def get_learning_rate(self, parameter_name: str) -> float:
        if parameter_name.endswith((".pooling.queries", ".pooling.key.weight")):
            return self.config.train.pooling_lr
        if IMAGE in self.modalities and parameter_name.startswith(
            f"branches.{self.modalities.index(IMAGE)}.projection."
        ):  # at train.lr, this wide projection pushes u above τ for nearly every sample
            return self.config.image.projection_lr
        return super().get_learning_rate(parameter_name)

    def attention(self, modality: str, steps: Packed) -> Tensor | None:
        if (branch := self.get_branch(modality)).pooling_type != "attention":
            return None
        projected = branch.project_steps(self.features(modality, steps))
        return projected.softmax(branch.pooling.compute_logits(projected)).mean(1)

    def encode_and_couple(
        self, pooled: Tensor, modality_u: Tensor, u: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Apply E and UACCL to (samples, modalities, width). Return the head input and signals."""
        encoded = self.encoder(pooled.flatten(0, 1)).view_as(pooled)
        text, auxiliary = encoded[:, 0], encoded[:, 1:]
        signals = {f"u_{name}": modality_u[:, i] for i, name in enumerate(self.modalities)}
        if self.coupling is not None:
            text, attention, signals["gamma"] = self.coupling(text, auxiliary, u)
            signals |= {
                f"attention_{name}": attention[:, i] for i, name in enumerate(self.modalities[1:])
            }
        return torch.cat([text, auxiliary.flatten(1)], 1), signals


class Rual(RualLayers):
    spec = RUAL

    def initialise(self, batch: Batch) -> None:
        """Calibrate u. Text may start higher, since peaked random attention slows fine-tuning."""
        mean_u, shift = self.config.model.initial_u, self.config.model.initial_u_shift
        for modality, steps in batch.inputs.items():
            is_primary = modality == self.modalities[0]
            offset = shift * (len(self.modalities) - 1) if is_primary else -shift
            self.get_branch(modality).initialise(self.features(modality, steps), mean_u + offset)

    def read(self, modality: str, steps: Packed) -> ModalityEncoding:
        return self.get_branch(modality)(self.features(modality, steps))

    def fuse(self, readings: Mapping[str, ModalityEncoding]) -> Output:
        encodings = (readings[modality] for modality in self.modalities)
        pooled, modality_u, has_multiple_steps = (
            torch.stack(tensors, 1) for tensors in zip(*encodings, strict=True)
        )
        u = modality_u.sum(1) / has_multiple_steps.sum(1).clamp(min=1)  # Eq. 10
        head_input, signals = self.encode_and_couple(pooled, modality_u, u)
        return Output(self.head(head_input), {"u": u} | signals)

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        loss_config, mean = self.config.loss, whole.mean
        readings = self.read_all(batch.inputs)
        student = self.fuse(readings)
        u, errors = student.signals["u"], self.task_loss(student.scores, batch.labels)
        # Eq. 13
        loss = loss_config.lambda_sup * mean(self.compute_sample_weights(u, whole) * errors)
        teacher = self.run_teacher_forward(batch, readings) if loss_config.lambda_sd else student
        is_confident = teacher.signals["u"] < loss_config.tau
        spread = (u - mean(u.detach())).abs()  # near 0 if UWL weights all samples equally
        signals = student.signals | {"usd_pass_rate": is_confident, "u_spread": spread}
        if loss_config.lambda_sd:
            squared_distance = (
                (self.compute_prediction(student.scores) - self.compute_prediction(teacher.scores))
                .square()
                .sum(1)
            )
            # Eqs. 14 and 15
            loss = loss + loss_config.lambda_sd * mean(squared_distance, where=is_confident)
            signals["usd_gap"] = squared_distance
        return loss, signals

    def compute_sample_weights(self, u: Tensor, whole: WholeBatch) -> Tensor:
        """Return UWL's 1 - u. Without detaching u, uniform attention would minimize the loss."""
        match self.config.loss.weighting:
            case "confidence":
                return 1 - u.detach()
            case "batch-mean":
                return 1 - whole.mean(u.detach())
            case "as-printed":
                return 1 - u
        return torch.ones_like(u)

    @torch.no_grad()
    def run_teacher_forward(self, batch: Batch, readings: Mapping[str, ModalityEncoding]) -> Output:
        """Run U-SD's second stochastic pass, recomputing everything from the first dropout on."""
        if self.text_encoder is not None and self.text_encoder.training:
            readings = {**readings, TEXT: self.read(TEXT, batch.inputs[TEXT])}
        return self.fuse(readings)
