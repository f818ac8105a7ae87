"""`GRU`, `LSTM` and `ConvBank` against eager torch, in the shapes that people use."""

from functools import partial

from hmlgsn_fast.diagnostics.benchmark import Benchmark
from hmlgsn_fast.diagnostics.tasks import DROP_INS, Task, Trial

from .case import Case, compiled
from .workloads import FEATURES, sick_lengths

TABLE = "Drop-in layers"
PASSES = {"": False, ", with backward": True}
COMPILED = "torch.compile"

_STACK = {"hidden_size": 128, "num_layers": 2, "bidirectional": True}
TEXT_CNN = Task("ConvBank", [32] * 64, FEATURES, {"filters": 100, "widths": (3, 4, 5)})
HEADLINES = {
    **{
        f"Bi-{name}, 2 layers of 128, 64 packed sentences": Task(
            name, sick_lengths(64), FEATURES, _STACK
        )
        for name in DROP_INS
    },
    "GRU of 128, one sequence of 500 steps": Task("GRU", [500], 128, {"hidden_size": 128}),
    # Without packing, torch's LSTM runs in oneDNN.
    "Bi-LSTM, 2 layers of 128, 64 x 32 words unpacked": Task("LSTM", [32] * 64, FEATURES, _STACK),
    "text CNN, 100 filters of widths 3, 4, 5, 64 x 32 words": TEXT_CNN,
}
_OTHERS = {
    "LSTM of 128, one sequence of 500 steps": Task("LSTM", [500], 128, {"hidden_size": 128}),
    "LSTM, 2 layers of 200, 20 x 35 words unpacked": Task(
        "LSTM", [35] * 20, 200, {"hidden_size": 200, "num_layers": 2}
    ),
}


def against_torch(task: Task, backward: bool) -> Benchmark:
    trial = Trial(task)
    if task.layer in DROP_INS:  # torch.compile does not trace torch's recurrent layers
        return trial.benchmark(backward=backward)
    return trial.benchmark(backward=backward, beside={COMPILED: trial.model(*compiled(trial.twin))})


CASES = [
    Case(TABLE, name + ending, partial(against_torch, task, backward))
    for name, task in (HEADLINES | _OTHERS).items()
    for ending, backward in PASSES.items()
]
