"""Run by torchrun for test_distributed.py: saves this rank's gradients, then trains by command."""

import os
import sys
from pathlib import Path

import safetensors.torch
import torch

from hmlgsn_fast import load_pairs
from hmlgsn_fast.cli import main
from hmlgsn_fast.data import Classes
from hmlgsn_fast.training import distributed, matches
from hmlgsn_fast.training.loop import Loop
from hmlgsn_fast.training.losses import PairLoss, RankingLoss
from hmlgsn_fast.training.recipe import Recipe, Training
from hmlgsn_fast.training.splits import normalised, sentences
from hmlgsn_fast.training.student import Student
from tests.models import EXAMPLES, tiny_parts

# An even batch, an uneven one, and one that leaves a rank with nothing.
BATCH_SIZES = (8, 5, 1)
# 29 training pairs in batches of 7: the ranks get 4 and 3, and at the end 1 and 0.
COMMAND = [
    *("train", str(EXAMPLES / "pairs.csv"), "--vectors", str(EXAMPLES / "vectors.vec")),
    *("--epochs", "1", "--set", "training.batch_size=7", "--set", "network.dropout=0"),
    *("--device", "cpu", "--out"),
]


def gradients(group):
    parts, pairs = tiny_parts(dropout=0.0, scale=0.3), normalised([load_pairs(COMMAND[1])])
    student = Student(parts.network, parts.lexicon, sentences(pairs), tune_vectors=True)
    # In float64, since a batch and its halves take different paths, which round differently.
    student.double()._table = student._table.double()
    examples = student.examples(pairs)
    examples = examples._replace(labels=examples.labels.double())
    still = Recipe("still", training=Training(learning_rate=0.0))
    texts = sentences(pairs)
    classes = matches.of_classes([Classes(texts, [len(t) % 3 for t in texts], "")], None, seed=0)
    found = {}
    # A ranking batch of one has no negatives, and so no gradient.
    for loss, sizes in (
        (PairLoss(student, examples), BATCH_SIZES),
        (RankingLoss(student, classes, group), (9, 6)),
    ):
        loop = Loop(loss, classes.validation, still, seed=0, group=group)
        for size in sizes:
            loop._step(torch.arange(size), 1)
            found |= {f"{size}/{n}": w.grad.contiguous().clone() for n, w in loop.weights.items()}
    return found


def resume(folder, group, holder):
    """As on two nodes: each rank has a folder of its own, and only one of them has the state."""
    out = folder / f"{'' if group.rank == holder else 'no-'}state-{holder}"
    return main([*COMMAND, str(out), "--resume", "--quiet"])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with distributed.process_group(torch.device("cpu")) as group:
        safetensors.torch.save_file(gradients(group), folder / f"rank-{os.environ['RANK']}")
        statuses = [main([*COMMAND, str(folder / "model")])]
        statuses += [resume(folder, group, holder) for holder in range(2)]
    threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in name for name in threads), threads
    sys.exit(statuses != [0, 0, 2])
