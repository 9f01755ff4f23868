"""Compare two gloo worker processes with a single process."""

import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import CPU, make_small_samples, store_dataset
from torch import distributed

from rual_core.data.catalog import open_dataset
from rual_core.data.inputs import Inputs
from rual_core.distributed import BatchShard
from rual_core.evaluation import predictions
from rual_core.models.base import Output, build_model
from rual_core.registry import BUILTIN_MODELS
from rual_core.registry.builtin import RUAL
from rual_core.training.loop import fit

BASELINES = [name for name in BUILTIN_MODELS if name != "rual"]
VALUES = torch.tensor([1.0, 2.0, 4.0, 8.0, 16.0])
CONFIDENT_MASK = torch.tensor([True, False, True, False, False])  # none on the second worker


def compute_distillation_loss(config):
    """Return Eq. 14 and its gradient, with the teacher equal to the student plus an offset."""
    inputs = Inputs(open_dataset("uneven"), config, CPU)
    torch.manual_seed(0)
    model, shard = build_model(config, inputs.widths, 0), BatchShard.from_rows(np.arange(5))

    def run_teacher_forward(batch, readings):
        scores = model.fuse(readings).scores.detach() + VALUES[batch.rows, None]
        return Output(scores, {"u": 1 - CONFIDENT_MASK[batch.rows].float()})

    model.run_teacher_forward, model.compute_sample_weights = (
        run_teacher_forward,
        lambda u, mean: torch.zeros_like(u),
    )  # zero weights disable Eq. 13
    loss, _ = model.loss(inputs.get_batch(shard.rows), shard)
    loss.backward()
    return loss.item(), model.head[-1].bias.grad.item()


def compute_results(configs):
    values, shard = VALUES.clone().requires_grad_(), BatchShard.from_rows(np.arange(5))
    mean = shard.mean(values[shard.rows], where=CONFIDENT_MASK[shard.rows])
    mean.backward()
    results = {
        "mean": (mean.item(), values.grad),
        "eq14": compute_distillation_loss(configs["full"]),
    }
    for name, config in configs.items():
        inputs = Inputs(open_dataset("signs" if name in ("tmc", "qmf") else "uneven"), config, CPU)
        model, history = fit(inputs)
        results[name] = predictions.predict(model, inputs, "test").values, history.epochs[-1]
        results[f"{name} state"] = dict(model.named_buffers(recurse=False))
        assert len(results[name][0]) == 21  # each sample once, from batches of 8, 8 and 5
    return results


def run_worker(rank, directory, configs):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    predictions.BATCH_SIZE = 8
    distributed.init_process_group("gloo", f"file://{directory}/meet", rank=rank, world_size=2)
    (directory / f"{rank}.pkl").write_bytes(pickle.dumps(compute_results(configs)))
    distributed.barrier()
    os._exit(0)  # gloo threads sometimes abort during normal interpreter shutdown


@pytest.fixture(scope="module")
def worker_results(small_config, tmp_path_factory):
    store_dataset(
        "uneven", make_small_samples((33, 10, 21))
    )  # the last batch leaves a worker without samples
    configs = {
        name: small_config({"model.dropout": 0}, variant=name) for name in ["full", *RUAL.ablations]
    }
    store_dataset(
        "signs",
        [replace(sample, label=sample.label > 0) for sample in make_small_samples((33, 10, 21))],
        "ab",
    )
    for name in BASELINES:
        overrides = {
            "model.name": name,
            "model.dropout": 0,
            "model.encoder_layers": 1,
            "train.batch_size": 16,
            "plus.corruption": 0,  # sampled independently per worker, like dropout
            "plus.absence": 0,
        }
        configs[name] = small_config(overrides, "paper" if name == "mag-bert" else "quick")
    directory = tmp_path_factory.mktemp("group")
    torch.multiprocessing.start_processes(
        run_worker, (directory, configs), nprocs=2, start_method="spawn"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predictions, "BATCH_SIZE", 8)
        return compute_results(configs), [
            pickle.loads((directory / f"{rank}.pkl").read_bytes()) for rank in (0, 1)
        ]


def test_masked_mean_uses_global_denominator(worker_results):
    means, gradients = zip(*(results["mean"] for results in worker_results[1]), strict=True)
    assert means == (2.5, 2.5)
    assert sum(gradients).tolist() == [0.5, 0, 0.5, 0, 0]


def test_eq_14_divides_by_global_confident_count(worker_results):
    loss, gradient = 0.2 * (1**2 + 4**2) / 2, 0.2 * -2 * (1 + 4) / 2
    single_process, (first, second) = worker_results
    assert [single_process["eq14"], first["eq14"]] == [pytest.approx((loss, gradient))] * 2
    assert second["eq14"] == pytest.approx((loss, 0))


@pytest.mark.parametrize("variant", ["full", *RUAL.ablations, *BASELINES])
def test_two_workers_match_one_without_dropout(variant, worker_results):
    (expected, expected_epoch), (first, second) = worker_results[0][variant], worker_results[1]
    values, epoch = first[variant]
    assert np.array_equal(values, second[variant][0])
    np.testing.assert_allclose(values, expected, atol=2e-3)
    for name in {"loss", "u", "usd_pass_rate", "valid_mae", "label_gap"} & epoch.keys():
        assert epoch[name] == pytest.approx(expected_epoch[name], abs=2e-3)


@pytest.mark.parametrize("name", ["self-mm", "qmf"])
def test_per_sample_buffers_match_across_workers(name, worker_results):
    single_process, first, second = (
        results[f"{name} state"] for results in (worker_results[0], *worker_results[1])
    )
    assert single_process and all(
        buffer[:33].any() and not buffer[33:].any() for buffer in single_process.values()
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, single_process, rtol=0, atol=0.02)
