"""The GPU check reports what goes wrong, and goes on."""

import re
import subprocess
import sys
import zipfile

import pytest
import torch

from bench.gpu.case import Case
from bench.gpu.network import step_case
from hmlgsn_fast.diagnostics.benchmark import Candidate
from tools import gpu_check, wheels
from tools.gpu_check import Report, Runner, Step


def python(name, code, **options):
    return Step(name, [sys.executable, "-S", "-c", code], **options)


@pytest.fixture
def runner(tmp_path):
    (tmp_path / "out").mkdir()
    return Runner(tmp_path, Report(tmp_path / "out"), {})


def logs(runner):
    _, *parts = re.split(r"==> (.*) <==\n", (runner.report.folder / "logs.txt").read_text())
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_every_kind_of_failure_is_reported(runner):
    assert not runner.stage([python("hangs", "import time; time.sleep(600)")], deadline=0)
    steps = [
        python("fails", "raise SystemExit('a wrong result')"),
        python("skips", "print('3 skipped')", must_print=" passed"),
        Step("is missing", [str(runner.scratch / "absent")]),
    ]
    assert not runner.stage(steps, deadline=600)
    assert runner.stage([python("works", "print('3 passed')", must_print=" passed")], deadline=600)

    assert {result.step.name: result.status for result in runner.report.results} == {
        "hangs": "OUT OF TIME",
        "fails": "FAILED",
        "skips": "FAILED",
        "is missing": "COULD NOT START",
        "works": "passed",
    }
    text = (runner.report.folder / "report.md").read_text()
    assert text.startswith("# GPU check: FAILED")
    assert "a wrong result" in text
    assert len(logs(runner)) == 5


def test_a_run_that_is_cut_off_leaves_its_results_and_does_not_pass(runner, monkeypatch):
    monkeypatch.setattr(gpu_check, "LOG_BYTES", 10)
    runner.stage([python("talks a lot", "print('first', 'x' * 99, 'last')")], deadline=600)
    folder = runner.report.folder
    assert sorted(file.name for file in folder.iterdir()) == ["logs.txt", "report.md"]
    assert (folder / "report.md").read_text().startswith("# GPU check: no failure yet, UNFINISHED")
    assert logs(runner) == {"talks a lot": "first\n[...]\nlast\n\n"}


@pytest.mark.parametrize("cuda_builds", [True, False])
def test_the_order_of_a_real_run(runner, monkeypatch, cuda_builds):
    stages = []

    def stage(steps, deadline):
        stages.append({step.name: step for step in steps})
        assert deadline < 600
        return cuda_builds or steps[0].environment.get("HMLGSN_CUDA") != "1"

    monkeypatch.setattr(runner, "stage", stage)
    monkeypatch.setattr(gpu_check.os, "sched_getaffinity", lambda _: range(16), raising=False)
    gpu_check.check(runner, "9.0", rehearse=False)
    *builds, first, timed, later = stages
    switches = [step.environment["HMLGSN_CUDA"] for build in builds for step in build.values()]
    assert switches == (["1"] if cuda_builds else ["1", "0"])
    assert "small check" in first
    assert list(timed) == ["benchmarks"]
    assert "kns=hmlgsn" in later["racecheck on cuda"].command
    assert "kns=hmlgsn" not in later["initcheck on cuda"].command
    assert "--launch-timeout 0" in " ".join(later["memcheck on triton"].command)


def test_the_summary_names_every_skip_and_fails_without_text(runner, monkeypatch):
    (runner.scratch / "test_it.py").write_text(
        "import pytest\ndef test_one(): pass\ndef test_two(): pytest.skip('needs 20 GB')"
    )
    step = gpu_check.pytest_step("GPU tests", "test_it.py", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert runner.stage([step], deadline=600)
    assert "- Skipped in GPU tests: [1] test_it.py:3: needs 20 GB" in runner.report.summary()

    monkeypatch.setattr(gpu_check, "FOR_TEXT", ["an_absent_package"])
    monkeypatch.setattr(runner, "stage", lambda steps, deadline: True)
    gpu_check.check(runner, "9.0", rehearse=True)
    assert runner.report.summary().startswith("# GPU check: FAILED")
    assert "give --wheels with an_absent_package" in runner.report.summary()


def test_it_starts_with_no_package_installed():
    usage = subprocess.check_output([sys.executable, "-S", gpu_check.__file__, "--help"], text=True)
    assert "--wheels" in usage


def write_wheel(folder, name, version, requires="numpy"):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        fields = f"Name: {name}\nVersion: {version}\nRequires-Dist: {requires}"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\n{fields}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")


def test_only_missing_and_outdated_packages_come_from_a_folder_of_wheels(tmp_path, monkeypatch):
    write_wheel(tmp_path, "an_absent_one", 1, requires="another-that-is-not-carried")
    write_wheel(tmp_path, "numpy", 999)
    write_wheel(tmp_path, "chardet", 999)
    assert wheels.requirements()["wordllama"] == "==0.4.0.post1"
    monkeypatch.setattr(wheels, "requirements", lambda: {"numpy": ">=2,<999", "chardet": ">=998"})
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert gpu_check.missing(["torch", "an_absent_one"]) == ["an_absent_one"]
    wheels.install_missing(tmp_path, site := tmp_path / "site")
    assert gpu_check.missing(["torch", "an_absent_one"]) == []
    assert sorted(file.stem for file in site.glob("*.py")) == ["an_absent_one", "chardet"]


def test_the_wheels_hold_all_that_the_check_needs_but_the_large_packages(tmp_path, monkeypatch):
    commands = []
    done = subprocess.CompletedProcess([], 0)
    monkeypatch.setattr(subprocess, "run", lambda command: commands.append(command) or done)
    assert wheels.download(tmp_path, "3.13") == 0
    assert all("--python-version 3.13" in " ".join(command) for command in commands)
    asked = {re.split("[<>=]", word)[0] for command in commands for word in command[3:]}
    assert {*gpu_check.NEEDED, *gpu_check.FOR_TEXT} - asked == {"torch", "triton", "numpy", "pip"}


def test_the_gpu_is_sought_with_a_torch_that_came_from_the_wheels(tmp_path, monkeypatch):
    def install(wheels, folder):
        folder.mkdir()
        (folder / "torch.py").write_text("class cuda: get_device_capability = lambda: (8, 7)")

    found = []
    write_wheel(tmp_path, "torch", 1)
    monkeypatch.setattr(sys, "argv", ["gpu_check", f"--wheels={tmp_path}", f"--out={tmp_path}"])
    monkeypatch.setattr(gpu_check.signal, "signal", lambda *_: None)
    monkeypatch.setattr(gpu_check, "NEEDED", [])
    monkeypatch.setattr(gpu_check, "install_missing", install)
    monkeypatch.setattr(gpu_check, "copy_sources", lambda _: None)
    monkeypatch.setattr(gpu_check, "check", lambda _, capability, __: found.append(capability))
    assert (gpu_check.main(), found) == (0, ["8.7"])


def case_of(expected, ours, peers):
    sides = ({name: Candidate(run) for name, run in runs.items()} for runs in (ours, peers))
    return Case("a test", Candidate(expected), *sides)


def test_only_candidates_that_agree_are_timed():
    truth = torch.arange(5.0)
    case = case_of(
        expected=lambda: [truth, truth],
        ours={"right": lambda: [truth, truth.bfloat16()], "off": lambda: [truth, truth * 1.05]},
        peers={"nan": lambda: [truth, truth * torch.nan], "short": lambda: [truth]},
    )
    assert case.benchmark(on_gpu=False).run(1, 0).failures.keys() == {"off", "nan", "short"}


def test_the_training_steps_peer_has_its_weights_in_one_buffer(monkeypatch):
    buffers, forward = [], torch.nn.GRU.forward

    def counting(gru, *arguments):
        buffers.append(len({p.untyped_storage().data_ptr() for p in gru.parameters()}))
        return forward(gru, *arguments)

    monkeypatch.setattr(torch.nn.GRU, "forward", counting)
    step_case(2, torch.device("cpu"), []).peers["plain PyTorch"].run()
    assert buffers == [1]


def test_a_replayed_candidate_is_captured_once_and_still_compared(gpu):
    x, calls = torch.arange(5.0, device=gpu), []
    case = case_of(
        expected=lambda: [2 * x],
        ours={"right": lambda: calls.append(1) or [x + x]},
        peers={"off": lambda: [3 * x]},
    )
    timings = case.replayed(on_gpu=True).benchmark(gpu.type == "cuda").run(3, 0)
    assert (list(timings.seconds), list(timings.failures)) == (["right"], ["off"])
    assert len(calls) == 3 + 1  # to warm up, and to capture
