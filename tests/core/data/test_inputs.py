from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import (
    CPU,
    make_minimal_samples,
    make_small_samples,
    save_text_encoder,
    store_dataset,
    write_mvsa,
)

from rual_core.data.features import normalization
from rual_core.data.features.corruptions import Corruption
from rual_core.data.importers import import_dataset
from rual_core.data.inputs import Inputs


def get_steps(inputs, split, modality):
    return inputs.get_batch(inputs.dataset.get_rows(split)).inputs[modality].values


def test_standardization_uses_only_training_split(small_config):
    train_features = np.array([[1e6, 5, 0], [1e6 + 4, 5, 2]])
    held_out_features = np.array([[1e6 + 10, 6, 1e30]])
    samples = [
        replace(
            sample,
            features={"audio": train_features if sample.split == "train" else held_out_features},
        )
        for sample in make_minimal_samples()
    ]
    inputs = Inputs(store_dataset("shifted", samples), small_config(), CPU)
    assert get_steps(inputs, "train", "audio").tolist() == [[-1, 0, -1], [1, 0, 1]]
    assert get_steps(inputs, "test", "audio").tolist() == [[4, 1, normalization.CLIP]]


def test_image_features_are_standardized_grid_vectors(small_config, tmp_path):
    directory, splits = write_mvsa(tmp_path)
    inputs = Inputs(import_dataset(directory, "pairs", splits, replace=True), small_config(), CPU)
    assert set(inputs.sequences["image"].lengths) == {9}
    torch.testing.assert_close(
        get_steps(inputs, "train", "image").mean(0), torch.zeros(16), atol=1e-4, rtol=0
    )


def test_frozen_text_features_are_cached_across_runs(small_config, monkeypatch):
    dataset = store_dataset("small", make_small_samples())
    first = Inputs(dataset, small_config(), CPU)
    monkeypatch.setattr("rual_core.data.features.processors.TextEncoder", None)
    second = Inputs(dataset, small_config({"seed": 5, "loss.tau": 0.1}), CPU)
    assert torch.equal(get_steps(first, "test", "text"), get_steps(second, "test", "text"))


@pytest.mark.parametrize("change", ["weights", "text", "max_tokens", "precision"])
def test_input_change_invalidates_cache(change, small_config, tmp_path):
    samples, overrides = make_small_samples(), {"text.encoder": save_text_encoder(tmp_path)}
    before = get_steps(
        Inputs(store_dataset("changing", samples), small_config(overrides), CPU), "test", "text"
    )
    if change == "weights":
        save_text_encoder(tmp_path, initializer_range=0.3)
    elif change == "text":
        samples[-1].text = "awful"
    else:
        overrides |= (
            {"text.max_tokens": 4} if change == "max_tokens" else {"train.precision": "bf16"}
        )
    after = get_steps(
        Inputs(store_dataset("changing", samples), small_config(overrides), CPU), "test", "text"
    )
    assert not torch.equal(before, after.float())
    if change == "precision":
        torch.testing.assert_close(after.float(), before, atol=0.15, rtol=0)


def test_uppercase_corpus_is_lowercased(small_config):
    def get_token_ids(name, samples):
        return get_steps(
            Inputs(store_dataset(name, samples), small_config(profile="paper"), CPU), "test", "text"
        ).tolist()

    uppercase_samples = [
        replace(sample, text=sample.text.upper()) for sample in make_minimal_samples()
    ]
    assert get_token_ids("upper", uppercase_samples) == get_token_ids(
        "lower", make_minimal_samples()
    )
    assert get_token_ids(
        "mixed", [*make_minimal_samples()[:2], uppercase_samples[2]]
    ) != get_token_ids("lower", make_minimal_samples())


def test_image_moments_are_shared_and_recomputed_if_missing(small_config, tmp_path, monkeypatch):
    directory, splits = write_mvsa(tmp_path)

    def load_noisy_images(home, storage=""):
        monkeypatch.setenv("RUAL_HOME", str(tmp_path / home))
        monkeypatch.setenv("RUAL_STORAGE", storage and str(tmp_path / storage))
        inputs = Inputs(
            import_dataset(directory, "pairs", splits, replace=True), small_config(), CPU
        )
        assert list((tmp_path / home).glob("cache/moments-*"))
        load_rows = inputs.load_corrupted(Corruption("test", severity=5), ["image"])
        return load_rows(inputs.dataset.get_rows("test"))["image"].values

    expected = load_noisy_images("worker", "shared")
    assert torch.equal(load_noisy_images("head", "shared"), expected)
    for file in *tmp_path.glob("head/cache/moments-*"), *tmp_path.glob("head/cache/corrupted-*"):
        file.unlink()
    assert torch.equal(load_noisy_images("head"), expected)
