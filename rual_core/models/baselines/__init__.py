"""Baseline models for comparison with RUAL."""
