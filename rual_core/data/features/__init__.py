"""Model inputs: extraction, caches, normalization and corruptions."""
