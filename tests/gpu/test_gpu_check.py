"""The GPU check reports what goes wrong, and goes on."""

import sys

import torch

from bench.gpu.case import Case
from tools.gpu_check import Runner, Step, report


def test_every_kind_of_failure_is_reported(tmp_path):
    def python(name, code, **options):
        return Step(name, [sys.executable, "-S", "-c", code], **options)

    runner = Runner(tmp_path, tmp_path, {}, workers=2)
    assert not runner.stage([python("hangs", "import time; time.sleep(600)")], deadline=0)
    steps = [
        python("fails", "raise SystemExit('a wrong result')"),
        python("skips", "print('3 skipped')", must_print=" passed"),
        Step("is missing", [str(tmp_path / "absent")]),
    ]
    assert not runner.stage(steps, deadline=600)
    assert runner.stage([python("works", "print('3 passed')", must_print=" passed")], deadline=600)

    statuses = [result.status for result in runner.results]
    assert statuses == ["OUT OF TIME", "FAILED", "FAILED", "COULD NOT START", "passed"]
    text = report(runner.results, rehearse=False, seconds=1)
    assert text.startswith("# GPU check: FAILED")
    assert "a wrong result" in text


def test_only_candidates_that_agree_are_timed():
    truth = torch.arange(5.0)
    case = Case(
        "a test",
        expected=lambda: [truth, truth],
        ours={"right": lambda: [truth, truth.bfloat16()], "off": lambda: [truth, truth * 1.05]},
        peers={"nan": lambda: [truth, truth * torch.nan], "short": lambda: [truth]},
    )
    assert case.benchmark(on_gpu=False).run(1, 0).failures.keys() == {"off", "nan", "short"}
