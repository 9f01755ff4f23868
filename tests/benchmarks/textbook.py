"""A sweep as in Ray's guide: a TorchTrainer per Tune trial, around the reference model."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from plain import ReferenceTrainer

from rual_core.config import make_config
from rual_core.data.catalog import open_dataset
from rual_core.data.inputs import Inputs
from rual_platform.execution.local_ray import start_local_ray

start_local_ray()  # binds Ray to loopback with a token; timings are unaffected
from ray import train, tune  # noqa: E402
from ray.train.torch import TorchTrainer  # noqa: E402
from ray.tune.integration.ray_train import TuneReportCallback  # noqa: E402
from ray.tune.search.optuna import OptunaSearch  # noqa: E402

DATASET_NAME, TRIAL_COUNT, EPOCH_COUNT = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
STORAGE = str(Path(os.environ["RUAL_HOME"], "textbook"))
SPACE = {
    "loss.lambda_sup": tune.loguniform(1, 100),
    "loss.lambda_sd": tune.loguniform(0.01, 10),
    "loss.tau": tune.uniform(0.1, 0.9),
    "model.alpha_res": tune.uniform(0, 2),
}


def train_model(overrides):
    trainer = ReferenceTrainer(
        Inputs(
            open_dataset(DATASET_NAME),
            make_config("quick", overrides | {"train.epochs": EPOCH_COUNT}),
        )
    )
    for mae in trainer.train_epochs():
        with TemporaryDirectory() as directory:
            state = trainer.model.state_dict(), trainer.optimizer.state_dict()
            torch.save(state, Path(directory, "state.pt"))
            train.report({"mae": mae}, train.Checkpoint.from_directory(directory))


def run_trial(overrides):
    TorchTrainer(
        train_model,
        train_loop_config=overrides,
        scaling_config=train.ScalingConfig(num_workers=1),
        run_config=train.RunConfig(
            name=tune.get_context().get_trial_id(),
            storage_path=STORAGE,
            checkpoint_config=train.CheckpointConfig(num_to_keep=1),
            callbacks=[TuneReportCallback()],
        ),
    ).fit()


results = tune.Tuner(
    tune.with_resources(run_trial, {"cpu": 0, "memory": 1e6}),  # the cores are left to the workers
    param_space=SPACE,
    tune_config=tune.TuneConfig(
        metric="mae",
        mode="min",
        search_alg=OptunaSearch(seed=0),
        num_samples=TRIAL_COUNT,
        max_concurrent_trials=len(os.sched_getaffinity(0)),
    ),
    run_config=tune.RunConfig(storage_path=STORAGE, verbose=0),
).fit()
assert len(results) == TRIAL_COUNT and not results.errors
