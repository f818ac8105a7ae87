"""The operators: each one's call, the route that it takes, autograd and the backends."""

from hmlgsn_fast.migrations import operators as _stored  # noqa: F401 (these register operators)
from hmlgsn_fast.ops.conv import operator as _conv  # noqa: F401
from hmlgsn_fast.ops.conv.run import multi_width_conv_max
from hmlgsn_fast.ops.dispatch import available_backends
from hmlgsn_fast.ops.rnn import operator as _rnn  # noqa: F401
from hmlgsn_fast.ops.serving import disable, enable

__all__ = ["available_backends", "disable", "enable", "multi_width_conv_max"]
