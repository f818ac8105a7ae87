"""Experiments behind the published accuracy: not installed with the package."""
