"""Argument checks, routes, backends, operator registration and autograd."""

from hmlgsn_fast.ops import released, rnn_layer  # noqa: F401 (they register operators)
from hmlgsn_fast.ops.aten import disable, enable
from hmlgsn_fast.ops.conv import multi_width_conv_max
from hmlgsn_fast.ops.dispatch import available_backends

__all__ = ["available_backends", "disable", "enable", "multi_width_conv_max"]
