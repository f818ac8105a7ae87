import argparse
import shutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import safetensors.torch
import torch
from torch.distributed.run import get_args_parser

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.cli import main
from hmlgsn_fast.training.distributed import ProcessGroup
from tests.models import CORPUS, EXAMPLES
from tests.training import two_ranks
from tests.training.conftest import press_ctrl_c


def test_two_processes_train_and_resume_as_one_does_on_the_joint_batch(tmp_path, steps):
    steps.actions[3] = press_ctrl_c
    assert main([*two_ranks.COMMAND, str(tmp_path / "state-0")]) == 130
    shutil.copytree(tmp_path / "state-0", tmp_path / "state-1")

    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launcher += ["--local-addr", "127.0.0.1", "-m", two_ranks.__name__, tmp_path]
    run = subprocess.run(launcher, cwd=EXAMPLES.parent, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    assert len(run.stdout.splitlines()) == 2
    assert run.stderr.count("another node has the unfinished run") == 2
    assert (tmp_path / "state-1/training-state/training.safetensors").exists()

    expected = two_ranks.gradients(ProcessGroup(torch.device("cpu")))
    assert all(gradient.any() for gradient in expected.values())
    for rank in range(2):
        found = safetensors.torch.load_file(tmp_path / f"rank-{rank}")
        torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-12)

    assert main([*two_ranks.COMMAND, str(tmp_path / "alone")]) == 0
    texts = CORPUS[:-1], CORPUS[1:]
    alone = SentenceSimilarity.load(tmp_path / "alone").score(*texts)
    for name in ("model", "state-0"):
        together = SentenceSimilarity.load(tmp_path / name).score(*texts)
        np.testing.assert_allclose(together, alone, atol=1e-4)


def test_torchrun_lets_every_option_through_by_some_name(capsys):
    """It takes any start of one of its own options for that option, even after the script."""
    parser = get_args_parser()

    def passes(flag):
        try:
            return parser.parse_args(["-m", "hmlgsn_fast", flag]).training_script_args == [flag]
        except SystemExit:
            return False

    for command in ("train", "score", "encode"):
        ours = argparse.ArgumentParser(add_help=False)
        import_module(f"hmlgsn_fast.cli.{command}").add_arguments(ours)
        for action in ours._get_optional_actions():
            assert any(map(passes, action.option_strings)), action.option_strings
