"""Convolutions of several widths over words: one operator, with three endings."""
