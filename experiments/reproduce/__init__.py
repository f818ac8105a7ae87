"""Reruns both papers' tables and figures: `python -m experiments.reproduce`."""
