"""Sweeps: a search on validation data, then candidate selection on fresh seeds."""
