"""Dataset storage: each dataset is a single memory-mapped Arrow file, unpadded."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rual_core.data.arrow_files import map_arrow, read_metadata, report_damage, write_arrow
from rual_core.data.manifest import FORMAT, Manifest
from rual_core.data.samples import DatasetContent, Sample, SampleValidator
from rual_core.data.sequences import Sequences, to_arrow
from rual_core.errors import DamagedFileError
from rual_core.files import write_atomically
from rual_core.storage import StoragePath
from rual_core.versions import check_format

ROWS_PER_BATCH = 512
BYTES_PER_BATCH = 2**26
FEATURE_PREFIX = "features."
COLUMNS = {
    "id": pa.string(),
    "split": pa.string(),
    "text": pa.string(),
    "label": pa.float64(),
    "image": pa.large_binary(),
    "media": pa.large_binary(),
    "group": pa.string(),
    "corrupted": pa.list_(pa.string()),
}


class Dataset:
    def __init__(self, path: Path) -> None:
        self.manifest = read_manifest(StoragePath.from_location(path))
        with _suggest_reimport():
            self.table = map_arrow(path, has_checksum=self.manifest.format > 1)
        self.labels: np.ndarray = self.table["label"].to_numpy()

    def select_modalities(self, names: Collection[str]) -> "Dataset":
        subset = copy(self)
        subset.manifest = self.manifest.select_modalities(names)
        return subset

    def get_sample(self, row: int, column: str) -> Sample:
        """Return a sample that has only its id and `column`: text, image or media."""
        sample = Sample(self.table["id"][row].as_py(), "", "", math.nan)
        setattr(sample, column, self.table[column][row].as_py())
        return sample

    def get_rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(pc.equal(self.table["split"], split).to_numpy())

    def read_stored_steps(self, modality: str) -> Sequences:
        return Sequences(self.table[FEATURE_PREFIX + modality])

    def features(self, modality: str) -> Sequences:
        sequences = self.read_stored_steps(modality)
        if self.manifest.format == 1:  # format 1 stores an absent modality as zeros
            sequences.drop_zero_rows()
        return sequences


@contextmanager
def _suggest_reimport() -> Iterator[None]:
    try:
        yield
    except DamagedFileError as error:
        raise DamagedFileError(f"{error} Import it again with --replace.") from None


def read_manifest(path: StoragePath) -> Manifest:
    file = path.open()
    with _suggest_reimport(), report_damage(path):
        metadata = read_metadata(file)
        check_format(path, metadata["format"], FORMAT)
        return Manifest.model_validate_json(metadata["manifest"])


def write_store(path: Path, name: str, content: DatasetContent) -> None:
    """Validate and write the samples in batches. On failure, `path` is unchanged."""
    validator = SampleValidator(content)
    batches = _iterate_record_batches(map(validator.validate_sample, content.samples))
    with write_atomically(path) as temporary_path:
        write_arrow(
            temporary_path,
            batches,
            FORMAT,
            lambda: {"manifest": validator.build_manifest(name).model_dump_json()},
        )


def _take_batch(samples: Iterator[Sample]) -> list[Sample]:
    batch, byte_count = [], 0
    for sample in samples:
        batch.append(sample)
        byte_count += len(sample.media or b"") + len(sample.image or b"")
        if len(batch) == ROWS_PER_BATCH or byte_count > BYTES_PER_BATCH:
            break
    return batch


def _iterate_record_batches(samples: Iterator[Sample]) -> Iterator[pa.RecordBatch]:
    while batch := _take_batch(samples):
        columns = {
            name: pa.array([getattr(sample, name) for sample in batch], column_type)
            for name, column_type in COLUMNS.items()
        }
        for modality in batch[0].features:
            arrays = [sample.features[modality] for sample in batch]
            lengths = np.array([len(array) for array in arrays])
            columns[FEATURE_PREFIX + modality] = to_arrow(np.concatenate(arrays), lengths)
        yield pa.record_batch(columns)
