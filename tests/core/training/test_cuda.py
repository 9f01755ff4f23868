import pytest
import torch
from builders import store_demo_for_model

from rual_core.data.catalog import open_dataset
from rual_core.data.inputs import Inputs
from rual_core.evaluation.predictions import predict
from rual_core.evaluation.protocols import CorruptionProtocols
from rual_core.evaluation.robustness import evaluate_robustness
from rual_core.registry import BUILTIN_MODELS
from rual_core.training.loop import Trainer, fit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_training_uses_cuda_and_converges(profile, small_config):
    config = small_config({"train.epochs": 6, "train.precision": "auto"}, profile)
    inputs = Inputs(open_dataset("demo"), config)
    model, _ = fit(inputs)
    assert next(model.parameters()).is_cuda
    assert predict(model, inputs, "valid").metrics()["acc2_non0"] > 0.85


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_model_trains_and_evaluates_on_cuda(name, small_config, tmp_path):
    config = small_config({"model.name": name, "train.precision": "auto"}, "paper")
    inputs = Inputs(store_demo_for_model(name, (33, 10, 12)), config)
    model, _ = fit(inputs, tmp_path)
    metrics = CorruptionProtocols(inputs).evaluate_model(model).metrics | evaluate_robustness(
        model, inputs
    )
    key = "acc" if inputs.classes else "mae"
    assert metrics[f"erasure/{key}_at_0.0"] == pytest.approx(
        metrics[f"noise/all/{key}_at_0.0"], abs=0.1
    )


@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_train_step_does_not_synchronize(profile, small_config):
    trainer = Trainer(Inputs(open_dataset("demo"), small_config(profile=profile)), None)
    trainer.train_step.train_batch(trainer.rows[:32], 1.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = trainer.train_step.train_batch(trainer.rows[32:64], 1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result.isfinite().all()
