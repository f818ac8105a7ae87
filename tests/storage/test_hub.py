"""Hub names, through the real client, against a mock of the Hub on loopback."""

import hashlib
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.model.parts import load_model, save_model
from hmlgsn_fast.text import default_source
from tests.models import same_weights, tiny_parts

COMMITS = {"main": "a" * 40, "first": "b" * 40}
TOKENIZER_ON_THE_HUB = "bf467c9e0f536bda271283c6ef85eb1a943e3196b621c8a912d64953b205df83"


class MockHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        revision, _, name = self.path.removeprefix(f"/{self.server.name}/resolve/").partition("/")
        commit = COMMITS.get(revision, revision)
        path = self.server.root / commit / name
        found = commit in COMMITS.values() and path.is_file()
        body = path.read_bytes() if found else b""
        self.send_response(200 if found else 404)
        if found:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        else:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockHub)
    server.name, server.root, server.paths = "owner/model", tmp_path / "hub", []
    for seed, commit in enumerate(COMMITS.values()):
        save_model(tiny_parts(seed), server.root / commit)
        (server.root / commit / "pytorch_model.bin").write_text("never fetched")
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_name_loads_and_only_the_models_files_are_fetched(hub):
    assert same_weights(load_model("owner/model"), tiny_parts(0))
    assert {Path(path).suffix for path in hub.paths} == {".json", ".safetensors"}


def test_a_revision_can_be_named(hub):
    assert same_weights(load_model("owner/model@first"), tiny_parts(1))


def test_a_fetched_model_loads_offline(hub, monkeypatch):
    load_model("owner/model")
    hub.paths.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert same_weights(load_model("owner/model"), tiny_parts(0))
    assert hub.paths == []


def test_an_unknown_name_says_that_both_places_were_tried(hub):
    with pytest.raises(OSError, match=r"not a folder here.*Hub"):
        load_model("owner/absent")


def test_local_paths_stay_off_the_network(hub):
    save_model(tiny_parts(5), "owner/model")
    assert same_weights(load_model("owner/model"), tiny_parts(5))
    for source in ("owner/slip", "./other/model", "a/b/c", "model", Path("other/model")):
        with pytest.raises(FileNotFoundError):
            load_model(source)
    assert hub.paths == []


@pytest.fixture
def without_wordllama(hub, tmp_path, monkeypatch):
    """A bundled model's vectors, from before the package's files moved to the Hub."""
    expected = SentenceSimilarity.load("en-small").encode(["A dog runs."])
    hub.name = "dleemiller/word-llama-l2-supercat"
    for name in default_source.CHECKSUMS:
        shutil.copy(default_source.checked_file(name), hub.root / COMMITS["main"])
    tokenizer = hub.root / COMMITS["main"] / Path(default_source.TOKENIZER_FILE).name
    tokenizer.write_bytes(tokenizer.read_bytes().replace(b"\r", b"").removesuffix(b"\n"))
    assert hashlib.sha256(tokenizer.read_bytes()).hexdigest() == TOKENIZER_ON_THE_HUB
    monkeypatch.setitem(sys.modules, "wordllama", None)
    monkeypatch.setenv("HMLGSN_CACHE", str(tmp_path / "ours"))
    default_source.default_source.cache_clear()
    yield expected
    default_source.default_source.cache_clear()


def test_without_wordllama_its_files_are_fetched_once(hub, without_wordllama):
    for is_first in (True, False):
        actual = SentenceSimilarity.load("en-small").encode(["A dog runs."])
        assert (actual == without_wordllama).all()
        assert len(set(hub.paths)) == 2 * is_first
        hub.paths.clear()
        default_source.default_source.cache_clear()


def test_the_tokeniser_may_have_the_line_ends_of_windows(hub, without_wordllama):
    path = hub.root / COMMITS["main"] / Path(default_source.TOKENIZER_FILE).name
    path.write_text(path.read_text("utf-8") + "\n", "utf-8", newline="\r\n")
    assert (SentenceSimilarity.load("en-small").encode(["A dog runs."]) == without_wordllama).all()


@pytest.mark.parametrize("name", default_source.CHECKSUMS)
def test_other_files_under_the_same_names_are_refused(hub, without_wordllama, name):
    (hub.root / COMMITS["main"] / Path(name).name).write_text("another")
    with pytest.raises(OSError, match="expected checksum; delete it, or replace it"):
        SentenceSimilarity.load("en-small")
