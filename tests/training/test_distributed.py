import subprocess
import sys

import numpy as np
import safetensors.torch
import torch

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.cli import main
from hmlgsn_fast.training.distributed import Ranks
from tests.models import CORPUS, EXAMPLES
from tests.training import two_ranks


def test_two_processes_train_as_one_does_on_the_joint_batch(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launcher += ["--local-addr", "127.0.0.1", "-m", two_ranks.__name__, tmp_path]
    run = subprocess.run(launcher, cwd=EXAMPLES.parent, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    assert len(run.stdout.splitlines()) == 1

    expected = two_ranks.gradients(Ranks(torch.device("cpu")))
    assert all(gradient.any() for gradient in expected.values())
    for rank in range(2):
        found = safetensors.torch.load_file(tmp_path / f"rank-{rank}")
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-7)

    assert main([*two_ranks.COMMAND, str(tmp_path / "alone")]) == 0
    together, alone = (SentenceSimilarity.load(tmp_path / name) for name in ("model", "alone"))
    texts = CORPUS[:-1], CORPUS[1:]
    np.testing.assert_allclose(together.score(*texts), alone.score(*texts), atol=1e-4)
