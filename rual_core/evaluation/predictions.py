"""A model's per-sample outputs on a split."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from rual_core import distributed
from rual_core.data.inputs import Batch, Inputs
from rual_core.data.sequences import iterate_batches
from rual_core.data.store import Dataset
from rual_core.errors import DivergedError
from rual_core.evaluation.metrics import compute_metrics, get_scorer
from rual_core.memory import iterate_reusing_memory, report_out_of_memory
from rual_core.models.base import Model, Output
from rual_core.progress import ProgressCallback, do_nothing, track_progress

BATCH_SIZE = 128


@dataclass(frozen=True)
class Predictions:
    dataset: Dataset
    rows: np.ndarray
    values: np.ndarray
    """(samples, 1) scores, or (samples, classes) probabilities."""
    signals: dict[str, np.ndarray]
    truncated_tokens: np.ndarray | None = None
    """(samples,) counts of the tokens beyond `text.max_tokens`."""

    @property
    def labels(self) -> np.ndarray:
        return self.dataset.labels[self.rows]

    def metrics(self) -> dict[str, float]:
        manifest = self.dataset.manifest
        predictions = self.values.argmax(1) if manifest.classes else self.values[:, 0]
        return compute_metrics(get_scorer(manifest), predictions, self.labels)

    def to_table(self) -> pa.Table:
        table = self.dataset.table.select(["id", "group", "label"]).take(self.rows)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        if classes := self.dataset.manifest.classes:
            columns["label"] = np.take(classes, self.labels.astype(int))
            columns["prediction"] = np.take(classes, self.values.argmax(1))
            columns |= {f"p_{name}": self.values[:, i] for i, name in enumerate(classes)}
        else:
            columns["prediction"] = self.values[:, 0].astype(float)
        if self.truncated_tokens is not None:
            columns["truncated_tokens"] = self.truncated_tokens
        return pa.table(columns | self.signals)


def predict(model: Model, inputs: Inputs, split: str) -> Predictions:
    return predict_cases(model, inputs, split, lambda batch: {None: model(batch.inputs)})[None]


@torch.no_grad()
@report_out_of_memory()
def predict_cases[Case](
    model: Model,
    inputs: Inputs,
    split: str,
    compute_outputs: Callable[[Batch], Mapping[Case, Output]],
    on_progress: ProgressCallback = do_nothing,
) -> dict[Case, Predictions]:
    """Predict each case that `compute_outputs` returns for a batch.

    Whole batches are sharded across workers, so each sample counts once.
    """
    inputs = model.eval().align_inputs(inputs)
    rows = inputs.dataset.get_rows(split)
    local_batches = list(enumerate(iterate_batches(rows, BATCH_SIZE)))[
        distributed.get_rank() :: distributed.get_world_size()
    ]
    results = distributed.all_gather_objects(
        (
            index,
            {
                case: convert_output(model, output)
                for case, output in compute_outputs(inputs.get_batch(batch_rows)).items()
            },
        )
        for index, batch_rows in iterate_reusing_memory(
            track_progress(local_batches, "evaluating", on_progress)
        )
    )
    batches = [cases for _, cases in sorted(results, key=lambda result: result[0])]
    predictions = {}
    for case, first_arrays in batches[0].items():
        arrays = {
            name: np.concatenate([batch[case][name] for batch in batches]) for name in first_arrays
        }
        values = arrays.pop("values")
        if not np.isfinite(values).all():
            raise DivergedError(
                f"Predictions on {split} are not finite. Lower train.lr or text.lr."
            )
        predictions[case] = Predictions(
            inputs.dataset, rows, values, arrays, inputs.truncated_tokens[rows]
        )
    return predictions


def convert_output(model: Model, output: Output) -> dict[str, np.ndarray]:
    tensors = {"values": model.compute_prediction(output.scores)} | output.signals
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
