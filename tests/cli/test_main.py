"""What all commands share: help, exit status, messages and closed pipes."""

import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hmlgsn_fast import SentenceSimilarity, __version__, available_backends
from hmlgsn_fast._support import chunks
from hmlgsn_fast.cli import COMMANDS, info, main
from hmlgsn_fast.cli.terminal import progress_bar, reporting
from hmlgsn_fast.ops.backends.cpu import instruction_set
from tests.models import tiny_parts

PROGRAM = [sys.executable, "-m", "hmlgsn_fast"]


def test_help_imports_nothing_heavy():
    script = f"""
import contextlib, sys
from hmlgsn_fast.cli import main
for command in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
print(sorted({{"torch", "numpy", "nltk", "tokenizers", "tqdm"}} & sys.modules.keys()))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.count("usage: hmlgsn") == len(COMMANDS) + 1
    assert output.endswith("\n[]\n")


def test_scoring_imports_no_compiler_or_training_code():
    """Each of these would add from a third of a second to two seconds to every command."""
    script = """
import sys
from hmlgsn_fast.cli import main
main(["score", "a", "b", "--device", "cpu"])
print(sorted({"torch._dynamo", "sympy", "nltk", "hmlgsn_fast.training"} & sys.modules.keys()))
"""
    score, imported = subprocess.check_output(
        [sys.executable, "-c", script], text=True
    ).splitlines()
    assert 0 <= float(score) <= 1
    assert imported == "[]"


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"hmlgsn {__version__}\n"


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("", "COMMAND"),
        ("frobnicate", "frobnicate"),
        ("score one", "two sentences"),
        ("score a b --input pairs.csv", "two sentences"),
        ("score a b --unknown", "--unknown"),
        ("score a b --model absent", "absent"),
        ("score a b --model pairs.csv", "is a file"),
        ("score a b --device tpu", "tpu"),
        ("score a b --device cuda:99", "cuda:99"),
        ("score --input absent.csv", "absent.csv"),
        ("score --input model", "model"),
        ("score --input pairs.csv --encoding klingon", "klingon"),
        ("score --input pairs.csv --output absent/out.csv", os.path.join("absent", "out.csv")),
        ("score --input pairs.csv --output model", "is a folder"),
        ("score --input pairs.csv --output ./pairs.csv", "also an input"),
        ("score a b --model model --output model/hmlgsn.json", "also an input"),
        ("encode", "--input"),
        ("encode a --output out.csv", ".npy"),
        ("search a", "--corpus"),
        ("search a --corpus corpus.npy", "--vectors"),
        ("search a --corpus corpus.txt -k 0", "1 or more"),
        ("search a --corpus corpus.txt --vectors pairs.csv", "hmlgsn encode"),
        ("search a --corpus corpus.txt --output corpus.txt", "also an input"),
        ("search --input - --corpus -", "standard input"),
        ("explain a b --plot out.bmp", ".png"),
        ("export --model model --output model/network.safetensors", "also an input"),
    ],
)
def test_bad_input_is_one_line_and_status_2_and_changes_no_file(hmlgsn, model, command, names):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    status, out, err = hmlgsn(*command.split())
    assert (status, out) == (2, "")
    [line] = err.splitlines()
    assert line.startswith("hmlgsn: error: ")
    assert names in line
    assert files() == before


def test_a_message_cannot_drive_the_terminal(hmlgsn, model):
    err = hmlgsn("score", "--input", "a\x1b[2J\nb.csv").err
    assert "a\\x1b[2J b.csv" in err


def test_a_missing_extra_is_named(hmlgsn, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, _, err = hmlgsn("explain", "a", "b", "--plot", "out.png")
    assert status == 2
    assert "hmlgsn_fast[plot]" in err


def test_every_cut_text_is_counted_on_standard_error(hmlgsn, model, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_ITEMS", 1)
    long_lines = ("man" + " " * 60_000 + "\n") * 2
    err = hmlgsn("encode", "-q", "-i", "-", "--model", "model", stdin=long_lines).err
    assert err.count("texts cut") == err.count("warning: 2 of 2 texts cut") == 1


def test_kill_unwinds_like_ctrl_c(hmlgsn, monkeypatch):
    stop = signal.SIGBREAK if sys.platform == "win32" else signal.SIGTERM
    monkeypatch.setattr(info, "run", lambda _: signal.raise_signal(stop))
    before = signal.getsignal(stop)
    assert hmlgsn("info") == (130, "", "interrupted\n")
    assert signal.getsignal(stop) == before


@pytest.mark.parametrize(("terminal", "quiet"), [(True, False), (True, True), (False, False)])
def test_progress_shows_on_a_terminal_unless_quiet(capsys, monkeypatch, terminal, quiet):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with reporting(quiet=quiet), progress_bar("working", unit="things"):
        logging.getLogger("hmlgsn_fast.anything").info("a note")
    err = capsys.readouterr().err
    assert ("working" in err) == (terminal and not quiet)
    assert ("a note" in err) == (not quiet)


def test_a_closed_pipe_ends_quietly(model):
    read, write = os.pipe()
    os.close(read)
    command = [*PROGRAM, "score", "--input", "pairs.csv"]
    result = subprocess.run(command, stdout=write, stderr=subprocess.PIPE, timeout=300)
    os.close(write)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(("kind", "encoding"), [("jsonl", "ascii"), ("csv", "latin-1")])
def test_a_piped_table_is_the_same_as_a_file_in_any_locale(hmlgsn, model, kind, encoding):
    Path("accents.csv").write_text("sentence1,sentence2\ncafé,茶 🍵\n", encoding="utf-8")
    arguments = ["score", "--input", "accents.csv", "--model", "model", "--format", kind]
    hmlgsn(*arguments, "--output", "out")
    environment = {**os.environ, "PYTHONIOENCODING": encoding}
    piped = subprocess.check_output([*PROGRAM, *arguments], env=environment, timeout=300)
    assert "茶 🍵" in piped.decode()
    assert piped == Path("out").read_bytes()


def test_info_names_the_backends_and_the_instruction_set(hmlgsn, model):
    facts = json.loads(hmlgsn("info", "--json", "--model", "model", "--device", "cpu").out)
    assert facts["backends"] == available_backends()
    assert (facts["backend"], facts["instruction_set"]) == ("cpu", instruction_set())
    assert facts["network"]["hidden_size"] == 5
    assert f"instruction set  {instruction_set()}\n" in hmlgsn("info").out


def test_a_bugs_type_error_is_not_reported_as_bad_input(hmlgsn, monkeypatch):
    monkeypatch.setattr(info, "run", lambda args: len(None))
    with pytest.raises(TypeError, match="has no len"):
        hmlgsn("info")


@pytest.mark.parametrize("scale", [1e39, 3e38, 1e25])
def test_a_manifest_that_overflows_float32_is_refused(hmlgsn, model, scale):
    SentenceSimilarity(tiny_parts(residual=True, metric="cosine")).save("model")
    manifest = json.loads(Path("model/hmlgsn.json").read_text())
    manifest["lexicon"]["scale"] = scale
    Path("model/hmlgsn.json").write_text(json.dumps(manifest))
    run = hmlgsn("score", "a dog", "the cat", "--model", "model")
    assert (run.status, run.out) == (2, "")
    assert "float32" in run.err.splitlines()[-1]
