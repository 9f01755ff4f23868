"""Evaluating a trained run on its suites."""

from statistics import fmean

import pyarrow as pa

from rual_core.evaluation.predictions import predict
from rual_core.evaluation.protocols import CorruptionProtocols, predict_with_transcripts
from rual_core.evaluation.robustness import compute_corrupted_metrics, evaluate_paper_protocols
from rual_core.evaluation.signal import SignalProtocols
from rual_core.evaluation.uncertainty import evaluate_calibration, evaluate_error_ranking
from rual_core.progress import ProgressCallback
from rual_core.training.loop import Trainer
from rual_platform.runs.spec import EvaluationSuite, Transcripts


def evaluate_trained_model(
    trainer: Trainer,
    suites: EvaluationSuite,
    transcripts: Transcripts,
    on_progress: ProgressCallback,
) -> tuple[dict[str, float], dict[str, pa.Table]]:
    """Return the run's metrics, and its prediction tables by case."""
    model, inputs = trainer.load_best_model(), trainer.inputs
    metrics = _summarize_training(trainer)
    predictions = {"valid": predict(model, inputs, "valid")}
    if EvaluationSuite.TEST in suites:
        predictions["test"] = test = predict(model, inputs, "test")
        metrics |= evaluate_error_ranking(test) | evaluate_calibration(test, predictions["valid"])
    for split in "train", *predictions:
        truncated_tokens = inputs.truncated_tokens[inputs.dataset.get_rows(split)]
        metrics[f"truncated/{split}_rows"] = int((truncated_tokens > 0).sum())
    for name, texts in transcripts.items():
        predictions[f"transcripts/{name}"] = predict_with_transcripts(model, inputs, texts)
    tables = {}
    for case, case_predictions in predictions.items():
        metrics |= {f"{case}/{name}": value for name, value in case_predictions.metrics().items()}
        tables[case.replace("/", "-")] = case_predictions.to_table()
    if EvaluationSuite.CORRUPTED in suites:
        corrupted = compute_corrupted_metrics(model, inputs, "valid")
        metrics |= {f"valid_corrupted/{name}": value for name, value in corrupted.items()}
    results = []
    if EvaluationSuite.ROBUSTNESS in suites:
        results.append(evaluate_paper_protocols(model, inputs, "test", on_progress))
    if EvaluationSuite.PROTOCOLS in suites:
        results.append(CorruptionProtocols(inputs).evaluate_model(model, on_progress))
    if EvaluationSuite.SIGNAL in suites:
        results.append(SignalProtocols(inputs).evaluate_model(model, on_progress))
    for result in results:
        metrics |= result.metrics
        for case, draws in result.predictions.items():
            tables[case] = pa.concat_tables(draw.to_table() for draw in draws)
    return metrics, tables


def _summarize_training(trainer: Trainer) -> dict[str, float]:
    epochs = trainer.history.epochs
    signals = [name for name in epochs[0] if not name.startswith(("valid_", "lr", "seconds"))]
    return {f"train/{name}": fmean(epoch[name] for epoch in epochs) for name in signals} | {
        "train/epochs": len(epochs),
        "train/best_epoch": trainer.history.best,
        "train/seconds": sum(epoch["seconds"] for epoch in epochs),
        "train/parameters": sum(parameter.numel() for parameter in trainer.model.parameters()),
    }
