"""Checkpoints of a run: its best weights, and the state for resuming an unfinished run."""

import json
from dataclasses import asdict, dataclass, replace

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from rual_core.config import Config
from rual_core.data.manifest import Manifest
from rual_core.errors import DamagedFileError, UserError
from rual_core.hashing import compute_checksum
from rual_core.models.identity import ModelSource, get_identity_values
from rual_core.storage import StoragePath
from rual_core.training.history import WEIGHTS_FILE, History
from rual_core.versions import check_format

FORMAT = 2
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    tensors: Tensors
    history: History
    format: int
    is_source_verified: bool
    """Whether the current model source is known to be the one that trained these weights."""


class CheckpointManager:
    """Saves the config, data fingerprint and model source in each file; checks them on load."""

    def __init__(self, directory: StoragePath, config: Config, manifest: Manifest) -> None:
        self.weights_path, self.state_path = (
            directory / WEIGHTS_FILE,
            directory / "resume.safetensors",
        )
        self.config, self.manifest = config, manifest

    def discard_partial(self) -> None:
        self.weights_path.discard_partial()
        self.state_path.discard_partial()

    def load_finished(self) -> Checkpoint | None:
        return self._load_checkpoint(self.weights_path)

    def save_finished(self, best_weights: Tensors, history: History) -> None:
        self._write_checkpoint(self.weights_path, best_weights, history)
        self.state_path.delete()

    def save_state(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        best_weights: Tensors,
        history: History,
    ) -> None:
        """Replace the state file atomically, so that it always holds a complete epoch."""
        groups = {
            "model": model.state_dict(),
            "best": best_weights if history.epochs_since_best else {},
        }
        groups |= {str(index): state for index, state in optimizer.state_dict()["state"].items()}
        tensors = {
            f"{group}/{name}": tensor for group in groups for name, tensor in groups[group].items()
        }
        self._write_checkpoint(self.state_path, tensors, history)

    def restore_state(
        self, model: nn.Module, optimizer: torch.optim.Optimizer
    ) -> Checkpoint | None:
        """Load the last epoch into `model` and `optimizer`, and return the best weights so far."""
        if not (checkpoint := self._load_checkpoint(self.state_path)):
            return None
        groups: dict[str, Tensors] = {}
        for key, tensor in checkpoint.tensors.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor
        model.load_state_dict(groups["model"])
        state = {int(index): groups[index] for index in groups if index.isdigit()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return replace(checkpoint, tensors=groups.get("best", groups["model"]))

    def _write_checkpoint(self, path: StoragePath, tensors: Tensors, history: History) -> None:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        metadata = {
            "rual_format": str(FORMAT),
            "config": self.config.model_dump_json(),
            "data": self.manifest.fingerprint,
            "history": json.dumps(asdict(history)),
            "model_source": ModelSource.from_model_name(self.config.model.name).model_dump_json(),
        }
        checksum = _compute_checkpoint_checksum(tensors, metadata)
        with path.open_for_replacement() as temporary_path:
            try:
                save_file(tensors, temporary_path, metadata | {"checksum": checksum})
            except SafetensorError as error:  # raised when the disk is full
                raise OSError(f"Cannot write {path}: {error}") from None

    def _load_checkpoint(self, path: StoragePath) -> Checkpoint | None:
        if not path.exists():
            return None
        tensors, metadata = _read_verified_checkpoint(path)
        source = ModelSource.model_validate_json(metadata.get("model_source", "{}"))
        stored_config = Config.model_validate_json(metadata["config"])
        is_same_model = stored_config.model.name == self.config.model.name
        is_verified = is_same_model and source.check_unchanged(self.config.model.name, path)
        if not (
            is_same_model
            and metadata["data"] == self.manifest.fingerprint
            and get_identity_values(stored_config, self.manifest)
            == get_identity_values(self.config, self.manifest)
        ):
            raise UserError(f"{path} belongs to another config or dataset. Use another directory.")
        history = History(**json.loads(metadata["history"]))
        return Checkpoint(tensors, history, int(metadata["rual_format"]), is_verified)


def _read_verified_checkpoint(path: StoragePath) -> tuple[Tensors, dict[str, str]]:
    try:
        with path.open_local_copy() as local_path, safe_open(local_path, "pt") as file:
            metadata: dict[str, str] = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        check_format(path, metadata.get("rual_format"), FORMAT)
        checksum = metadata.pop("checksum", None)
        has_checksum = metadata["rual_format"] != "1"
        if has_checksum and checksum != _compute_checkpoint_checksum(tensors, metadata):
            raise SafetensorError("its checksum does not match")
    except SafetensorError as error:
        raise DamagedFileError(
            f"{path} is damaged ({error}). Delete it, and the run retrains."
        ) from None
    return tensors, metadata


def _compute_checkpoint_checksum(tensors: Tensors, metadata: dict[str, str]) -> str:
    names = sorted(tensors)
    header = json.dumps([metadata, names], sort_keys=True).encode()
    contents = (tensors[name].reshape(-1).view(torch.uint8).numpy() for name in names)
    return compute_checksum([header, *contents])
