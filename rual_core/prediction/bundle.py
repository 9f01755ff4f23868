"""Model export: one directory with everything that inference needs, and no training data."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, combinations, islice
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from rual_core.config import Config
from rual_core.data.features.processors import SPEECH, create_processor
from rual_core.data.inputs import Batch, Inputs
from rual_core.data.manifest import TEXT, Manifest
from rual_core.errors import DamagedFileError
from rual_core.evaluation.cases import can_transcribe
from rual_core.evaluation.conformal import ConformalCalibration
from rual_core.evaluation.predictions import predict_cases
from rual_core.hashing import compute_file_checksum
from rual_core.models.base import Model, Output, build_model
from rual_core.models.identity import ModelSource, make_model_changed_error
from rual_core.packed import Packed
from rual_core.progress import ProgressCallback, do_nothing
from rual_core.versions import check_format

FORMAT = 2
DESCRIPTION_FILE, WEIGHTS_FILE, STATISTICS_FILE = (
    "rual.json",
    "model.safetensors",
    "statistics.safetensors",
)
ENCODER_PREFIX = "text_encoder."
SPEECH_DIRECTORY = "speech-recognizer"
"""It exists only if the audio encoder is not Whisper."""
MAX_PATTERNS = 64
PresencePattern = tuple[str, ...]
"""The modalities that a row has, in the model's order."""


class ExportDescription(BaseModel):
    format: int = FORMAT
    config: Config
    data: Manifest
    widths: dict[str, int]
    lower_case: bool
    source: ModelSource = ModelSource()
    checksums: dict[str, str] = {}
    """Checksums of the other files, by relative path. Empty in format 1."""


@dataclass(frozen=True)
class Bundle:
    description: ExportDescription
    """Its config points to the encoders in the export directory."""
    model: Model
    moments: dict[str, Tensor]
    conformals: dict[PresencePattern, ConformalCalibration]
    directory: Path


def make_absent_batch(
    model: Model, modality: str, sample_count: int, device: torch.device
) -> Packed:
    return model.make_absent_input(modality, Packed.make_absent(sample_count, 1, device))


def export(
    model: Model, inputs: Inputs, folder: Path, on_progress: ProgressCallback = do_nothing
) -> None:
    """Write the model into `folder`, calibrated on the validation split."""
    inputs = model.align_inputs(inputs)
    config, preprocessing = model.config, inputs.preprocessing
    manifest = preprocessing.manifest
    statistics = {f"moments/{name}": values for name, values in preprocessing.moments.items()}
    for pattern, conformal in _calibrate_patterns(model, inputs, on_progress).items():
        statistics[f"conformal/{'+'.join(pattern)}"] = torch.from_numpy(conformal.scores)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(statistics, folder / STATISTICS_FILE)
    weights = {
        name: tensor.contiguous()
        for name, tensor in model.state_dict().items()
        if name not in model.allocated and not name.startswith(ENCODER_PREFIX)
    }
    save_file(weights, folder / WEIGHTS_FILE)
    specs = dict(manifest.modality_specs)
    if can_transcribe(manifest):
        specs[SPEECH_DIRECTORY] = SPEECH
    for name, spec in specs.items():
        create_processor(spec, config).save_encoder(folder / name)
    if model.text_encoder:
        model.text_encoder.model.save_pretrained(folder / TEXT)
    paths = [folder / STATISTICS_FILE, folder / WEIGHTS_FILE]
    paths += [path for name in specs for path in folder.glob(f"{name}/*")]
    description = ExportDescription(
        config=config,
        data=manifest,
        widths=inputs.widths,
        lower_case=preprocessing.lower_case,
        source=ModelSource.from_model_name(config.model.name),
        checksums={
            path.relative_to(folder).as_posix(): compute_file_checksum(path)
            for path in paths
            if path.is_file()
        },
    )
    (folder / DESCRIPTION_FILE).write_text(description.model_dump_json(indent=2))


def _calibrate_patterns(
    model: Model, inputs: Inputs, on_progress: ProgressCallback
) -> dict[PresencePattern, ConformalCalibration]:
    """Calibrate each presence pattern separately, since errors grow when a modality is absent."""
    names = list(inputs.widths)
    subsets = chain.from_iterable(combinations(names, size) for size in range(len(names), 0, -1))
    patterns = list(islice(subsets, MAX_PATTERNS))

    def compute_outputs(batch: Batch) -> dict[PresencePattern, Output]:
        present = model.read_all(batch.inputs)
        absent = model.read_all(
            {name: make_absent_batch(model, name, len(batch.rows), inputs.device) for name in names}
        )
        return {
            pattern: model.fuse(absent | {name: present[name] for name in pattern})
            for pattern in patterns
        }

    pattern_predictions = predict_cases(model, inputs, "valid", compute_outputs, on_progress)
    return {
        pattern: ConformalCalibration.from_predictions(
            predictions.values, predictions.signals, predictions.labels
        )
        for pattern, predictions in pattern_predictions.items()
    }


@contextmanager
def _report_damaged_export(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise DamagedFileError(
            f"{directory} is not a complete export ({error}). Use `rual export`."
        ) from None


def read_description(directory: Path) -> ExportDescription:
    """Read an export's description, and verify its files against their checksums."""
    with _report_damaged_export(directory):
        document = json.loads((directory / DESCRIPTION_FILE).read_bytes())
        check_format(directory, document["format"], FORMAT)
        description = ExportDescription.model_validate(document)
        for name, checksum in description.checksums.items():
            if compute_file_checksum(directory / name) != checksum:
                raise ValueError(f"{name} is damaged: its checksum does not match")
    return description


def load_bundle(directory: Path, precision: str) -> Bundle:
    description = read_description(directory)
    description.source.check_unchanged(description.config.model.name, directory)
    with _report_damaged_export(directory):
        state, statistics = (
            load_file(directory / WEIGHTS_FILE),
            load_file(directory / STATISTICS_FILE),
        )
    encoded = description.data.encoded_modalities
    overrides = {f"{name}.encoder": str(directory.resolve() / name) for name in encoded}
    if precision == "fp32":  # emulated bf16 would be slow
        overrides["train.precision"] = precision
    config = description.config = description.config.override(overrides)
    model = build_model(config, description.widths, len(description.data.classes))
    encoder_state = {
        key: tensor for key, tensor in model.state_dict().items() if key.startswith(ENCODER_PREFIX)
    }
    try:
        model.load_state_dict(state | encoder_state)
    except RuntimeError:  # the parameters' names or shapes differ
        raise make_model_changed_error(config.model.name, directory) from None
    moments, conformals = {}, {}
    for key, tensor in statistics.items():
        prefix, name = key.split("/")
        if prefix == "moments":
            moments[name] = tensor
        else:
            conformals[tuple(name.split("+"))] = ConformalCalibration(tensor.numpy())
    return Bundle(description, model.eval(), moments, conformals, directory)
