"""`score` and `encode` in two real processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from hmlgsn_fast._support import chunks
from hmlgsn_fast.cli import sharding

# Runs several commands in each rank, since starting torch takes longer than any of them.
RANK = """
import json, os, sys
from hmlgsn_fast._support import chunks
from hmlgsn_fast.cli import main
from hmlgsn_fast.model.encoder import Encoder

chunks.MAX_ITEMS = 5
encode, counts, statuses = Encoder.encode, [], []

def counted(self, texts):
    counts[-1] += len(texts)
    return encode(self, texts)

Encoder.encode = counted
for port, command in json.loads(sys.argv[1]):
    os.environ["MASTER_PORT"] = str(port)
    counts.append(0)
    statuses.append(main([*command.split(), "--model", "model", "--device", "cpu"]))
print(json.dumps([statuses, counts]))
"""


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports


def run_ranks(commands):
    """For each rank: the status of each command, and how many texts it encoded there."""
    plan = json.dumps(list(zip(free_ports(len(commands)), commands, strict=True)))
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, plan],
            env={**os.environ, **group, "RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        return [json.loads(rank.communicate(timeout=300)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def test_two_ranks_share_the_work_and_write_what_one_process_does(hmlgsn, model, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_ITEMS", 5)
    Path("one.csv").write_text("sentence1,sentence2\na man,a dog\n")
    Path("bad.csv").write_text(Path("pairs.csv").read_text() + "a,b,high\n")
    working = [
        "score -i pairs.csv -o {}.csv",  # 7 chunks: the last round is uneven
        "score -i one.csv -o {}-one.csv",  # nothing at all for rank 1
        "encode -i corpus.txt -o {}.npy",
    ]
    failing = ["score -i bad.csv -o never.csv", "score -i pairs.csv -o absent/never.csv"]
    first, second = run_ranks([command.format("two") for command in working] + failing)

    assert first[0] == second[0] == [0, 0, 0, 2, 2]
    assert (first[1][:3], second[1][:3]) == ([34, 2, 7], [30, 0, 5])
    for command in working:
        hmlgsn(*command.format("single").split(), "--model", "model", "--device", "cpu")
        output = command.split()[-1]
        assert Path(output.format("two")).read_bytes() == Path(output.format("single")).read_bytes()
    assert not Path("never.csv").exists()


@pytest.mark.parametrize("command", ["score", "encode"])
def test_ranks_cannot_share_standard_input(hmlgsn, model, monkeypatch, command):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "0")
    status, _, err = hmlgsn(command, "--input", "-")
    assert status == 2
    assert "must be a file" in err


@pytest.mark.parametrize("failing", ["nothing", "reading", "working"])
def test_with_threads_the_chunks_before_a_failure_are_written_in_order(threads, failing):
    def chunks():
        yield from range(5)
        if failing == "reading":
            raise ValueError(failing)
        yield from range(5, 9)

    def work(chunk):
        if (failing, chunk) == ("working", 5):
            raise ValueError(failing)
        return -chunk

    written = []
    with nullcontext() if failing == "nothing" else pytest.raises(ValueError, match=failing):
        sharding.map_and_write(work, chunks(), written.extend)
    assert written == [(chunk, -chunk) for chunk in range(9 if failing == "nothing" else 5)]
