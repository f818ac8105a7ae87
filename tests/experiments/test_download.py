"""`make data`, against git repositories on the local disk."""

import hashlib
import os
import shutil

import pytest

from experiments import download
from experiments.download import DATA_SETS, git

pytestmark = pytest.mark.skipif(shutil.which("git") is None, reason="needs git")

FILES = {"train.tsv": b"a\tb\t1\r\n", "2013/test.bin": bytes(range(256))}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    return tmp_path / "mirror"


@pytest.fixture
def run(mirror, tmp_path):
    options = ["--data", str(tmp_path / "data"), "--base-url", mirror.as_uri()]
    return lambda *more: download.main([*options, *more])


@pytest.fixture
def tiny(mirror, monkeypatch):
    source = {"repository": "owner/name", "folder": "sets/tiny", "files": list(FILES)}
    publish(mirror, source, {**FILES, "unwanted.txt": b"x"})
    checksum = hashlib.sha256(b"".join(FILES.values())).hexdigest()
    data_set = {"credit": "a credit", "sources": [source], "sha256": checksum}
    monkeypatch.setattr(download, "DATA_SETS", {"tiny": data_set})
    return data_set


def publish(mirror, source, files):
    repository = mirror / source["repository"]
    for name, content in files.items():
        path = repository / source["folder"] / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    git("-C", repository, "init")
    git("-C", repository, "config", "uploadpack.allowFilter", "true")
    git("-C", repository, "add", ".")
    git("-C", repository, "-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m.")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_listed_files_arrive_unchanged_and_are_fetched_once(
    tiny, run, mirror, tmp_path, capsys
):
    assert run() == 0
    assert "a credit" in capsys.readouterr().out
    shutil.rmtree(mirror)
    assert run() == 0
    assert contents(tmp_path / "data/tiny") == FILES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"repository": "owner/gone"}, "owner/gone"),
        ({"files": ("train.tsv", "absent.tsv")}, "absent.tsv"),
        ({"files": ("train.tsv", "unwanted.txt")}, "have changed"),
    ],
)
def test_a_set_that_fails_leaves_nothing_and_spares_the_rest(
    tiny, run, tmp_path, monkeypatch, capsys, change, message
):
    broken = tiny | {"sources": [tiny["sources"][0] | change]}
    monkeypatch.setattr(download, "DATA_SETS", {"broken": broken, "tiny": tiny})
    assert run() == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: broken: ")
    assert message in line
    assert os.listdir(tmp_path / "data") == ["tiny"]


@pytest.mark.parametrize("name", DATA_SETS)
def test_the_checksums_are_those_of_the_data_under_test(public_data, run, mirror, tmp_path, name):
    folder, expected = public_data(name) / name, {}
    for source in DATA_SETS[name]["sources"]:
        files = {file: (folder / file).read_bytes() for file in source["files"]}
        publish(mirror, source, files)
        expected |= files
    assert run("--only", name) == 0
    assert contents(tmp_path / "data" / name) == expected
