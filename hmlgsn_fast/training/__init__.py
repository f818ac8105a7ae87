"""Training by recipe, and evaluation."""

from hmlgsn_fast.training.evaluation import evaluate
from hmlgsn_fast.training.trainer import train

__all__ = ["evaluate", "train"]
