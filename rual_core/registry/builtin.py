"""The specs of the built-in models, kept apart from their classes so that they need no torch."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rual_core.registry.spec import Card, ModelSpec
from rual_core.sections import (
    DEFAULT_MODEL,
    NonNegativeFloat,
    PositiveInt,
    Probability,
    Section,
    Width,
)

PACKAGE = "rual_core.models"
BRANCH_KEYS = "model.width", "model.dropout"
RUAL_LAYER_KEYS = (
    *BRANCH_KEYS,
    *("model.pooling", "model.pooling_heads", "model.encoder_layers", "model.encoder_heads"),
    *("model.coupling", "model.alpha_res", "train.pooling_lr", "image.projection_lr"),
)


class MultConfig(Section):
    width: Annotated[Width, Field(multiple_of=2)] = 30
    heads: PositiveInt = 5
    gradient_limit: NonNegativeFloat = 0.8

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self


class MisaConfig(Section):
    width: Annotated[Width, Field(multiple_of=2)] = 128
    moments: Annotated[PositiveInt, Field(le=16)] = 5
    similarity_weight: NonNegativeFloat = 1.0
    difference_weight: NonNegativeFloat = 0.3
    reconstruction_weight: NonNegativeFloat = 1.0


class RecurrentFusionConfig(Section):
    lstm_width: Width = 32
    fused_width: Width = 128


class SelfMmConfig(RecurrentFusionConfig):
    unimodal_width: Width = 32


class MmimConfig(RecurrentFusionConfig):
    likelihood_weight: NonNegativeFloat = 0.1
    contrast_weight: NonNegativeFloat = 0.1


class MagBertConfig(Section):
    beta: NonNegativeFloat = 1.0
    shift_dropout: Probability = 0.5


class CubeMlpConfig(Section):
    steps: Width = 50
    width: Width = 128
    output_steps: Annotated[PositiveInt, Field(le=512)] = 10
    output_width: Width = 32


class MmtmConfig(Section):
    reduction: PositiveInt = 4


class TmcConfig(Section):
    annealing_epochs: PositiveInt = 10


class QmfConfig(Section):
    ranking_weight: NonNegativeFloat = 1.0


RUAL = ModelSpec(
    name=DEFAULT_MODEL,
    version=1,
    class_path=f"{PACKAGE}.rual.model:Rual",
    card=Card(
        "RUAL",
        "Text attends to the other pooled modalities",
        "Attention entropy gates fusion, loss and distillation",
        "Zeroed input, which gives u = 1",
        "Gaussian noise; missing modalities",
        needs_others=False,
    ),
    config_keys=(
        *RUAL_LAYER_KEYS,
        *("model.initial_u", "model.initial_u_shift"),
        *("loss.lambda_sup", "loss.lambda_sd", "loss.tau", "loss.weighting"),
    ),
    ablations={
        "no-gmha": {"model.pooling": "mean"},
        "no-uaccl": {"model.coupling": False},
        "no-uwl": {"loss.weighting": "none"},
        "no-usd": {"loss.lambda_sd": 0.0},
        "mean-pooling-keep-u": {"model.pooling": "mean-keep-u"},
        "batch-mean-weight": {"loss.weighting": "batch-mean"},
        "eq13-as-printed": {"loss.weighting": "as-printed"},
    },
    diagnostics=f"{PACKAGE}.rual.diagnostics:find_inactive_modules",
)
RUAL_PLUS = ModelSpec(
    name="rual-plus",
    version=1,
    class_path=f"{PACKAGE}.rual.plus:RualPlus",
    card=Card(
        "RUAL+",
        "RUAL's, beside a linear shortcut from each modality",
        "Heads trained on injected corruption; a learned error scale",
        "Trained with modalities dropped",
        needs_others=False,
    ),
    config_keys=(
        *RUAL_LAYER_KEYS,
        *("plus.corruption", "plus.absence", "plus.damage", "plus.distillation", "plus.shortcut"),
    ),
)
TEXT_ONLY = ModelSpec(
    name="text-only",
    version=1,
    class_path=f"{PACKAGE}.baselines.text_only:TextOnly",
    card=Card("Text only", "None", needs_others=False, needs_text=True),
    config_keys=BRANCH_KEYS,
    reads_auxiliary_modalities=False,
)
CONCAT = ModelSpec(
    name="concat",
    version=1,
    class_path=f"{PACKAGE}.baselines.concat:Concat",
    card=Card("Concatenation", "An MLP on the joined means"),
    config_keys=BRANCH_KEYS,
)
LATE_FUSION = ModelSpec(
    name="late-fusion",
    version=1,
    class_path=f"{PACKAGE}.baselines.late_fusion:LateFusion",
    card=Card("Late fusion", "The mean of unimodal outputs"),
    config_keys=BRANCH_KEYS,
)
MULT = ModelSpec(
    name="mult",
    version=1,
    class_path=f"{PACKAGE}.baselines.mult:Mult",
    card=Card("MulT", "Cross-attention between each pair"),
    config_keys=("model.dropout", "model.encoder_layers"),
    config_class=MultConfig,
)
MISA = ModelSpec(
    name="misa",
    version=1,
    class_path=f"{PACKAGE}.baselines.misa:Misa",
    card=Card("MISA", "A Transformer over shared and private vectors"),
    config_keys=("model.dropout",),
    config_class=MisaConfig,
)
SELF_MM = ModelSpec(
    name="self-mm",
    version=1,
    class_path=f"{PACKAGE}.baselines.self_mm:SelfMm",
    card=Card(
        "Self-MM",
        "Concatenation, with self-labelled unimodal heads",
        labels="scores",
        needs_text=True,
    ),
    config_keys=("model.dropout",),
    config_class=SelfMmConfig,
)
MMIM = ModelSpec(
    name="mmim",
    version=1,
    class_path=f"{PACKAGE}.baselines.mmim:Mmim",
    card=Card("MMIM", "An MLP with mutual-information losses", needs_text=True),
    config_keys=("model.dropout",),
    config_class=MmimConfig,
)
MAG_BERT = ModelSpec(
    name="mag-bert",
    version=1,
    class_path=f"{PACKAGE}.baselines.mag_bert:MagBert",
    card=Card("MAG-BERT", "Gated shifts of BERT's token embeddings", needs_text=True),
    config_keys=("model.dropout",),
    config_class=MagBertConfig,
)
CUBEMLP = ModelSpec(
    name="cubemlp",
    version=1,
    class_path=f"{PACKAGE}.baselines.cubemlp:CubeMlp",
    card=Card("CubeMLP", "MLPs along time, modality and channel"),
    config_keys=("model.dropout",),
    config_class=CubeMlpConfig,
)
MMTM = ModelSpec(
    name="mmtm",
    version=1,
    class_path=f"{PACKAGE}.baselines.mmtm:Mmtm",
    card=Card("MMTM", "Joint rescaling of each branch's channels"),
    config_keys=BRANCH_KEYS,
    config_class=MmtmConfig,
)
TMC = ModelSpec(
    name="tmc",
    version=1,
    class_path=f"{PACKAGE}.baselines.tmc:Tmc",
    card=Card(
        "TMC", "Dempster's rule over unimodal beliefs", "Dirichlet evidence", labels="classes"
    ),
    config_keys=BRANCH_KEYS,
    config_class=TmcConfig,
)
QMF = ModelSpec(
    name="qmf",
    version=1,
    class_path=f"{PACKAGE}.baselines.qmf:Qmf",
    card=Card(
        "QMF",
        "Weighted late fusion",
        "Energy of the logits",
        robustness="Noisy images and blanked words",
        labels="classes",
    ),
    config_keys=BRANCH_KEYS,
    config_class=QmfConfig,
)
BUILTIN_MODELS = {spec.name: spec for spec in globals().values() if isinstance(spec, ModelSpec)}
