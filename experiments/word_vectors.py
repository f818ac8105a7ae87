"""Write 300-wide English word vectors as a word2vec binary file.

They stand in for the papers' fastText and word2vec vectors. The source is spaCy's en_core_web_lg
(vectors by Explosion, CC0), which micromamba gets from conda-forge.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgpack
import numpy as np

from hmlgsn_fast._support.files import atomic_file

PACKAGE = "spacy-model-en_core_web_lg=3.8"

_MIX, _MASK = 0xC6A4A7935BD1E995, 2**64 - 1


def spacy_key(word: bytes) -> int:
    """MurmurHash64A with seed 1, by which spaCy finds a word's row."""
    key = 1 ^ len(word) * _MIX & _MASK
    for start in range(0, len(word), 8):
        chunk = word[start : start + 8]
        value = int.from_bytes(chunk, "little")
        if len(chunk) == 8:
            value = value * _MIX & _MASK
            value = (value ^ value >> 47) * _MIX & _MASK
        key = (key ^ value) * _MIX & _MASK
    key = (key ^ key >> 47) * _MIX & _MASK
    return key ^ key >> 47


def install_model(prefix: Path) -> Path:
    """Install the model without spaCy, and return its `vocab` folder."""
    if shutil.which("micromamba") is None:
        raise OSError("micromamba is not installed; give --vocab, or use word vectors of your own")
    create = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge", "--no-deps"]
    subprocess.run([*create, PACKAGE], check=True)
    return next(prefix.rglob("key2row")).parent


def convert(vocab: Path, out: Path) -> int:
    """Write each lower-cased word with its own vector, else that of a capitalised spelling."""
    table = np.load(vocab / "vectors", mmap_mode="r")
    rows = msgpack.unpackb((vocab / "key2row").read_bytes(), strict_map_key=False)
    strings = json.loads((vocab / "strings.json").read_text(encoding="utf-8"))
    found: dict[str, int] = {}
    for word in sorted(strings, key=lambda word: word != word.lower()):
        row = rows.get(spacy_key(word.encode()))
        if row is not None and word.split() == [word]:
            found.setdefault(word.lower(), row)

    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(out) as file:  # make would take a cut file for a finished one
        file.write(f"{len(found)} {table.shape[1]}\n".encode())
        for word, row in sorted(found.items(), key=lambda item: item[1]):
            file.write(word.encode() + b" " + table[row].astype("<f4").tobytes() + b"\n")
    return len(found)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.word_vectors", description=__doc__)
    parser.add_argument("out", type=Path, help="the file to write")
    parser.add_argument("--vocab", type=Path, help="the vocab folder of an installed spaCy model")
    args = parser.parse_args(argv)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            count = convert(args.vocab or install_model(Path(scratch, "model")), args.out)
    except (OSError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")
    print(f"{count:,} words written to {args.out}")


if __name__ == "__main__":
    main()
