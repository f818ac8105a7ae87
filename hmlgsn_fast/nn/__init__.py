"""The modules."""

from hmlgsn_fast.nn.conv_bank import ConvBank
from hmlgsn_fast.nn.freezing.freeze import freeze
from hmlgsn_fast.nn.group_cnn import GroupCNN
from hmlgsn_fast.nn.hmlgsn import HMLGSN
from hmlgsn_fast.nn.recurrent import BiGRU
from hmlgsn_fast.nn.torch_rnn import GRU, LSTM, accelerate

__all__ = ["GRU", "HMLGSN", "LSTM", "BiGRU", "ConvBank", "GroupCNN", "accelerate", "freeze"]
