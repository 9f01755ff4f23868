"""Subsets of the modalities, data without text, and fine-tuning of the image encoder."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import CPU, encode_image, make_small_samples, store_dataset, store_demo_for_model
from PIL import Image

from rual_core.config import get_variant
from rual_core.data.inputs import Inputs
from rual_core.errors import UnsupportedDataError, UserError
from rual_core.evaluation.predictions import predict
from rual_core.evaluation.protocols import CorruptionProtocols
from rual_core.evaluation.robustness import evaluate_robustness
from rual_core.models.identity import get_identity_values
from rual_core.prediction import Predictor
from rual_core.prediction.bundle import export
from rual_core.registry import BUILTIN_MODELS
from rual_core.training.loop import fit

SIZES = 33, 10, 12


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_model_trains_without_text_or_says_that_it_needs_it(name, small_config):
    config = small_config({"model.name": name, "data.modalities": "vision,audio"})
    inputs = Inputs(store_demo_for_model(name, SIZES), config, CPU)
    if BUILTIN_MODELS[name].card.needs_text:
        with pytest.raises(UnsupportedDataError, match="text"):
            fit(inputs)
        return
    metrics = CorruptionProtocols(inputs).evaluate_model(fit(inputs)[0]).metrics
    assert list(inputs.widths) == ["audio", "vision"]
    assert {key.partition("/")[0] for key in metrics} >= {"erasure", "random_missing"}


@pytest.mark.parametrize("name", ["rual", "rual-plus"])
def test_subset_ignores_other_modalities(name, small_config, tmp_path):
    samples = make_small_samples(SIZES)
    changed = [
        replace(
            sample, text="bad", features={**sample.features, "vision": -sample.features["vision"]}
        )
        for sample in samples
    ]
    config, scores = small_config({"model.name": name}, "paper", "only-audio"), []
    for content in samples, changed:
        inputs = Inputs(store_dataset("subset", content), config, CPU)
        scores.append(predict(model := fit(inputs)[0], inputs, "test").values[:, 0].tolist())
    assert scores[0] == scores[1] and model.text_encoder is None
    assert "missing/audio/mae" in evaluate_robustness(model, inputs)
    export(model, inputs, tmp_path)
    (result,) = Predictor(tmp_path, CPU).predict([{"audio": samples[-1].features["audio"]}])
    assert result["prediction"] == pytest.approx(scores[0][-1], abs=1e-4)


def test_subset_has_one_spelling_and_omits_unused_keys(small_config):
    dataset = store_dataset("subset", make_small_samples(SIZES))

    def identify_run(selection, **overrides):
        inputs = Inputs(dataset, small_config({"data.modalities": selection, **overrides}), CPU)
        values = get_identity_values(inputs.config, inputs.dataset.manifest)
        return get_variant(inputs.config), values

    assert identify_run("text, vision, audio") == identify_run("all")
    assert identify_run("Vision,audio") == identify_run("audio+vision", **{"text.max_tokens": 9})
    assert identify_run("audio")[0] == "only-audio"
    with pytest.raises(UserError, match="Did you mean 'audio'"):
        identify_run("audo")


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("name", ["rual", "rual-plus"])
def test_images_may_be_absent_and_encoder_fine_tuned(name, finetune, small_config, tmp_path):
    rng, samples = np.random.default_rng(0), make_small_samples(SIZES)
    for index, sample in enumerate(samples):
        image = Image.fromarray(rng.integers(0, 255, (30, 30, 3), np.uint8))
        sample.features, sample.image = {}, encode_image(image) if index % 3 else None
    config = small_config({"model.name": name, "image.finetune": finetune, "train.batch_size": 8})
    inputs = Inputs(store_dataset("pictures", samples), config, CPU)
    model = fit(inputs)[0]
    expected = predict(model, inputs, "test")
    assert "noise/image/mae_at_0.5" in evaluate_robustness(model, inputs)
    export(model, inputs, tmp_path)
    rows = [{"text": samples[row].text, "image": samples[row].image} for row in expected.rows]
    results = Predictor(tmp_path, CPU).predict(rows)
    assert [bool(result["absent"]) for result in results] == [not row % 3 for row in expected.rows]
    actual = [result["prediction"] for result in results]
    assert actual == pytest.approx(expected.values[:, 0].clip(-3, 3).tolist(), abs=1e-3)
    if finetune:
        initial = type(model.image_encoder)(inputs.config.image, "fp32")
        assert not torch.equal(next(initial.parameters()), next(model.image_encoder.parameters()))
        assert all(map(torch.equal, initial.buffers(), model.image_encoder.buffers()))
