"""The checkpoints and exports of 0.4.0 load, and predict what they predicted in that release."""

import json

import numpy as np
import pytest
from builders import CPU

from rual_core.config import make_config
from rual_core.data.inputs import Inputs
from rual_core.data.store import Dataset
from rual_core.evaluation.predictions import predict
from rual_core.evaluation.protocols import CorruptionProtocols
from rual_core.evaluation.robustness import evaluate_robustness
from rual_core.prediction import Predictor
from rual_core.training.loop import fit

CASES = [
    *("rual", "rual-plus", "text-only", "concat", "late-fusion", "mult", "misa", "self-mm"),
    *("mmim", "mag-bert", "cubemlp", "mmtm", "tmc", "qmf", "max-fusion"),
    *("rual-finetuned", "rual-images", "rual-plus-images", "concat-incomplete"),
]


def load_case(directory, case):
    expected = json.loads((directory / "expected.json").read_text())[case]
    return expected, Dataset(directory / "data" / f"{expected['data']}.arrow")


def load_checkpoint(directory, case):
    expected, dataset = load_case(directory, case)
    encoders = {"text.encoder": str(directory / "bert"), "image.encoder": str(directory / "resnet")}
    config = make_config(expected["profile"], expected["overrides"] | encoders)
    inputs = Inputs(dataset, config, CPU)
    model, _ = fit(inputs, directory / "runs" / case, lambda *_: pytest.fail("It retrained."))
    return model, inputs, expected


def find_complete_rows(dataset):
    """A mask over the test split."""
    modalities = [dataset.features(name) for name in dataset.manifest.widths]
    return np.array(
        [all(steps[row].any() for steps in modalities) for row in dataset.get_rows("test")]
    )


@pytest.mark.parametrize("case", CASES)
def test_checkpoint_predicts_as_before(case, release_directory):
    model, inputs, expected = load_checkpoint(release_directory, case)
    complete = find_complete_rows(inputs.dataset)
    actual = predict(model, inputs, "test").values
    np.testing.assert_allclose(actual[complete], np.array(expected["values"])[complete], atol=1e-4)
    # A saved optimizer state is indexed by this order.
    assert [name for name, _ in model.named_parameters()] == expected["parameters"]


@pytest.mark.parametrize("case", CASES)
def test_export_predicts_as_before_on_complete_rows(case, release_directory):
    expected, dataset = load_case(release_directory, case)
    manifest, complete = dataset.manifest, find_complete_rows(dataset)
    rows = [
        {key: dataset.table[key][row].as_py() for key in ("id", "text")}
        | {name: dataset.features(name)[row] for name in manifest.widths}
        | ({"image": dataset.table["image"][row].as_py()} if manifest.has_images else {})
        for row in dataset.get_rows("test")[complete].tolist()
    ]
    answers = Predictor(release_directory / "exports" / case, CPU).predict(rows)
    stored_answers = [expected["answers"][index] for index in np.flatnonzero(complete)]
    assert answers
    for answer, stored in zip(answers, stored_answers, strict=True):
        assert {key: answer[key] for key in stored} == {
            key: pytest.approx(value, abs=1e-4) if isinstance(value, float) else value
            for key, value in stored.items()
        }


@pytest.mark.parametrize("case", ["rual", "rual-images"])
def test_corruption_seeds_and_metric_keys_are_unchanged(case, release_directory):
    model, inputs, expected = load_checkpoint(release_directory, case)
    actual = (
        evaluate_robustness(model, inputs)
        | CorruptionProtocols(inputs).evaluate_model(model).metrics
    )
    assert actual.keys() == expected["robustness"].keys()
    # Ranks and accuracies over six samples would jump with rounding.
    keys = [key for key in actual if "/mae" in key or key.endswith("/rise") or "weights/" in key]
    assert {key: actual[key] for key in keys} == pytest.approx(
        {key: expected["robustness"][key] for key in keys}, abs=1e-4
    )
