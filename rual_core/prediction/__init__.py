"""Inference with an exported model on unlabeled rows."""

from rual_core.prediction.predictor import Predictor

__all__ = ["Predictor"]
