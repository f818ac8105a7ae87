"""Timing and checking the layers on the machine at hand."""
