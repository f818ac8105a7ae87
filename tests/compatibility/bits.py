"""Shows whether a change to the kernels moves any bit of an output or a gradient.

    python -m tests.compatibility.bits FILE

records them if FILE does not exist, and otherwise lists those that differ from it. Bits depend on
the compiler and the instruction set, so record and compare on one machine.
"""

import itertools
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

import hmlgsn_fast as hf

NETWORKS = [
    {},
    {"cell": "lstm", "pooling": "mean", "residual": True},
    {"cell": "paper-gru", "bidirectional": False},
    {"pooling": "signed-gate"},
    {"cell": "none"},
    {"groups": 0, "hidden_size": 400},
]


def calls(features, lengths, dtype):
    """Each call's name, its module, and a function of the padded words."""
    both = {"dtype": dtype}
    layers = [hf.GroupCNN(features, 20, **both), hf.BiGRU(features, 21, **both)]
    for padding, pool in itertools.product(("valid", "same"), ("words", None)):
        layers.append(hf.ConvBank(features, 20, padding=padding, pool=pool, **both))
    for layer in layers:
        yield " ".join(repr(layer).split()), layer, lambda x, layer=layer: layer(x, lengths)
    for options in NETWORKS:
        net = hf.HMLGSN(features, **options, **both)
        embedding = nn.Embedding(9, features, **both)
        ids = torch.randint(9, (len(lengths), int(lengths.max())))
        yield f"encode {options}", net, lambda x, net=net: net.train().encode(x, lengths)
        yield f"eval {options}", net, lambda x, net=net: net.eval().encode(x, lengths)
        yield (
            f"from ids {options}",
            net,
            lambda x, net=net, ids=ids, table=embedding: net.encode_ids(ids, lengths, table),
        )
    for kind, bias, dropout in itertools.product((hf.GRU, hf.LSTM), (True, False), (0, 0.3)):
        rnn = kind(features, 37, 3, bias, True, dropout, True, **both)
        h = torch.randn(6, len(lengths), 37, **both)
        state = (h, -h) if kind is hf.LSTM else h
        yield f"padded {rnn}", rnn, lambda x, rnn=rnn, state=state: rnn(x, state)
        yield (
            f"packed {rnn}",
            rnn,
            lambda x, rnn=rnn: rnn(pack_padded_sequence(x, lengths, True, False)),
        )


def results():
    found = {}
    shapes = [(6, [3]), (70, [1]), (70, [(7 * i) % 23 + 1 for i in range(40)]), (40, [300, 9])]
    for threads, dtype, (features, lengths) in itertools.product(
        (1, 2), (torch.float32, torch.float64), shapes
    ):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        x = torch.randn(len(lengths), max(lengths), features, dtype=dtype, requires_grad=True)
        for name, module, call in calls(features, torch.tensor(lengths), dtype):
            with torch.no_grad():
                inferred = tree_leaves(call(x))
            outputs = [t for t in tree_leaves(call(x)) if t is not None and t.requires_grad]
            loss = sum(out.sin().sum() for out in outputs)
            grads = torch.autograd.grad(loss, [x, *module.parameters()], allow_unused=True)
            values = [t.detach() for t in (*inferred, *outputs, *grads) if t is not None]
            found[f"{name}, {dtype}, {tuple(x.shape)}, {threads} threads"] = values
    return found


if __name__ == "__main__":
    path, today = Path(sys.argv[1]), results()
    if not path.exists():
        torch.save(today, path)
    moved = [
        name
        for name, values in torch.load(path).items()
        if not all(map(torch.equal, values, today[name])) or len(values) != len(today[name])
    ]
    print(*moved, f"{len(moved)} of {len(today)} calls differ from {path}", sep="\n")
    sys.exit(bool(moved))
