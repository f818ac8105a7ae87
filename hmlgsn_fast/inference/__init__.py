"""Inference on plain arrays, without torch."""
