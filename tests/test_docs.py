"""Runs every example of the README and the docs.

A page's `python` and `console` blocks run in order, in a folder that holds a copy of examples/. In
a `console` block, a line that starts with `$ ` is a command, and any other line must be among what
that command prints: spacing is free, `...` stands for anything, and numbers may be off by 0.005,
or by a tenth of their size where that is less. What cannot run here (a GPU, a download, `make`) is
fenced as `sh` or `text`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hmlgsn_fast
from hmlgsn_fast.cli import main
from tests.models import EXAMPLES

ROOT = EXAMPLES.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def run_command(command, capsys):
    """What it prints. A plain `hmlgsn` command runs in this process, to spare importing torch."""
    words = list(shlex.shlex(command, posix=True, punctuation_chars=True))
    if words[0] == "hmlgsn" and not any(set(word) <= set("|<>&;$*") for word in words):
        capsys.readouterr()
        status = main(shlex.split(command, comments=True)[1:])
        output = "".join(capsys.readouterr())
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        script = f'hmlgsn() {{ python -m hmlgsn_fast "$@"; }}\n{command}'
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
            timeout=600,
        )
        status, output = result.returncode, result.stdout + result.stderr
    assert status == 0, f"$ {command}\n{output}"
    return output


def shows(shown, printed):
    pieces = re.split(rf"({NUMBER})", " ".join(shown.split()))
    texts = (".*?".join(map(re.escape, text.split("..."))) for text in pieces[::2])
    match = re.fullmatch(f"({NUMBER})".join(texts), " ".join(printed.split()))
    return match is not None and all(
        abs(float(ours) - float(theirs)) <= min(0.005, abs(float(ours)) / 10)
        for ours, theirs in zip(pieces[1::2], match.groups(), strict=True)
    )


def run_console(block, capsys):
    before, *entries = re.split(r"^\$ ", block.replace("\\\n", " "), flags=re.MULTILINE)
    assert not before.strip(), f"a console block starts with `$ `, not with {before!r}"
    for entry in entries:
        command, *expected = filter(None, entry.splitlines())
        output = run_command(command, capsys)
        for line in expected:
            found = any(shows(line, printed) for printed in output.splitlines())
            assert found, f"`{command}` does not print {line!r}, but:\n{output}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        if block[1] == "console":
            run_console(block[2], capsys)
        else:
            # Blank lines first, so that a traceback gives the page's own line numbers.
            source = "\n" * text.count("\n", 0, block.start(2)) + block[2]
            exec(compile(source, str(page), "exec"), names)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [("score  0.873 of 2", True), ("score ...", True), ("score 0.86 of 2", False), ("0.87", False)],
)
def test_shown_output_is_really_compared(shown, expected):
    assert shows(shown, "score 0.872531 of 2") == expected


def test_a_small_number_does_not_pass_as_zero():
    assert shows("0.00085", "0.00086")
    assert not shows("0.00085", "0")
    assert not shows("0", "0.004")


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: hmlgsn_fast\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.M)
    assert sorted(listed) == sorted(hmlgsn_fast.__all__)


def anchors(page):
    """As GitHub makes them from headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
