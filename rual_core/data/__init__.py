"""Dataset import, storage and batching."""
