"""The multi-width convolution and its max, in Triton. Imports nothing from the package."""

from .backward import conv_max_backward
from .forward import conv_max_forward
from .launch import INTERPRETED

__all__ = ["INTERPRETED", "conv_max_backward", "conv_max_forward"]
