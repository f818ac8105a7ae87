"""Torch's linear layers and convolutions along one axis, on frozen weights."""
