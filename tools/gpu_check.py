"""Builds the package, then tests and times it on a GPU, in one run of under ten minutes.

It needs no network, and installs only into a temporary folder. What this Python lacks can come from
--wheels; pytest-xdist is used if it is there. The folder --out gets report.md, benchmarks.json and
logs.txt, which are rewritten after each step.
"""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import IO

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # the package is not installed yet

from build_tools.cuda import tool  # noqa: E402
from hmlgsn_fast._support.files import atomic_file  # noqa: E402
from hmlgsn_fast._support.markdown import table  # noqa: E402
from tools.wheels import PIP_INSTALL, install_missing  # noqa: E402

SOURCES = ("build_tools", "csrc", "hmlgsn_fast", "triton_kernels", "setup.py", "README.md")
LICENCES = ("LICENSE", "LICENSES", "NOTICE", "docs/model-card.md")
NEEDED = ("torch", "triton", "numpy", "pip", "setuptools", "pybind11", "pytest", "hypothesis")
# Without these the layers are still checked, but the check does not pass.
FOR_TEXT = (
    "chardet", "clevercsv", "nltk", "platformdirs", "psutil", "safetensors", "tokenizers", "tqdm",
    "wordllama",
)  # fmt: skip

# Seconds from the start by which each stage must end, so that a hang costs no later stage its turn.
BUILD_BY, CHECK_BY, BENCHMARKS_BY, TESTS_BY = 170, 280, 400, 565
# A sanitizer can report one fault from every thread. Only each end of a longer log is kept.
LOG_BYTES = 1 << 19

CUDA_CASES = ("tests/cuda/tiling_cases.py", "tests/cuda/time_major_cases.py", "--targets=cuda")
SANITIZER = "compute-sanitizer"
SANITIZED = {
    "cuda": (*CUDA_CASES, "-k", "not a_layer and not self_check"),  # Those two run cuDNN.
    "triton": ("tests/gpu/test_kernels.py", "-k", "small_problem and triton"),
}
TEXT_TESTS = "tests/gpu/test_encoder.py"

DESCRIBE = """
import platform, torch, triton, hmlgsn_fast
print("Python", platform.python_version(), "torch", torch.__version__, "Triton", triton.__version__)
if torch.cuda.is_available():
    print(torch.cuda.get_device_name(), "cuDNN", torch.backends.cudnn.version())
for name, reason in hmlgsn_fast.available_backends().items():
    print(f"{name}: {reason or 'available'}")
"""
CAPABILITY = "import torch; print(*torch.cuda.get_device_capability(), sep='.')"


@dataclass
class Step:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    # pytest exits with 0 when it skips everything.
    must_print: str = ""


@dataclass
class Result:
    step: Step
    status: str
    seconds: float
    output: str


@dataclass
class Report:
    """The files in `folder`. Each is whole at any moment, in case the run is cut off."""

    folder: Path
    notes: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    finished: bool = False
    start: float = field(default_factory=time.monotonic)
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def failed(self) -> list[Result]:
        return [result for result in self.results if result.status != "passed"]

    def add(self, result: Result) -> None:
        with self.lock:
            self.results.append(result)
            self.write()

    def write(self) -> None:
        logs = "".join(f"==> {r.step.name} <==\n{r.output}\n" for r in self.results)
        report = f"{self.summary()}\n{self.details()}"
        for name, text in (("report.md", report), ("logs.txt", logs)):
            with atomic_file(self.folder / name) as file:
                file.write(text.encode())

    def summary(self) -> str:
        verdict = "FAILED" if self.failed else "passed" if self.finished else "no failure yet"
        ending = "in" if self.finished else "UNFINISHED after"
        title = f"# GPU check: {verdict}, {ending} {time.monotonic() - self.start:.0f} s"
        rows = (
            (r.step.name, r.status, f"{r.seconds:.0f}", r.output.strip().rpartition("\n")[2][:100])
            for r in self.results
        )
        steps = table(("step", "result", "seconds", "last line"), rows)
        skips = "\n".join(
            f"- Skipped in {r.step.name}: {skip}"
            for r in self.results
            for skip in re.findall(r"(?m)^SKIPPED (.*)", r.output)  # as `pytest -rs` lists them
        )
        return "\n\n".join(filter(None, [title, *self.notes, steps, skips]))

    def details(self) -> str:
        """The benchmarks come last, nearest to the end of the output."""
        lines = []
        for result in sorted(self.results, key=lambda result: result.step.name == "benchmarks"):
            name, failed = result.step.name, result.status != "passed"
            if name == "benchmarks":
                lines += ["## Benchmarks", "", result.output.strip(), ""]
            elif failed or name in ("versions", "nvcc"):
                tail = result.output.strip().splitlines()[-60:]
                command = [f"$ {shlex.join(result.step.command)}"] * failed
                lines += [f"## {name}", "", "```text", *command, *tail, "```", ""]
        return "\n".join(lines)


@dataclass
class Runner:
    """Runs steps in a scratch folder, where the installed package is the only one to be found."""

    scratch: Path
    report: Report
    environment: dict[str, str]
    side_by_side: bool = True
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def stage(self, steps: list[Step], deadline: float) -> bool:
        with ThreadPoolExecutor(len(steps) if self.side_by_side else 1) as pool:
            try:
                statuses = list(pool.map(lambda step: self._run(step, deadline), steps))
            except KeyboardInterrupt:  # It does not reach process groups of their own.
                pool.shutdown(wait=False, cancel_futures=True)
                for process in self.processes:
                    _wait(process, 0)
                raise
        return set(statuses) == {"passed"}

    def _run(self, step: Step, deadline: float) -> str:
        began = time.monotonic()
        with tempfile.TemporaryFile(dir=self.scratch) as log:
            try:
                process = subprocess.Popen(
                    step.command,
                    cwd=self.scratch,
                    env=os.environ | self.environment | step.environment,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    process_group=0,
                )
            except OSError as error:
                status, output = "COULD NOT START", str(error)
            else:
                self.processes.append(process)
                status = _wait(process, self.report.start + deadline - began)
                output = _both_ends(log)
        if status == "passed" and step.must_print not in output:
            status = "FAILED"
        print(f"{step.name}: {status}", file=sys.stderr)
        self.report.add(Result(step, status, time.monotonic() - began, output))
        return status


def _both_ends(log: IO[bytes]) -> str:
    size = log.seek(0, os.SEEK_END)
    log.seek(0)
    text = log.read(LOG_BYTES // 2)
    if size > LOG_BYTES:
        log.seek(size - LOG_BYTES // 2)
        text += b"\n[...]\n"
    return (text + log.read()).decode(errors="replace")


def _wait(process: subprocess.Popen[bytes], seconds: float) -> str:
    try:
        return "passed" if process.wait(max(seconds, 0)) == 0 else "FAILED"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return "OUT OF TIME"


def copy_sources(scratch: Path) -> None:
    """A copy, so that no old build is tested and the checkout is left as it was."""
    stale = shutil.ignore_patterns("*.so", "__pycache__")
    places = {
        scratch / "source": (*SOURCES, *LICENCES, "pyproject.toml"),
        scratch: ("tests", "bench", "build_tools", "examples", "tools", "pyproject.toml"),
    }
    for folder, names in places.items():
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, folder / name, ignore=stale)
            else:
                shutil.copy(ROOT / name, folder / name)


def python(*arguments: str) -> list[str]:
    return [sys.executable, *arguments]


def build_step(name: str, capability: str, cuda: bool) -> Step:
    options = ("-v", "--no-build-isolation", "--target", "site")
    command = python(*PIP_INSTALL, *options, "./source")
    # Left to itself, the build leaves out a CUDA module that does not compile.
    return Step(name, command, {"TORCH_CUDA_ARCH_LIST": capability, "HMLGSN_CUDA": str(int(cuda))})


def pytest_step(name: str, *arguments: str, workers: int = 1, **environment: str) -> Step:
    command = python(
        "-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider", *arguments
    )
    if workers > 1 and find_spec("xdist"):
        command += ["-n", str(workers)]
    return Step(name, command, {"OMP_NUM_THREADS": "1"} | environment, must_print=" passed")


def sanitizer_step(kind: str, backend: str, rehearse: bool) -> Step:
    step = pytest_step(
        f"{kind} on {backend}",
        *SANITIZED[backend],
        # Or torch would hand out pieces of large blocks, and an overrun would land in bounds.
        PYTORCH_NO_CUDA_MEMORY_CACHING="1",
    )
    if rehearse:
        return replace(
            step, command=[*step.command, "--collect-only"], must_print="tests collected"
        )
    # torch makes calls that it expects to fail, and the sanitizer would count those.
    options = ["--tool", kind, "--error-exitcode", "1", "--report-api-errors", "no"]
    options += ["--launch-timeout", "0"]  # by default it gives up while torch is being imported
    # These two are slow, and find hazards in torch's kernels. initcheck must see every write.
    if kind in ("racecheck", "synccheck"):
        options += ["--kernel-name", "kns=hmlgsn"]
    return replace(step, command=[tool(SANITIZER) or SANITIZER, *options, *step.command])


def first_steps(rehearse: bool, benchmark: list[str]) -> list[Step]:
    """Whether anything works. This also fills the compilers' caches for the timed run."""
    both = "" if rehearse else "cuda: available\ntriton: available"
    small = ("tests/gpu/test_kernels.py", "tests/gpu/test_network.py")
    shares, few = 1 if rehearse else 6, {"TORCHINDUCTOR_COMPILE_THREADS": "3"}
    return [
        Step("versions", python("-c", DESCRIBE), must_print=both),
        *([] if rehearse else [Step("nvcc", [tool() or "nvcc", "--version"])]),
        pytest_step(
            "small check",
            *small,
            "-k",
            "self_check or small_problem and paper",
            workers=shares // 2,
        ),
        *(
            Step(
                f"candidates agree {i + 1}", [*benchmark, "--check-only", str(i), str(shares)], few
            )
            for i in range(shares)
        ),
    ]


def later_steps(rehearse: bool, text: bool) -> list[Step]:
    cores = 1 if rehearse else len(os.sched_getaffinity(0))
    suite = [f"tests/ops/{file.name}" for file in sorted(ROOT.glob("tests/ops/test_conv_max*.py"))]
    # Without a GPU, the CPU kernels stand in for the CUDA ones, and Triton is interpreted.
    cuda = ["--targets=cpu"] if rehearse else CUDA_CASES
    triton = ["--targets=triton", "tests/triton_backend/kernel_cases.py"]
    interpret = {"TRITON_INTERPRET": "1"} if rehearse else {}
    others = ["tests/gpu", "-k", "not offsets_over", *[f"--ignore={TEXT_TESTS}"] * (not text)]
    sanitized = [(kind, "cuda") for kind in ("memcheck", "racecheck", "initcheck", "synccheck")]
    return [
        pytest_step("suite on cuda", *suite, *cuda, workers=cores // 8),
        # Most of this is Triton compiling each shape.
        pytest_step("suite on triton", *suite, *triton, workers=cores // 2, **interpret),
        pytest_step("GPU tests", *others, workers=cores // 4),
        # One at a time, since each takes up to 20 GB.
        pytest_step("large offsets", "tests/gpu/test_kernels.py", "-k", "offsets_over"),
        *(sanitizer_step(*pair, rehearse) for pair in [*sanitized, ("memcheck", "triton")]),
    ]


def check(runner: Runner, capability: str, rehearse: bool) -> None:
    report, slack = runner.report, 1e6 if rehearse else 0
    if rehearse:
        report.notes.append(
            "**A rehearsal on the CPU: no GPU and no sanitizer ran, and the times mean nothing.**"
        )
    if lacking := missing(FOR_TEXT):
        advice = f"give --wheels with {', '.join(lacking)}"
        report.add(Result(Step("text and training", []), "SKIPPED", 0, advice))
    report.write()

    cuda = not rehearse or tool() is not None
    built = runner.stage([build_step("build", capability, cuda)], BUILD_BY + slack)
    if cuda and not built:  # The check has failed, but Triton and cuDNN can still use the run.
        built = runner.stage(
            [build_step("build without CUDA", capability, False)], CHECK_BY + slack
        )
    if not built:
        return
    benchmark = python(
        "-m", "bench.gpu", *["--rehearse"] * rehearse, *["--no-text"] * bool(lacking)
    )
    runner.stage(first_steps(rehearse, benchmark), CHECK_BY + slack)
    timed = Step("benchmarks", [*benchmark, "--json", str(report.folder / "benchmarks.json")])
    runner.stage([timed], BENCHMARKS_BY + slack)
    runner.stage(later_steps(rehearse, not lacking), TESTS_BY + slack)


def missing(names: Sequence[str]) -> list[str]:
    return [name for name in names if find_spec(name) is None]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="run all that a CPU can, with no time limit"
    )
    parser.add_argument(
        "--out", type=Path, default=ROOT / "build" / "gpu-check", help="the folder for the results"
    )
    parser.add_argument("--wheels", type=Path, help="the folder that `make gpu-wheels` filled")
    args = parser.parse_args()
    report, rehearse = Report(args.out.resolve()), args.rehearse
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="hmlgsn-gpu-check-") as folder:
        scratch = Path(folder)
        if args.wheels:
            if not any(args.wheels.glob("*.whl")):
                parser.error(f"{args.wheels} holds no wheels; `make gpu-wheels` downloads them")
            install_missing(args.wheels, scratch / "wheels")
        if lacking := missing(NEEDED):
            parser.error(f"{sys.executable} lacks {', '.join(lacking)}; give them in --wheels")
        paths = filter(None, [f"{scratch}/site", f"{scratch}/wheels", os.environ.get("PYTHONPATH")])
        environment = {
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONUNBUFFERED": "1",
            "HMLGSN_REHEARSE": str(int(rehearse)),
            "TRITON_INTERPRET": "0",
        }
        capability = "9.0"
        if not rehearse:
            command, variables = python("-c", CAPABILITY), os.environ | environment
            probe = subprocess.run(command, env=variables, capture_output=True, text=True)
            if probe.returncode != 0:
                parser.error("torch finds no GPU; --rehearse runs what a CPU can")
            capability = probe.stdout.strip()
        report.folder.mkdir(parents=True, exist_ok=True)
        (report.folder / "benchmarks.json").unlink(missing_ok=True)  # An earlier run's.
        copy_sources(scratch)
        with suppress(KeyboardInterrupt):
            check(Runner(scratch, report, environment, not rehearse), capability, rehearse)
            report.finished = True

    report.write()
    print(report.details(), f"The results are in {report.folder}", "", report.summary(), sep="\n")
    return int(bool(report.failed) or not report.finished)


if __name__ == "__main__":
    sys.exit(main())
