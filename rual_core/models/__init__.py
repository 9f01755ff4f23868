"""The model interface and the built-in models. `rual_core.registry` resolves them by name."""
