"""Studies: every run behind the paper's tables."""
