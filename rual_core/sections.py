"""The config sections that all models share, and the value types that sections use."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

PositiveInt = Annotated[int, Field(ge=1)]
Width = Annotated[int, Field(ge=1, le=4096)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]
DEFAULT_MODEL = "rual"
ALL_MODALITIES = "all"
ENCODER_SECTIONS = "text", "image", "audio", "vision"
"""Each configures the encoder of the modality of that name."""
DEFAULT_WHISPER = "openai/whisper-base"
NO_ENCODER = "none"
"""The resolved `text.encoder` for a run that reads no raw text."""


class Section(BaseModel):
    """Typed config keys with defaults. A model subclasses it to declare its hyperparameters."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelConfig(Section):
    name: str = DEFAULT_MODEL
    width: Width = 72
    pooling: Literal["attention", "mean", "mean-keep-u"] = "attention"
    pooling_heads: PositiveInt = 4
    initial_u: Fraction = 0.385
    initial_u_shift: Fraction = 0.245
    encoder_layers: Annotated[int, Field(ge=0, le=64)] = 3
    encoder_heads: PositiveInt = 4
    coupling: bool = True
    alpha_res: NonNegativeFloat = 1.0
    dropout: Probability = 0.1


class LossConfig(Section):
    lambda_sup: PositiveFloat = 10.0
    lambda_sd: NonNegativeFloat = 0.2
    tau: Fraction = 0.4
    weighting: Literal["confidence", "none", "batch-mean", "as-printed"] = "confidence"


class PlusConfig(Section):
    corruption: Fraction = 0.2
    absence: Probability = 0.1
    damage: bool = True
    distillation: NonNegativeFloat = 2.0
    shortcut: bool = True


class TextConfig(Section):
    encoder: str = "google-bert/bert-base-uncased"
    revision: str = "main"
    finetune: bool = True
    dropout: bool = False
    lr: PositiveFloat = 1e-4
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.8
    max_tokens: Annotated[int, Field(ge=3)] | Literal["auto"] = "auto"


class ImageConfig(Section):
    encoder: str = "microsoft/resnet-50"
    revision: str = "main"
    grid: Annotated[int, Field(ge=0)] = 0
    projection_lr: PositiveFloat = 5e-5
    finetune: bool = False
    lr: PositiveFloat = 2e-5


class AudioConfig(Section):
    encoder: str = DEFAULT_WHISPER
    revision: str = "main"
    rate: Annotated[float, Field(gt=0, le=50)] = 10.0


class VisionConfig(Section):
    encoder: str = "microsoft/resnet-50"
    revision: str = "main"
    rate: Annotated[float, Field(gt=0, le=30)] = 1.0
    max_frames: Annotated[int, Field(ge=2, le=256)] = 32
    size: Annotated[int, Field(ge=16, le=512)] = 112
    faces: bool = True


class DataConfig(Section):
    modalities: str = ALL_MODALITIES


class TrainConfig(Section):
    epochs: PositiveInt = 8
    batch_size: PositiveInt = 16
    lr: PositiveFloat = 3e-4
    pooling_lr: PositiveFloat = 1e-4
    warmup: Probability = 0.1
    patience: PositiveInt = 3
    precision: Literal["auto", "bf16", "fp32"] = "auto"
