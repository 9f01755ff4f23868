"""Run identity covers the keys that a model reads, and changed source rejects stored weights."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from builders import CPU, make_small_samples, store_dataset, store_demo_for_model, write_mvsa

from rual_core import sections, versions
from rual_core.config import DEFAULTS, Config, get_variant, make_config
from rual_core.data.importers import import_dataset
from rual_core.data.inputs import Inputs
from rual_core.errors import ModelChangedError, RunError, UnsupportedDataError, UserError
from rual_core.hashing import hash_values
from rual_core.models.identity import get_identity_values, get_numerics_version, is_key_used
from rual_core.prediction import Predictor
from rual_core.prediction.bundle import export
from rual_core.registry import BUILTIN_MODELS, get_model_spec, register_model
from rual_core.registry.spec import AUXILIARY_KEYS, COMMON_KEYS
from rual_core.training.loop import Trainer, fit

PLUGIN_SOURCE = """
import torch
from rual_core.models.base import Card, Model, ModelSpec, Output, Section

SCALE = 1.0

class Settings(Section):
    gain: float = 1.0

class Summed(Model):
    card = Card("Summed", "A sum")
    spec = ModelSpec(
        version=None, config_keys=[], config_class=Settings, ablations={"mute": {"gain": 0.0}}
    )

    def __init__(self, config, widths, classes):
        super().__init__(config, widths, classes)
        self.head = torch.nn.Linear(sum(self.widths.values()), self.outputs)

    def read(self, modality, steps):
        return self.features(modality, steps).mean()

    def fuse(self, readings):
        joined = torch.cat(list(readings.values()), 1)
        return Output(SCALE * self.hyperparameters.gain * self.head(joined))
"""
COMMENTED_PLUGIN = PLUGIN_SOURCE.replace("readings):", 'readings):\n        "Sum."  # a comment\n')
EDITED_PLUGIN = PLUGIN_SOURCE.replace("Output(SCALE", "Output(-SCALE")


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    metadata = tmp_path / "site/summed-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: summed\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[rual.models]\nsummed = summed:Summed\n")
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install_source(source):
        (metadata.parent / "summed.py").write_text(source)
        sys.modules.pop("summed", None)
        importlib.invalidate_caches()
        versions.hash_source.cache_clear()
        return get_numerics_version("summed")

    return install_source


def train_plugin(small_config, directory):
    config = small_config({"model.name": "summed", "train.lr": 0.01})
    inputs = Inputs(store_dataset("small", make_small_samples()), config, CPU)
    export(fit(inputs, directory / "run")[0], inputs, directory / "export")
    return inputs


def test_recorded_source_hashes_are_current():
    recorded = versions.SOURCE_HASHES
    assert versions.hash_sources() == recorded, (
        "rual_core changed. If its numerics did too, increment the version that covers them. "
        "Then run `python -m rual_core.versions`."
    )
    for prefix in *versions.FEATURE_SOURCES, *versions.MODEL_SOURCES:
        assert any(name.startswith(prefix) for name in recorded), prefix


def test_defaults_change_only_with_version():
    """Run keys omit defaults. A config key added later needs no entry in defaults.json."""
    stored = json.loads(Path(__file__).with_name("defaults.json").read_text())
    actual = {"training_version": versions.TRAINING_VERSION, **DEFAULTS}
    for spec in BUILTIN_MODELS.values():
        actual |= make_config(overrides={"model.name": spec.name}).to_flat_dict() | {
            "model.name": "rual"
        }
    assert {key: actual[key] for key in stored} == stored


def test_identity_is_pinned_and_omits_unused_keys():
    manifest = store_dataset("small", make_small_samples()).manifest
    unused_overrides = {
        "loss.tau": 0.1,
        "model.width": 8,
        "image.grid": 3,
        "text.lr": 1,
        "mult.heads": 2,
    }
    config = make_config("quick", {"model.name": "misa", "misa.width": 64} | unused_overrides)
    values = get_identity_values(config, manifest)
    assert values == {
        "model.name": "misa",
        "misa.width": 64,
        "text.finetune": False,
        "train.batch_size": 32,
        "train.lr": 5e-4,
    }
    assert hash_values(values) == "4d125d9c821ca503"
    assert not is_key_used("text.lr", config, manifest)


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_spec_declares_exactly_the_accessed_keys(name, small_config, tmp_path, monkeypatch):
    spec = get_model_spec(name)
    if "image.projection_lr" in spec.config_keys:
        dataset = import_dataset(
            write_mvsa(tmp_path)[0], "pairs", tmp_path / "splits", replace=True
        )
    else:
        dataset = store_demo_for_model(name, (8, 4, 4))
    inputs = Inputs(dataset, small_config({"model.name": name}, "paper"), CPU)
    prefixes = {type(value): key for key, value in Config() if isinstance(value, sections.Section)}
    prefixes[spec.config_class], accessed = spec.section, set()

    def record_access(section, attribute):
        if type(section) in prefixes and attribute in type(section).model_fields:
            accessed.add(f"{prefixes[type(section)]}.{attribute}")
        return object.__getattribute__(section, attribute)

    with monkeypatch.context() as patch:
        patch.setattr(sections.Section, "__getattribute__", record_access)
        fit(inputs)
    assert accessed - COMMON_KEYS - AUXILIARY_KEYS == {*spec.config_keys, *spec.hyperparameter_keys}


def test_plugin_declares_hyperparameters_and_ablations(install_plugin):
    install_plugin(PLUGIN_SOURCE)
    config = make_config("quick", {"model.name": "summed", "summed.gain": "2"})
    assert config.to_flat_dict()["summed.gain"] == 2.0
    assert Config.from_params(config.to_flat_dict()) == config
    assert get_variant(make_config("quick", {"model.name": "summed"}, "mute")) == "mute"
    assert "summed.gain" not in config.override({"model.name": "concat"}).to_flat_dict()
    with pytest.raises(UserError, match=r"Did you mean 'summed\.gain'"):
        config.override({"summed.gian": 1})
    with pytest.raises(UserError, match=r"Invalid config summed\.gain = 'high'"):
        config.override({"summed.gain": "high"})


def test_edited_plugin_is_rejected_until_reverted(install_plugin, small_config, tmp_path):
    version = install_plugin(PLUGIN_SOURCE)
    inputs = train_plugin(small_config, tmp_path)
    assert install_plugin(EDITED_PLUGIN) != version
    with pytest.raises(ModelChangedError, match="'summed' has changed"):
        fit(inputs, tmp_path / "run")
    with pytest.raises(ModelChangedError, match="'summed' has changed"):
        Predictor(tmp_path / "export", CPU)
    assert install_plugin(COMMENTED_PLUGIN) == version
    fit(inputs, tmp_path / "run", lambda *_: pytest.fail("The finished run was retrained."))
    assert Predictor(tmp_path / "export", CPU).predict([{"text": "good"}])


def test_declared_version_allows_only_refactoring(install_plugin, small_config, tmp_path):
    def install_versioned(source):
        return install_plugin(source.replace("version=None", "version=3"))

    version = install_versioned(PLUGIN_SOURCE)
    inputs = train_plugin(small_config, tmp_path)
    assert install_versioned(PLUGIN_SOURCE.replace("joined", "features")) == version
    fit(inputs, tmp_path / "run", lambda *_: pytest.fail("The finished run was retrained."))
    install_versioned(EDITED_PLUGIN)
    with pytest.raises(ModelChangedError):
        fit(inputs, tmp_path / "run")


def test_notebook_class_hash_includes_globals(monkeypatch):
    monkeypatch.setattr("rual_core.registry._registered", {})

    def hash_cell(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        return get_model_spec(register_model(namespace["Summed"])).source_hash

    assert hash_cell(PLUGIN_SOURCE) == hash_cell(COMMENTED_PLUGIN)
    variants = (
        PLUGIN_SOURCE,
        EDITED_PLUGIN,
        PLUGIN_SOURCE.replace("SCALE = 1", "SCALE = 2"),
        PLUGIN_SOURCE.replace("t = 1", "t = 2"),
    )
    assert len(set(map(hash_cell, variants))) == len(variants)


def test_numerics_version_changes_only_with_code_edits(tmp_path):
    package = shutil.copytree(versions.ROOT, tmp_path / "rual_core")
    for path in package.rglob("*.py"):
        path.write_text(path.read_text() + "\n# A comment.\n")
    path = package / "models/baselines/late_fusion.py"
    path.write_text(path.read_text().replace("views.mean(1)", "views.sum(1)"))
    script = (
        "from rual_core.models.identity import get_numerics_version as get;"
        "print(*map(get, ['concat', 'late-fusion', 'mmtm']))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=os.environ)
    unrelated, edited, subclass = output.decode().split()
    assert unrelated == get_numerics_version("concat")
    assert edited != get_numerics_version("late-fusion") and subclass != get_numerics_version(
        "mmtm"
    )


def test_oversized_inputs_raise_descriptive_errors(small_config, monkeypatch):
    with pytest.raises(UserError, match=r"model\.width = 100000: .* 4096"):
        make_config("quick", {"model.width": 100_000})
    samples = make_small_samples()
    samples[-1].features = samples[-1].features | {"audio": torch.ones(20_000, 12).numpy()}
    inputs = Inputs(store_dataset("long", samples), small_config({"model.name": "mult"}), CPU)
    with pytest.raises(UnsupportedDataError, match="audio has 20000 steps; max_steps is 2048"):
        Trainer(inputs, None)
    inputs = Inputs(store_dataset("small", make_small_samples()), small_config(), CPU)
    monkeypatch.setattr("rual_core.models.rual.model.Rual.fuse", lambda *_: torch.empty(2**55))
    with pytest.raises(RunError, match="ran out of memory"):
        fit(inputs)
