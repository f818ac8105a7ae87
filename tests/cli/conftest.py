import io
import shutil
from typing import NamedTuple

import pytest

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.cli import main
from tests.models import EXAMPLES, tiny_parts


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A tiny model, saved as `model` in a working folder that also holds the sample files."""
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    model = SentenceSimilarity(tiny_parts())
    model.save("model")
    return model


@pytest.fixture
def hmlgsn(capsys, monkeypatch):
    """Runs the program in this process."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        return Result(main(list(map(str, arguments))), *capsys.readouterr())

    return run
