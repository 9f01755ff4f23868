"""Exports of runs, and what `rual predict` shows."""
