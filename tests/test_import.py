"""What importing the package does, and does not do."""

import os
import subprocess
import sys

import hmlgsn_fast as hf

LAYER_USER = """
import logging, random, sys, warnings
import numpy, torch

def global_state():
    return (
        torch.get_num_threads(), torch.get_rng_state().tolist(), random.getstate(),
        numpy.random.get_state()[1].tolist(), torch.get_default_dtype(), list(warnings.filters),
        list(logging.root.handlers), float(torch.tensor(1e-39) * 0.5),
    )

state, modules = global_state(), set(sys.modules)
import hmlgsn_fast as hf
hf.HMLGSN, hf.multi_width_conv_max(torch.ones(1, 2, 3), [torch.ones(1, 3, 3)])
assert global_state() == state
hf.HMLGSN(3).encode(torch.ones(1, 2, 3), [2]).sum().backward()
loaded = {name for name in set(sys.modules) - modules if not name.startswith("hmlgsn_fast")}
heavy = {name for name in loaded if name.partition(".")[0] not in sys.stdlib_module_names}
assert not heavy, heavy
"""

WITHOUT_WORDLLAMA = """
import sys
sys.modules["wordllama"] = None  # as if it were not installed
import torch, hmlgsn_fast as hf, hmlgsn_fast.cli

x, lengths = torch.ones(1, 2, 3), torch.tensor([2])
hf.HMLGSN(3)(x, lengths, x, lengths).sum().backward()
sys.exit(hmlgsn_fast.cli.main(["score", "A dog runs.", "A cat sleeps."]))
"""


def test_the_public_names():
    assert sorted(hf.__all__) == [
        "BiGRU",
        "ConvBank",
        "GRU",
        "GroupCNN",
        "HMLGSN",
        "LSTM",
        "SentenceSimilarity",
        "accelerate",
        "available_backends",
        "disable",
        "enable",
        "freeze",
        "load_pairs",
        "load_vectors",
        "multi_width_conv_max",
    ]
    assert all(callable(getattr(hf, name)) for name in hf.__all__)


def test_using_a_layer_changes_no_global_state_and_loads_nothing_more():
    result = subprocess.run([sys.executable, "-c", LAYER_USER], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_without_wordllama_the_layers_work_and_the_bundled_model_says_what_it_lacks(tmp_path):
    command = [sys.executable, "-c", WITHOUT_WORDLLAMA]
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HMLGSN_CACHE": str(tmp_path)}
    result = subprocess.run(command, capture_output=True, text=True, env=offline)
    assert result.returncode == 2, result.stderr
    (line,) = result.stderr.splitlines()
    assert str(tmp_path) in line
    assert "wordllama, is missing, and could not be fetched" in line
