"""Argument checks, backend choice, operator registration and autograd."""

from hmlgsn_fast.ops.conv_max import multi_width_conv_max
from hmlgsn_fast.ops.dispatch import available_backends

__all__ = ["available_backends", "multi_width_conv_max"]
