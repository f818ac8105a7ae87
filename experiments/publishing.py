"""Results as committed JSON, and the tables of the docs that are written from them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hmlgsn_fast._support.files import atomic_file

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(__file__).with_name("results")
BLOCK = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)

Results = dict[str, Any]


def read_json(path: Path) -> Results:
    results: Results = json.loads(path.read_bytes()) if path.exists() else {}
    return results


def write_results(path: Path, results: Results) -> None:
    """A line per entry, and per item of a list, so that a rerun gives a readable diff."""

    def dumps(value: Any) -> str:
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
        return json.dumps(value)

    lines = (f"{json.dumps(name)}: {dumps(results[name])}" for name in sorted(results))
    write(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.write(content)


def filled(page: str, blocks: Mapping[str, str]) -> str:
    """The page with each marked block that `blocks` names written anew."""
    return BLOCK.sub(lambda m: m[1] + blocks[m[2]] + m[3] if m[2] in blocks else m[0], page)


def update_page(name: str, blocks: Mapping[str, str]) -> None:
    write(DOCS / name, filled((DOCS / name).read_text(encoding="utf-8"), blocks).encode())
