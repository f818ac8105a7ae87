"""If torch drops a private name, the layers take a slower path to the same results."""

import importlib
import re
from operator import attrgetter
from pathlib import Path

import pytest
import torch

import hmlgsn_fast as hf
from hmlgsn_fast.ops import torch_state

NAMES = re.findall(r'_private\(\s*"([\w.]+)"', Path(torch_state.__file__).read_text())


def results():
    torch.manual_seed(0)
    net, x = hf.HMLGSN(5, 2, hidden_size=3, dropout=0), torch.randn(3, 4, 5, requires_grad=True)
    lengths = torch.tensor([4, 0, 2])
    out = net.encode(x, lengths)
    with torch.no_grad():
        inference = net.encode(x, lengths)
        mapped = torch.vmap(net.encode, (0, None))(x[None], lengths)
    return out, inference, mapped, torch.autograd.grad(out.square().sum(), [x, *net.parameters()])


def test_this_torch_has_them_all():
    assert len(NAMES) == 11
    for name in NAMES:
        assert "cuda" in name or attrgetter(name)(torch)


@pytest.mark.parametrize("name", [*NAMES, "autograd.forward_ad._current_level"])
def test_without(name, monkeypatch):
    expected = results()
    owner, _, attribute = name.rpartition(".")
    try:
        # Hidden only while the module looks: torch's own code needs its names.
        with monkeypatch.context() as patch:
            if owner == "Tensor":
                patch.setattr(torch.Tensor, attribute, Absent(), raising=False)
            else:
                patch.delattr(attrgetter(owner)(torch), attribute, raising=False)
            importlib.reload(torch_state)
        torch.testing.assert_close(results(), expected)
    finally:
        importlib.reload(torch_state)


class Absent:
    def __get__(self, *_):
        raise AttributeError
