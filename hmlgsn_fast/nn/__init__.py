"""The modules."""

from hmlgsn_fast.nn.conv_bank import ConvBank
from hmlgsn_fast.nn.group_cnn import GroupCNN
from hmlgsn_fast.nn.hmlgsn import HMLGSN
from hmlgsn_fast.nn.recurrent import BiGRU

__all__ = ["HMLGSN", "BiGRU", "ConvBank", "GroupCNN"]
