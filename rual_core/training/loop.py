"""The training loop shared by scripts, Tune trials and Ray Train workers."""

import math
import time
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path

import numpy as np
import torch

from rual_core import distributed
from rual_core.data.features.preprocessing import count_absent_as_zeros
from rual_core.data.inputs import Inputs
from rual_core.data.sequences import iterate_batches
from rual_core.errors import DivergedError
from rual_core.evaluation.predictions import predict
from rual_core.memory import iterate_reusing_memory, report_out_of_memory
from rual_core.models.base import Model, build_model
from rual_core.models.identity import make_model_changed_error
from rual_core.progress import ProgressCallback, do_nothing, track_progress
from rual_core.registry import load_model_class
from rual_core.storage import StoragePath
from rual_core.training.checkpoint import CheckpointManager, Tensors
from rual_core.training.history import History
from rual_core.training.train_step import TrainStep

INITIALIZATION_SAMPLE_COUNT = 128
ROUNDING_TOLERANCE = {"fp32": 1e-3, "bf16": 0.02}
"""The allowed change in a validation metric when the same weights run on other hardware."""


def fit(
    inputs: Inputs,
    folder: Path | None = None,
    on_epoch: Callable[[int, dict[str, float]], None] = do_nothing,
    on_progress: ProgressCallback = do_nothing,
) -> tuple[Model, History]:
    """Train, and return the model at its best validation epoch. The test split is never read.

    With a `folder`, a finished run is loaded from it and an unfinished one resumes.
    Inside a `torch.distributed` group the workers shard each batch, and must share `folder`.
    """
    trainer = Trainer(inputs, folder, on_progress)
    for history in trainer.run_epochs():
        on_epoch(len(history.epochs), history.epochs[-1])
    return trainer.load_best_model(), trainer.history


def compute_lr_scale(step: int, step_count: int, warmup: float) -> float:
    """Return the learning rate factor at the 1-based `step`: linear warmup, then linear decay."""
    warmup_steps = math.ceil(warmup * step_count)
    return (
        step / warmup_steps
        if step <= warmup_steps
        else (step_count + 1 - step) / (step_count - warmup_steps)
    )


class Trainer:
    """Runs `fit` one epoch at a time, so a caller can stop early. The constructor resumes a run."""

    @report_out_of_memory()
    def __init__(
        self,
        inputs: Inputs,
        directory: Path | StoragePath | None,
        on_progress: ProgressCallback = do_nothing,
    ) -> None:
        self.inputs, self.on_progress, config = inputs, on_progress, inputs.config
        self.seed, self.config = config.seed, config.train
        self.rows = inputs.dataset.get_rows("train")
        torch.manual_seed(self.seed)
        load_model_class(config.model.name).check_supported(config, inputs.dataset.manifest)
        self.model = build_model(config, inputs.widths, inputs.classes)
        model_keys = self.model.state_dict().keys()
        self.model.allocate(len(inputs.labels))
        self.model.allocated = self.model.state_dict().keys() - model_keys
        self.model.to(inputs.device).eval()
        self.model.preprocessing = inputs.preprocessing
        manifest = inputs.dataset.manifest
        checkpoint_manager = (
            CheckpointManager(StoragePath.from_location(directory), config, manifest)
            if directory
            else None
        )
        self.checkpoint_writer = checkpoint_manager if distributed.get_rank() == 0 else None
        if self.checkpoint_writer:
            self.checkpoint_writer.discard_partial()
        final_checkpoint = checkpoint = (
            checkpoint_manager.load_finished() if checkpoint_manager else None
        )
        if not final_checkpoint:
            self.train_step = self._initialize_training()
            checkpoint = (
                checkpoint_manager.restore_state(self.model, self.train_step.optimizer)
                if checkpoint_manager
                else None
            )
        self.best_weights: Tensors = checkpoint.tensors if checkpoint else {}
        self.history = checkpoint.history if checkpoint else History()
        if final_checkpoint and final_checkpoint.format == 1:
            self.model.preprocessing = count_absent_as_zeros(inputs.preprocessing, inputs.dataset)
        if final_checkpoint and not final_checkpoint.is_source_verified:
            self._check_validation_score(directory)
        if len(set(distributed.all_gather_objects([len(self.history.epochs)]))) > 1:
            raise RuntimeError(f"The workers loaded different checkpoints from {directory}.")

    def run_epochs(self) -> Iterator[History]:
        """Train the remaining epochs. Each epoch is saved before it is yielded."""
        history = self.history
        while not history.should_stop(self.config):
            start_time, epoch = time.perf_counter(), len(history.epochs) + 1
            record = self._train_epoch(epoch)
            valid_metrics = predict(self.model, self.inputs, "valid").metrics()
            record |= {f"valid_{name}": value for name, value in valid_metrics.items()}
            history.epochs.append(record | {"seconds": time.perf_counter() - start_time})
            if epoch == 1 or self._get_validation_score(record) > self._get_validation_score(
                history.best_epoch
            ):
                history.best = epoch
                self.best_weights = {
                    name: tensor.clone() for name, tensor in self.model.state_dict().items()
                }
            if self.checkpoint_writer and history.should_stop(self.config):
                self.checkpoint_writer.save_finished(self.best_weights, history)
            elif self.checkpoint_writer:
                self.checkpoint_writer.save_state(
                    self.model, self.train_step.optimizer, self.best_weights, history
                )
            yield history

    def load_best_model(self) -> Model:
        """Load the weights of the best validation epoch. Training cannot continue afterward."""
        self.model.load_state_dict(self.best_weights)
        return self.model.eval()

    def _check_validation_score(self, weights: object) -> None:
        """Raise ModelChangedError unless the loaded weights reproduce their recorded score."""
        changed_error = make_model_changed_error(self.inputs.config.model.name, weights)
        try:
            model = self.load_best_model()
        except RuntimeError:  # the parameters' names or shapes differ
            raise changed_error from None
        predictions = predict(model, self.inputs, "valid")
        record = {f"valid_{name}": value for name, value in predictions.metrics().items()}
        tolerance = ROUNDING_TOLERANCE[self.config.precision]
        tolerance += bool(self.inputs.classes) / len(predictions.rows)  # one tie may flip
        if (
            abs(
                self._get_validation_score(record)
                - self._get_validation_score(self.history.best_epoch)
            )
            > tolerance
        ):
            raise changed_error

    def _initialize_training(self) -> TrainStep:
        with torch.no_grad():
            initial_rows = self._shuffle_rows(epoch=0)[:INITIALIZATION_SAMPLE_COUNT]
            self.model.initialise(self.inputs.get_batch(initial_rows))
            self.model.study(self.inputs)
        return TrainStep(self.model, self.inputs)

    def _get_validation_score(self, record: dict[str, float]) -> float:
        return record["valid_acc"] if self.inputs.classes else -record["valid_mae"]

    def _shuffle_rows(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.seed, epoch]).permutation(self.rows)

    @report_out_of_memory()
    def _train_epoch(self, epoch: int) -> dict[str, float]:
        # Reseed each epoch, so that resuming does not require a saved RNG state.
        torch.manual_seed(
            np.random.SeedSequence([self.seed, epoch, distributed.get_rank()]).generate_state(1)[0]
        )
        self.model.train()
        config = self.config
        batches = list(iterate_batches(self._shuffle_rows(epoch), config.batch_size))
        lr_scales = [
            compute_lr_scale(
                (epoch - 1) * len(batches) + step, config.epochs * len(batches), config.warmup
            )
            for step in range(1, len(batches) + 1)
        ]
        for pass_number in range(1, self.model.passes + 1):  # only the last pass is logged
            self.model.epoch, self.model.pass_number = epoch, pass_number
            progress = track_progress(batches, f"epoch {epoch}", self.on_progress)
            totals = reduce(
                torch.add,
                map(self.train_step.train_batch, iterate_reusing_memory(progress), lr_scales),
            )
        # Check once per epoch, since reading the loss synchronizes the host with the GPU.
        mean_loss = totals[0].item() / len(batches)
        if not math.isfinite(mean_loss):
            raise DivergedError(
                f"The loss became {mean_loss} in epoch {epoch}. Lower train.lr or text.lr."
            )
        signal_means = distributed.all_reduce_sum(totals[1:]) / len(self.rows)
        signals = dict(zip(self.train_step.signal_names, signal_means.tolist(), strict=True))
        return {"loss": mean_loss, "lr": config.lr * lr_scales[-1]} | signals
