"""Preprocessing state fitted on a training split. It applies to all of a model's inputs."""

from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from rual_core.data.features.normalization import compute_moments
from rual_core.data.manifest import Manifest
from rual_core.data.store import Dataset
from rual_core.errors import UserError
from rual_core.hashing import compute_checksum, hash_values


@dataclass(frozen=True, eq=False)
class Preprocessing:
    manifest: Manifest
    """The training dataset's manifest."""
    moments: dict[str, Tensor]
    """(2, width) mean and standard deviation of each standardized modality."""
    lower_case: bool

    @cached_property
    def key(self) -> str:
        checksums = {
            modality: compute_checksum([values.numpy().tobytes()])
            for modality, values in self.moments.items()
        }
        return hash_values(self.manifest.fingerprint, checksums, self.lower_case)

    def check_compatible(self, other: Manifest) -> None:
        """Raise UserError unless `other` has the training dataset's modalities and labels."""
        for describe in _describe_modalities, _describe_labels:
            if (expected := describe(self.manifest)) != (actual := describe(other)):
                raise UserError(
                    f"The model was trained on {self.manifest.name}, which has {expected}, "
                    f"but {other.name} has {actual}."
                )


def count_absent_as_zeros(preprocessing: Preprocessing, dataset: Dataset) -> Preprocessing:
    """Return the statistics of a format 1 checkpoint, which include absent rows' zero steps."""
    train_rows, all_moments = dataset.get_rows("train"), dict(preprocessing.moments)
    for modality in dataset.manifest.widths:
        if not dataset.features(modality).lengths[train_rows].all():
            all_moments[modality] = compute_moments(dataset.read_stored_steps(modality), train_rows)
    return replace(preprocessing, moments=all_moments)


def _describe_modalities(manifest: Manifest) -> str:
    return f"the modalities {manifest.modalities}"


def _describe_labels(manifest: Manifest) -> str:
    if manifest.classes:
        return f"the classes {manifest.classes}"
    return f"scores from -{manifest.limit} to {manifest.limit}"
