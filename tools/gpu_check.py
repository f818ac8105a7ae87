"""Builds the package, tests and times it on a GPU, and writes one report, within eight minutes.

It installs nothing and needs no network. The Python that runs it must have torch, triton, numpy,
pip, setuptools, pybind11, ninja, pytest and hypothesis; pytest-xdist is used if it is there.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # the package is not installed yet

from hmlgsn_fast._support.markdown import table  # noqa: E402

SOURCES = ("build_tools", "csrc", "hmlgsn_fast", "triton_kernels", "setup.py", "README.md")
LICENCES = ("LICENSE", "LICENSES", "NOTICE", "docs/model-card.md")
NEEDED = ("torch", "triton", "numpy", "pip", "setuptools", "pybind11", "pytest", "hypothesis")

# Seconds from the start by which each stage must end, so that a hang costs no later stage its turn.
BUILD_BY, TESTS_BY, BENCHMARKS_BY = 180, 370, 465

SANITIZED = {
    "cuda": ("tests/cuda/tiling_cases.py", "--targets=cuda"),
    "triton": ("tests/gpu/test_kernels.py", "-k", "small_problem and triton"),
}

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
class Runner:
    """Runs steps in a scratch folder, where the installed package is the only one to be found."""

    scratch: Path
    logs: Path
    environment: dict[str, str]
    workers: int
    start: float = field(default_factory=time.monotonic)
    results: list[Result] = field(default_factory=list)
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def stage(self, steps: list[Step], deadline: float) -> bool:
        with ThreadPoolExecutor(self.workers) as pool:
            try:
                results = list(pool.map(lambda step: self._run(step, deadline), steps))
            except KeyboardInterrupt:  # It does not reach process groups of their own.
                pool.shutdown(wait=False, cancel_futures=True)
                for process in self.processes:
                    _wait(process, 0)
                raise
        self.results += results
        return all(result.status == "passed" for result in results)

    def _run(self, step: Step, deadline: float) -> Result:
        log = self.logs / f"{step.name.replace(' ', '-')}.log"
        began = time.monotonic()
        with log.open("w") as file:
            try:
                process = subprocess.Popen(
                    step.command,
                    cwd=self.scratch,
                    env=os.environ | self.environment | step.environment,
                    stdout=file,
                    stderr=subprocess.STDOUT,
                    process_group=0,
                )
            except OSError as error:
                print(error, file=file)
                status = "COULD NOT START"
            else:
                self.processes.append(process)
                status = _wait(process, self.start + deadline - began)
        output = log.read_text(errors="replace")
        if status == "passed" and step.must_print not in output:
            status = "FAILED"
        print(f"{step.name}: {status}", file=sys.stderr)
        return Result(step, status, time.monotonic() - began, output)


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
        scratch: ("tests", "bench", "tools", "pyproject.toml"),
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


def build_step(capability: str) -> Step:
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
    command = python("-m", "pip", "install", "-v", *offline, "--target", "site", "./source")
    return Step("build", command, {"TORCH_CUDA_ARCH_LIST": capability})


def pytest_step(name: str, *arguments: str, workers: int = 1, **environment: str) -> Step:
    command = python(
        "-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider", *arguments
    )
    if workers > 1 and find_spec("xdist"):
        command += ["-n", str(workers)]
    return Step(name, command, {"OMP_NUM_THREADS": "1"} | environment, must_print=" passed")


def sanitizer_step(tool: str, backend: str, rehearse: bool) -> Step:
    step = pytest_step(
        f"{tool} on {backend}",
        *SANITIZED[backend],
        # Or torch would hand out pieces of large blocks, and an overrun would land in bounds.
        PYTORCH_NO_CUDA_MEMORY_CACHING="1",
    )
    if rehearse:
        return replace(
            step, command=[*step.command, "--collect-only"], must_print="tests collected"
        )
    # torch makes calls that it expects to fail, and the sanitizer would count those.
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    return replace(step, command=[cuda_tool("compute-sanitizer"), *options, *step.command])


def cuda_tool(name: str) -> str:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which(name) or f"{home}/bin/{name}"


def checking_steps(rehearse: bool) -> list[Step]:
    cores = 1 if rehearse else len(os.sched_getaffinity(0))
    suite = [f"tests/ops/{file.name}" for file in sorted(ROOT.glob("tests/ops/test_conv_max*.py"))]
    # Without a GPU, the CPU kernels stand in for the CUDA ones, and Triton is interpreted.
    cuda = ["--targets=cpu"] if rehearse else ["--targets=cuda", "tests/cuda/tiling_cases.py"]
    triton = ["--targets=triton", "tests/triton_backend/kernel_cases.py"]
    interpret = {"TRITON_INTERPRET": "1"} if rehearse else {}
    sanitized = [(tool, "cuda") for tool in ("memcheck", "racecheck", "initcheck", "synccheck")]
    return [
        pytest_step("suite on cuda", *suite, *cuda),
        # Most of this is Triton compiling each shape.
        pytest_step("suite on triton", *suite, *triton, workers=cores // 2, **interpret),
        pytest_step("GPU tests", "tests/gpu", "-k", "not offsets_over", workers=cores // 4),
        # One at a time, since each takes up to 20 GB.
        pytest_step("large offsets", "tests/gpu/test_kernels.py", "-k", "offsets_over"),
        *(sanitizer_step(*pair, rehearse) for pair in [*sanitized, ("memcheck", "triton")]),
        # This also leaves torch.compile's caches warm for the timed run, which has the GPU alone.
        benchmark_step("candidates agree", rehearse, "--check-only"),
    ]


def benchmark_step(name: str, rehearse: bool, *options: str) -> Step:
    return Step(name, python("-m", "bench.gpu", *options, *["--rehearse"] * rehearse))


def report(results: list[Result], rehearse: bool, seconds: float) -> str:
    failed = [result for result in results if result.status != "passed"]
    lines = [f"# GPU check: {'FAILED' if failed else 'passed'}, in {seconds:.0f} s", ""]
    if rehearse:
        lines += [
            "**A rehearsal on the CPU: no GPU and no sanitizer ran, and the times mean nothing.**",
            "",
        ]
    rows = (
        (r.step.name, r.status, f"{r.seconds:.0f}", r.output.strip().rpartition("\n")[2][:100])
        for r in results
    )
    lines.append(table(("step", "result", "seconds", "last line"), rows))
    for result in results:
        if result.step.name == "benchmarks":
            lines += ["", "## Benchmarks", "", result.output.strip()]
        elif result in failed or result.step.name in ("versions", "nvcc"):
            tail = result.output.strip().splitlines()[-60:]
            command = [f"$ {shlex.join(result.step.command)}"] * (result in failed)
            lines += ["", f"## {result.step.name}", "", "```text", *command, *tail, "```"]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="run all that a CPU can, with no time limit"
    )
    parser.add_argument(
        "--out", type=Path, default=ROOT / "build" / "gpu-check", help="for the report and logs"
    )
    args = parser.parse_args()
    start, out, rehearse = time.monotonic(), args.out.resolve(), args.rehearse
    if missing := [name for name in NEEDED if find_spec(name) is None]:
        parser.error(f"{sys.executable} lacks {', '.join(missing)}")
    capability = "9.0"
    if not rehearse:
        probe = subprocess.run(python("-c", CAPABILITY), capture_output=True, text=True)
        if probe.returncode != 0:
            parser.error("torch finds no GPU; --rehearse runs what a CPU can")
        capability = probe.stdout.strip()

    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="hmlgsn-gpu-check-") as folder:
        scratch = Path(folder)
        copy_sources(scratch)
        paths = filter(None, [str(scratch / "site"), os.environ.get("PYTHONPATH")])
        environment = {
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONUNBUFFERED": "1",
            "HMLGSN_REHEARSE": str(int(rehearse)),
            "TRITON_INTERPRET": "0",
        }
        steps = checking_steps(rehearse)
        runner = Runner(scratch, out, environment, 1 if rehearse else len(steps), start)
        slack = 1e6 if rehearse else 0
        if runner.stage([build_step(capability)], BUILD_BY + slack):
            both = "" if rehearse else "cuda: available\ntriton: available"
            about = [Step("versions", python("-c", DESCRIBE), must_print=both)]
            if not rehearse:
                about.append(Step("nvcc", [cuda_tool("nvcc"), "--version"]))
            runner.stage([*about, *steps], TESTS_BY + slack)
            timed = benchmark_step("benchmarks", rehearse, "--json", str(out / "benchmarks.json"))
            runner.stage([timed], BENCHMARKS_BY + slack)

    text = report(runner.results, rehearse, time.monotonic() - start)
    (out / "report.md").write_text(text)
    print(text, f"The report and the logs are in {out}", sep="\n")
    return int(any(result.status != "passed" for result in runner.results))


if __name__ == "__main__":
    sys.exit(main())
