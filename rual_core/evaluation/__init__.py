"""Predictions, metrics and robustness protocols."""
