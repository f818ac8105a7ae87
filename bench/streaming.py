"""Peak memory and time of the streaming commands, on pairs of ever-new words at two sizes.

    python -m bench.streaming [--rows 100000 1000000] [--model FOLDER] [--json]

Each command runs in a process of its own. The exit status is 1 if ten times the rows take more than
1.25 times the memory or eleven times the time. Scratch files go in TMPDIR: about 1.3 GB at a
million rows with 256-wide vectors.
"""

import argparse
import json
import os
import platform
import random
import string
import sys
import tempfile
import time
from pathlib import Path

from hmlgsn_fast._support.markdown import table

WORDS_PER_SENTENCE = 8
MAX_MEMORY_GROWTH = 1.25
MAX_TIME_GROWTH_PER_ROW = 1.1


def write_inputs(folder: Path, rows: int) -> None:
    """Random 8-letter words: of 2 x 10^11 spellings, hardly one comes twice."""
    letters = bytes(ord(string.ascii_lowercase[byte % 26]) for byte in range(256))
    source = random.Random(0)

    def sentence() -> str:
        words = (source.randbytes(8).translate(letters) for _ in range(WORDS_PER_SENTENCE))
        return b" ".join(words).decode()

    with open(folder / "pairs.csv", "w") as pairs, open(folder / "texts.txt", "w") as texts:
        pairs.write("sentence1,sentence2\n")
        for _ in range(rows):
            pairs.write(f"{sentence()},{sentence()}\n")
            texts.write(f"{sentence()}\n")


def commands(folder: Path) -> dict[str, list[object]]:
    pairs, texts, vectors = folder / "pairs.csv", folder / "texts.txt", folder / "texts.npy"
    hits = folder / "hits.csv"
    return {
        "score": ["--input", pairs, "--output", folder / "scores.csv"],
        "encode": ["--input", texts, "--output", vectors],
        "search": ["a query", "--corpus", texts, "--vectors", vectors, "--output", hits],
    }


def measure(arguments: list[object]) -> tuple[float, float]:
    """Peak resident MiB, and seconds with start-up included."""
    command = [sys.executable, "-m", "hmlgsn_fast", *map(str, arguments)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * unit / 2**20, time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", nargs=2, type=int, default=[100_000, 1_000_000])
    parser.add_argument("--model", default="en-small", help="(default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print each command's cells as JSON")
    args = parser.parse_args()
    flags = ["--quiet", "--device", "cpu", "--model", args.model]

    results: dict[str, list[tuple[float, float]]] = {}
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(Path(folder), rows)
            for name, arguments in commands(Path(folder)).items():
                results.setdefault(name, []).append(measure([name, *arguments, *flags]))

    few, many = args.rows
    header = [f"{few:,} rows", f"{many:,} rows", "memory", "time"]
    lines, is_bounded = {}, True
    for name, (small, large) in results.items():
        memory, seconds = large[0] / small[0], large[1] / small[1]
        cells = (f"{mib:.0f} MiB, {elapsed:.1f} s" for mib, elapsed in (small, large))
        lines[name] = [*cells, f"{memory:.2f}x", f"{seconds:.1f}x"]
        is_bounded &= memory <= MAX_MEMORY_GROWTH
        is_bounded &= seconds <= MAX_TIME_GROWTH_PER_ROW * many / few
    if args.json:
        print(
            json.dumps({name: dict(zip(header, line, strict=True)) for name, line in lines.items()})
        )
    else:
        threads = os.environ.get("OMP_NUM_THREADS", "unset")
        print(f"{platform.machine()}, {os.cpu_count()} cores, OMP_NUM_THREADS {threads}\n")
        print(table(["command", *header], ([f"`{name}`", *line] for name, line in lines.items())))
    return 0 if is_bounded else 1


if __name__ == "__main__":
    sys.exit(main())
