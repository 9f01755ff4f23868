import numpy as np
import pytest
import torch
from builders import CPU, store_demo_for_model
from torch.utils._python_dispatch import TorchDispatchMode

from rual_core.data.features.device_cache import DeviceFeatureCache
from rual_core.data.inputs import Inputs
from rual_core.registry import BUILTIN_MODELS
from rual_core.training.loop import Trainer


class SyncRecorder(TorchDispatchMode):
    """Records each operation that would require host-device synchronization on a GPU."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation == torch.ops.aten.index.Tensor:
            requires_sync = any(
                index is not None and index.dtype == torch.bool for index in arguments[1]
            )
        else:
            requires_sync = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
                *operation.tags
            }
        self.operations += [operation] if requires_sync else []
        return operation(*arguments, **options or {})


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_train_step_has_no_synchronizing_operations(name, small_config):
    config = small_config({"model.name": name}, "paper")
    trainer = Trainer(Inputs(store_demo_for_model(name, (8, 4, 4)), config, CPU), None)
    model = trainer.model.train()
    model.epoch, model.pass_number = 2, model.passes
    with SyncRecorder() as recorder:
        result = trainer.train_step.train_batch(trainer.rows, 1.0)
        assert not recorder.operations
        result[0].item()
        assert recorder.operations


@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_device_cache_returns_identical_batches(profile, small_config):
    inputs = Inputs(store_demo_for_model("rual", (300, 4, 4)), small_config(profile=profile))
    rows = np.array([299, 0, 17, 256, 17])
    for name, expected in inputs.get_batch(rows).inputs.items():
        actual = DeviceFeatureCache(inputs.sequences[name], inputs.device)(rows)
        assert actual.values.equal(expected.values) and actual.segment_ids.equal(
            expected.segment_ids
        )
