"""The figures as data: saving a run, and merging it into the published ones."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from experiments.publishing import Results, filled, read_json, write, write_results
from hmlgsn_fast.diagnostics.machine import describe_machine

from . import plots, report

ROOT = Path(__file__).parents[1]
PUBLISHED = Path("bench/results.json")
PAGES = ("README.md", "docs/performance.md")
_PEERS = ("onnxruntime", "openvino", "numpy", "model2vec", "wordllama", "sentence-transformers")


def machine(quick: bool) -> str:
    """A quick run counts as another machine's, so that its rows never join real ones."""
    parts = [describe_machine()]
    for name in _PEERS:
        with suppress(PackageNotFoundError):
            parts.append(f"{name} {version(name)}")
    return "A quick run, whose times mean nothing, on " * quick + ", ".join(parts)


def load(root: Path) -> Results:
    return read_json(root / PUBLISHED)


def merged(old: Results | None, new: Results, order: Sequence[tuple[str, str]]) -> Results:
    """`new`, with the other rows of `old` if those are from the same machine and still exist."""
    kept = old["rows"] if old and old["machine"] == new["machine"] else []
    rows = {(row["table"], row["row"]): row for row in (*kept, *new["rows"])}
    return {"machine": new["machine"], "rows": [rows[key] for key in order if key in rows]}


def save(results: Results, folder: Path) -> None:
    write_results(folder / "bench.json", results)
    write(folder / "bench.md", report.tables(results).encode())
    plots.draw(results, folder)


def publish(results: Results, root: Path) -> None:
    write_results(root / PUBLISHED, results)
    blocks = report.blocks(results)
    for page in PAGES:
        write(root / page, filled((root / page).read_text(encoding="utf-8"), blocks).encode())
    plots.draw(results, root / "docs")
