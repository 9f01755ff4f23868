"""The model interface that the training loop and the evaluation use."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from rual_core.config import Config
from rual_core.data.features.preprocessing import Preprocessing
from rual_core.data.inputs import Batch, Inputs
from rual_core.data.manifest import IMAGE, TEXT, Manifest
from rual_core.encoders.image import TrainableImageEncoder
from rual_core.encoders.text import TextEncoder
from rual_core.errors import UnsupportedDataError, UserError
from rual_core.models.identity import is_section_used
from rual_core.packed import Packed
from rual_core.registry import Card, ModelSpec, load_model_class
from rual_core.registry.spec import AUXILIARY_KEYS
from rual_core.sections import Section

__all__ = ["Card", "Loss", "Model", "ModelSpec", "Output", "Section", "WholeBatch", "build_model"]

Loss = tuple[Tensor, dict[str, Tensor]]
"""The global batch loss, and (samples,) signals whose epoch means are logged."""
RESERVED_SIGNAL_NAMES = (
    "id",
    "group",
    "label",
    "prediction",
    "values",
    "loss",
    "lr",
    "seconds",
    "truncated_tokens",
)
"""Prediction table columns and epoch record keys that a signal name would collide with."""


class WholeBatch(Protocol):
    """The global batch across all workers. Reductions through it are correct under DDP."""

    @property
    def batch_rows(self) -> np.ndarray:
        """The dataset row indices of all samples in the global batch."""

    def mean(self, values: Tensor, where: Tensor | None = None) -> Tensor:
        """Return the mean of (samples,) `values` over the global batch."""

    def gather(self, values: Tensor) -> Tensor:
        """Return (samples, ...) for all `batch_rows`. Apply no model parameter to the result."""


@dataclass(frozen=True)
class Output:
    scores: Tensor
    """(samples, 1) sentiment scores, or (samples, classes) logits."""
    signals: dict[str, Tensor] = field(default_factory=dict)
    """(samples,) diagnostic values, which are logged and saved.

    `u` is the uncertainty of the prediction and `u_MODALITY` that of one modality, from 0 to 1.
    `scale` is the expected error magnitude of a score.
    """

    def __post_init__(self) -> None:
        if self.scores.ndim != 2:
            raise ValueError(f"scores must be (samples, outputs), not {tuple(self.scores.shape)}")
        for name, values in self.signals.items():
            if name in RESERVED_SIGNAL_NAMES or not name.isidentifier():
                raise ValueError(
                    f"the signal name {name!r} must be an identifier that is not in "
                    f"{RESERVED_SIGNAL_NAMES}"
                )
            if values.shape != self.scores.shape[:1]:
                raise ValueError(f"the signal {name} must be (samples,), not {tuple(values.shape)}")


class Model(nn.Module, ABC):
    """Encodes each modality independently in `read`, then combines the encodings in `fuse`.

    This separation lets the robustness protocols recompute only the corrupted modality.
    """

    card: ClassVar[Card]
    spec: ClassVar[ModelSpec] = ModelSpec()
    hyperparameters: Any
    """An instance of `spec.config_class`."""
    preprocessing: Preprocessing | None = None
    """The preprocessing of the training inputs. Set by the training loop."""
    max_steps: int | None = None
    """The maximum supported sequence length."""
    passes = 1
    """The number of passes over the training split per epoch."""
    gradient_limit: float | None = None
    epoch = pass_number = 1
    """Both are set by the training loop."""
    allocated: Collection[str] = ()
    """State keys added by `allocate`. Exports omit them, since they may hold training labels."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        spec = vars(cls).get("spec")
        if isinstance(spec, ModelSpec) and spec.card.title:
            cls.card = spec.card

    def __init__(self, config: Config, widths: Mapping[str, int], classes: int) -> None:
        super().__init__()
        if (config_class := self.get_config_class()) is not Section:
            self.hyperparameters = config_class(**config.hyperparameters)
        self.config, self.classes, self.widths = config, classes, dict(widths)
        self.outputs = classes or 1
        self.text_encoder = None
        if config.text.finetune:
            self.text_encoder = TextEncoder(config.text, config.train.precision)
            self.widths[TEXT] = self.text_encoder.width
        self.image_encoder = None
        if config.image.finetune and IMAGE in widths:
            self.image_encoder = TrainableImageEncoder(config.image, config.train.precision)
            self.widths[IMAGE] = self.image_encoder.width

    @classmethod
    def get_config_class(cls) -> type[Section]:
        return cls.spec.config_class if isinstance(cls.spec, ModelSpec) else Section

    @classmethod
    def objection(cls, config: Config, data: Manifest) -> str | None:
        """Return the reason why this config and dataset are unsupported, or None."""
        if cls.card.needs_others and len(data.modality_specs) < 2:
            return "it requires a second modality"
        if cls.card.needs_text and TEXT not in data.modality_specs:
            return "it requires text"
        if cls.card.labels not in ("any", "classes" if data.classes else "scores"):
            return f"its labels must be {cls.card.labels}"
        length_errors = (cls._describe_excess_length(*item) for item in data.max_lengths.items())
        return next(filter(None, length_errors), None)

    @classmethod
    def _describe_excess_length(cls, modality: str, length: int) -> str | None:
        if cls.max_steps and length > cls.max_steps:
            return f"a sequence of {modality} has {length} steps; max_steps is {cls.max_steps}"
        return None

    @classmethod
    def check_supported(cls, config: Config, manifest: Manifest) -> None:
        if reason := cls.objection(config, manifest):
            raise UnsupportedDataError(
                f"{cls.card.title} cannot train on {manifest.name}: {reason}."
            )

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.text_encoder is not None:
            self.text_encoder.train(mode and self.config.text.dropout)
        return self

    def features(self, modality: str, steps: Packed) -> Packed:
        """Return (steps, self.widths[modality]) feature vectors, in fp32 or bf16."""
        if length_error := self._describe_excess_length(modality, steps.lengths.max()):
            raise UnsupportedDataError(
                f"{self.card.title} cannot encode this input: {length_error}."
            )
        if modality == TEXT and self.text_encoder is not None and steps.values.ndim == 1:
            return self.text_encoder(steps)
        encoder = self.image_encoder
        if modality == IMAGE and encoder is not None and steps.values.shape[1] != encoder.width:
            return encoder(steps)
        return steps

    @abstractmethod
    def read(self, modality: str, steps: Packed) -> Any:
        """Return the encoding of one modality: all that does not depend on the others."""

    @abstractmethod
    def fuse(self, readings: Mapping[str, Any]) -> Output: ...

    def loss(self, batch: Batch, whole: WholeBatch) -> Loss:
        output = self(batch.inputs)
        return whole.mean(self.task_loss(output.scores, batch.labels)), output.signals

    def make_absent_input(self, modality: str, steps: Packed) -> Packed:
        """Return the input of these samples when they lack `modality`."""
        width = self.widths.get(modality, 1)
        return Packed.make_absent(len(steps.lengths), width, steps.values.device)

    def align_inputs(self, inputs: Inputs) -> Inputs:
        """Return `inputs`, preprocessed with the statistics that the model was trained with."""
        if self.preprocessing is None:
            return inputs
        keys = ["text.revision", "text.finetune", *sorted(AUXILIARY_KEYS - {"image.lr"})]
        manifest = inputs.dataset.manifest
        keys = [k for k in keys if is_section_used(k, manifest) and not k.endswith(".encoder")]
        aligned = inputs.with_preprocessing(self.preprocessing)
        expected, actual = self.config.to_flat_dict(), inputs.config.to_flat_dict()
        if key := next((key for key in keys if expected[key] != actual[key]), None):
            raise UserError(
                f"The model was trained with {key} = {expected[key]}, but these inputs have "
                f"{actual[key]}. Build them with Inputs(dataset, model.config)."
            )
        return aligned

    def attention(self, modality: str, steps: Packed) -> Tensor | None:
        """Return (steps,) pooling weights that sum to 1 per sample, or None without attention."""
        return None

    def allocate(self, rows: int) -> None:
        """Register buffers for per-sample state, with `rows` rows. Checkpoints include buffers."""

    def read_all(self, inputs: Mapping[str, Packed]) -> dict[str, Any]:
        return {modality: self.read(modality, steps) for modality, steps in inputs.items()}

    def forward(self, inputs: Mapping[str, Packed]) -> Output:
        return self.fuse(self.read_all(inputs))

    def initialise(self, batch: Batch) -> None:
        """Initialize data-dependent weights from a batch of the training split."""

    def study(self, inputs: Inputs) -> None:
        """Compute any other training state from the dataset. Called after `initialise`."""

    def get_learning_rate(self, parameter_name: str) -> float:
        if self.text_encoder is not None and parameter_name.startswith("text_encoder."):
            text_config = self.config.text
            return text_config.lr * text_config.layer_decay ** self.text_encoder.count_layers_above(
                parameter_name
            )
        if parameter_name.startswith("image_encoder."):
            return self.config.image.lr
        return self.config.train.lr

    def task_loss(self, scores: Tensor, labels: Tensor, squared: bool = False) -> Tensor:
        """Return the (samples,) cross-entropy, or for regression the absolute or squared error."""
        if self.classes:
            return functional.cross_entropy(scores, labels, reduction="none")
        error = scores[:, 0] - labels
        return error.square() if squared else error.abs()

    def compute_prediction(self, scores: Tensor) -> Tensor:
        """Return class probabilities, or for regression the unchanged scores."""
        return scores.softmax(1) if self.classes else scores


def build_model(config: Config, widths: Mapping[str, int], classes: int) -> Model:
    """Build the model from input `widths`, in order. `classes` is 0 for regression."""
    model: Model = load_model_class(config.model.name)(config, widths, classes)
    return model
