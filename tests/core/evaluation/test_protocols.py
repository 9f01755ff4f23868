import numpy as np
import pytest
from builders import CPU, make_small_samples, store_dataset, store_demo_for_model, write_mvsa
from PIL import Image

from rual_core.data.features.corruptions import Corruption, make_erasure_mask
from rual_core.data.importers import import_dataset
from rual_core.data.inputs import Inputs
from rual_core.data.transcripts import read_transcripts
from rual_core.errors import UserError
from rual_core.evaluation import predictions
from rual_core.evaluation.predictions import predict
from rual_core.evaluation.protocols import (
    CorruptionProtocols,
    predict_with_transcripts,
    sample_kept_modalities,
)
from rual_core.evaluation.robustness import evaluate_robustness
from rual_core.registry import BUILTIN_MODELS
from rual_core.training.loop import fit


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_protocols_support_all_models_and_batch_sizes(name, small_config, monkeypatch):
    overrides = {"model.name": name, "model.encoder_layers": 1, "train.epochs": 1}
    config = small_config(overrides, "paper" if name == "mag-bert" else "quick")
    inputs = Inputs(store_demo_for_model(name, (33, 10, 12)), config, CPU)
    model, key = fit(inputs)[0], "acc" if inputs.classes else "mae"
    metrics = CorruptionProtocols(inputs).evaluate_model(model).metrics | evaluate_robustness(
        model, inputs
    )
    clean = predict(model, inputs, "test").metrics()[key]
    assert metrics[f"erasure/{key}_at_0.0"] == metrics[f"random_missing/{key}_at_0.0"] == clean
    curve = [metrics[f"erasure/{key}_at_{tenths / 10}"] for tenths in range(10)]
    assert metrics[f"summary/erasure/{key}"] == pytest.approx(np.mean(curve))
    assert {
        f"random_missing/{key}_at_0.67",
        f"missing/text/{key}",
        f"summary/noise_all/{key}",
    } < metrics.keys()
    monkeypatch.setattr(predictions, "BATCH_SIZE", 7)
    rebatched_metrics = CorruptionProtocols(inputs).evaluate_model(model).metrics
    assert all(
        rebatched_metrics[metric_name] == pytest.approx(metrics[metric_name], abs=1e-4)
        for metric_name in rebatched_metrics
        if key in metric_name
    )


def test_erasure_and_random_missing_match_forward_passes(small_config):
    inputs = Inputs(store_demo_for_model("rual", (33, 10, 12)), small_config(profile="paper"), CPU)
    model = fit(inputs)[0]
    metrics, errors = (
        CorruptionProtocols(inputs).evaluate_model(model).metrics,
        {"erasure": [], "random_missing": []},
    )
    for row in inputs.dataset.get_rows("test"):
        erased, dropped = (inputs.get_batch(np.array([row])) for _ in range(2))
        for (name, steps), is_kept in zip(
            erased.inputs.items(), sample_kept_modalities(row, 3, 0.5), strict=True
        ):
            erasure_mask = make_erasure_mask(name, row, len(steps.values), 0.5)
            erasure_mask[[0, -1]] &= name != "text"
            steps.values[erasure_mask] = int(name == "text")  # [UNK], or zero
            vectors = model.features(name, dropped.inputs[name])
            dropped.inputs[name] = vectors.with_values(vectors.values * is_kept)
        for protocol_errors, batch in zip(errors.values(), (erased, dropped), strict=True):
            protocol_errors.append(abs(model(batch.inputs).scores - batch.labels).item())
    for protocol, protocol_errors in errors.items():
        assert metrics[f"{protocol}/mae_at_0.5"] == pytest.approx(
            np.mean(protocol_errors), abs=1e-5
        )


@pytest.mark.parametrize("rate", [0, 0.3, 2 / 3])
def test_random_missing_keeps_one_modality_and_matches_rate(rate):
    kept = np.array([sample_kept_modalities(row, 3, rate) for row in range(2000)])
    assert kept.any(1).all() and 1 - kept.mean() == pytest.approx(rate, abs=0.02)


def test_qmf_noise_corrupts_half_of_texts_and_images():
    corruption, gray_image = Corruption("test", severity=5), Image.new("RGB", (20, 20), (128,) * 3)
    blank_counts = np.array(
        [corruption.corrupt_text(row, "word " * 100).count("_") for row in range(400)]
    )
    pixel_stds = np.array([np.std(corruption.corrupt_image(row, gray_image)) for row in range(400)])
    for amounts in blank_counts, pixel_stds:
        assert (amounts > 0).mean() == pytest.approx(0.5, abs=0.07)
        assert amounts[amounts > 0].mean() == pytest.approx(50, abs=1.5)


def test_uncorrupted_image_keeps_clean_features(small_config, tmp_path):
    directory, splits = write_mvsa(tmp_path)
    inputs = Inputs(import_dataset(directory, "noisy", splits), small_config(), CPU)
    source = inputs.load_corrupted(Corruption("test", severity=10), ["image"])
    max_differences = [
        (source(row)["image"].values - inputs.get_batch(row).inputs["image"].values)
        .abs()
        .max()
        .item()
        for row in inputs.dataset.get_rows("test")[:, None]
    ]
    assert min(max_differences) < 1e-4 and max(max_differences) > 0.5


@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_transcript_predictions_match_equivalent_dataset(profile, small_config, tmp_path):
    samples, file = make_small_samples(), tmp_path / "asr.txt"
    inputs = Inputs(store_dataset("spoken", samples), small_config(profile=profile), CPU)
    model = fit(inputs)[0]
    for sample in samples[-12:]:
        sample.text = "the plot was dull" * (sample.label > 0)
    file.write_text("".join(f"{sample.id}\t{sample.text}\n" for sample in reversed(samples)))
    actual = predict_with_transcripts(model, inputs, read_transcripts(file, inputs.dataset, "test"))
    expected = predict(model, Inputs(store_dataset("heard", samples), inputs.config, CPU), "test")
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-4)
    file.write_text("test-0\tonly one")
    with pytest.raises(UserError, match=r"asr\.txt: it lacks 11"):
        read_transcripts(file, inputs.dataset, "test")


@pytest.mark.parametrize("name", ["mosi_asr_ibm", "mosi_asr_speechbrain", "mosi_gold"])
def test_mosi_transcripts_cover_test_split(name, real_data):
    dataset = import_dataset(real_data / "mosi/label.csv", "asr", replace=True)
    assert len(read_transcripts(real_data / f"mosi/asr/{name}.txt", dataset, "test")) == 686
