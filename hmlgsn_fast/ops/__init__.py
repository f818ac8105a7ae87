"""Argument checks, backend choice, operator registration and autograd."""

from hmlgsn_fast.ops.backends import available_backends
from hmlgsn_fast.ops.conv_max import multi_width_conv_max

__all__ = ["available_backends", "multi_width_conv_max"]
