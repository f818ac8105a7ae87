"""If torch drops a private name, the layers take a slower path to the same results."""

import importlib
import re
from operator import attrgetter
from pathlib import Path

import pytest
import torch

import hmlgsn_fast as hf
from hmlgsn_fast.ops import modes

NAMES = re.findall(r'_private\(\s*"([\w.]+)"', Path(modes.__file__).read_text())


def results():
    torch.manual_seed(0)
    net, x = hf.HMLGSN(5, 2, hidden_size=3, dropout=0), torch.randn(3, 4, 5, requires_grad=True)
    lengths = torch.tensor([4, 0, 2])
    out = net.encode(x, lengths)
    with torch.no_grad():
        inference = net.encode(x, lengths)
        mapped = torch.vmap(net.encode, (0, None))(x[None], lengths)
    return out, inference, mapped, torch.autograd.grad(out.square().sum(), [x, *net.parameters()])


def test_all_private_names_are_in_one_place():
    assert len(NAMES) == 10
    sources = Path(hf.__file__).parent.rglob("*.py")
    assert [path for path in sources if "torch._" in path.read_text().replace("torch.__", "")] == []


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
            importlib.reload(modes)
        torch.testing.assert_close(results(), expected)
    finally:
        importlib.reload(modes)


class Absent:
    def __get__(self, *_):
        raise AttributeError
