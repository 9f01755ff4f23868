"""Corrupted files are detected, and corrupted caches are recomputed."""

import shutil

import pytest
import torch
from builders import CPU, make_small_samples, store_dataset

from rual_core.data.catalog import (
    get_dataset_path,
    list_imported_datasets,
    load_readable_manifests,
    open_dataset,
)
from rual_core.data.inputs import Inputs
from rual_core.errors import DamagedFileError
from rual_core.prediction import Predictor
from rual_core.prediction.bundle import export
from rual_core.training.loop import Trainer, fit


def zero_middle(path):
    content = path.read_bytes()
    third = len(content) // 3
    path.write_bytes(content[:third] + bytes(third) + content[2 * third :])


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty_file(path):
    path.write_bytes(b"")


parametrize_damage = pytest.mark.parametrize(
    "damage_file", [zero_middle, flip_bit, truncate_file, empty_file]
)


@pytest.fixture(scope="module")
def stored_run(small_config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    inputs = Inputs(store_dataset("intact", make_small_samples()), small_config(), CPU)
    next(Trainer(inputs, directory / "unfinished").run_epochs())
    export(fit(inputs, directory / "finished")[0], inputs, directory / "export")
    return inputs, directory


@parametrize_damage
@pytest.mark.parametrize("run", ["finished", "unfinished"])
def test_damaged_checkpoint_is_rejected(run, damage_file, stored_run, tmp_path):
    inputs, directory = stored_run
    damage_file(next(shutil.copytree(directory / run, tmp_path / run).iterdir()))
    with pytest.raises(DamagedFileError, match="Delete it, and the run retrains"):
        fit(inputs, tmp_path / run)


@parametrize_damage
@pytest.mark.parametrize(
    "file", ["model.safetensors", "statistics.safetensors", "text/model.safetensors"]
)
def test_damaged_export_is_rejected(file, damage_file, stored_run, tmp_path):
    damage_file(shutil.copytree(stored_run[1] / "export", tmp_path / "export") / file)
    with pytest.raises(DamagedFileError, match=f"{file} is damaged"):
        Predictor(tmp_path / "export", CPU)


@parametrize_damage
def test_damaged_dataset_is_rejected_without_affecting_others(damage_file, empty_home):
    for name in "damaged", "intact":
        store_dataset(name, make_small_samples())
    damage_file(get_dataset_path("damaged"))
    with pytest.raises(DamagedFileError, match="Import it again with --replace"):
        open_dataset("damaged")
    assert (
        load_readable_manifests(list_imported_datasets(), print)[-1]
        == open_dataset("intact").manifest
    )
    assert store_dataset("damaged", make_small_samples()).manifest.splits["train"] == 33


@parametrize_damage
def test_damaged_caches_are_recomputed(
    damage_file, small_config, empty_home, tmp_path, monkeypatch
):
    monkeypatch.setenv("RUAL_STORAGE", str(tmp_path / "storage"))

    def load_values():
        inputs = Inputs(open_dataset("demo"), small_config(), CPU)
        return [
            steps.values
            for steps in inputs.get_batch(inputs.dataset.get_rows("test")).inputs.values()
        ]

    expected = load_values()
    paths = list(tmp_path.glob("*/cache/*.arrow"))
    assert len(paths) > 10
    for path in paths:
        damage_file(path)
    assert all(map(torch.equal, load_values(), expected))
