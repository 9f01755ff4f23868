"""The paper's model, RUAL+, and their layers."""
