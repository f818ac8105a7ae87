"""Builds the bundled model: `python -m experiments.bundled`."""
