"""The modules."""

from .group_cnn import GroupCNN
from .hmlgsn import HMLGSN
from .recurrent import BiGRU

__all__ = ["HMLGSN", "BiGRU", "GroupCNN"]
