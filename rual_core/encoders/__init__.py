"""Pretrained text and image encoders."""

SAMPLE_RATE = 16_000
"""Of every waveform, in Hz."""
