"""Robustness to faults of the raw signal: noise, blur, occlusion, dropped frames and ASR text."""

from rual_core.data.features.corruptions import Corruption, SignalCorruption
from rual_core.data.features.processors import SPEECH
from rual_core.data.inputs import Batch, Inputs
from rual_core.data.manifest import TEXT
from rual_core.evaluation.cases import SignalCase, list_signal_cases
from rual_core.evaluation.predictions import predict_cases
from rual_core.evaluation.robustness import RobustnessResult
from rual_core.models.base import Model, Output
from rual_core.progress import ProgressCallback, do_nothing


def get_extraction(case: SignalCase, split: str) -> tuple[str, Corruption]:
    """Return what must be extracted from the clips for `case`, and with which corruption."""
    if case.modality == TEXT:
        return SPEECH.name, Corruption(split)
    return case.modality, SignalCorruption(split, protocol=case.protocol, level=case.level)


class SignalProtocols:
    """The constructor caches the features of any corrupted clips not yet cached."""

    def __init__(self, inputs: Inputs, split: str = "test") -> None:
        self.inputs, self.split, self._sources = inputs, split, {}
        for case in list_signal_cases(inputs.dataset.manifest):
            corruption = get_extraction(case, split)[1]
            if case.modality == TEXT:
                corruption = Corruption(split, transcripts=inputs.load_transcripts(split))
            self._sources[case.name] = inputs.load_corrupted(corruption, [case.modality])

    def evaluate_model(
        self, model: Model, on_progress: ProgressCallback = do_nothing
    ) -> RobustnessResult:
        if (inputs := model.align_inputs(self.inputs)) is not self.inputs:
            return SignalProtocols(inputs, self.split).evaluate_model(model, on_progress)

        def compute_outputs(batch: Batch) -> dict[str, Output]:
            clean = model.read_all(batch.inputs)
            return {
                name: model.fuse(clean | model.read_all(load_rows(batch.rows)))
                for name, load_rows in self._sources.items()
            }

        cases = predict_cases(model, inputs, self.split, compute_outputs, on_progress)
        metrics = {
            f"signal/{name}/{metric}": value
            for name, predictions in cases.items()
            for metric, value in predictions.metrics().items()
        }
        return RobustnessResult(metrics, {f"signal-{name}": [cases[name]] for name in cases})
