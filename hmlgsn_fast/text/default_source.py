"""The default token table and tokeniser: two files of the `wordllama` package, or of its Hub page.

The package is never imported: importing it reconfigures logging.
"""

import functools
import hashlib
import importlib.util
import io
import re
import unicodedata
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from hmlgsn_fast._support.arrays import Files, map_arrays
from hmlgsn_fast._support.files import cache_folder
from hmlgsn_fast._support.hub import fetch
from hmlgsn_fast._support.lazy import lazy

TABLE_FILE = "weights/l2_supercat_256.safetensors"
TOKENIZER_FILE = "tokenizers/l2_supercat_tokenizer_config.json"
CHECKSUMS = {
    TABLE_FILE: "64b47a2dc493cb8e85944076601189739852d7b64e0e1eedcb1937a251cd9fd5",
    TOKENIZER_FILE: "93248f2a9ec36c7b35f700a033d5f36228aae48db61aee31007fa49062cdeb68",
}
_REPOSITORY = "dleemiller/word-llama-l2-supercat"  # where the package itself looks for them
_WORD_START = "\u2581"
_ID = attrgetter("id")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_SCRIPTS_WITH_PIECES = ("LATIN", "CYRILLIC")


class DefaultSource:
    """32,000 tokens of 256 numbers. It falls back on bytes, so no word is ever unseen."""

    cased = False
    knows_every_word = True
    identity = " ".join(CHECKSUMS.values())

    def __init__(self) -> None:
        arrays, _ = map_arrays(checked_file(TABLE_FILE))
        self.table = arrays["embedding.weight"]
        tokenizer: Any = Tokenizer.from_file(str(checked_file(TOKENIZER_FILE)))
        self._is_compiled = hasattr(tokenizer, "compile")  # from tokenizers 1.0 on
        self._model = tokenizer.compile() if self._is_compiled else tokenizer.model
        if hasattr(self._model, "_resize_cache"):  # ours sees each word first
            self._model._resize_cache(0)

    @lazy
    def mean_norm(self) -> float:
        return float(np.linalg.norm(self.table.astype(np.float32), axis=1).mean(dtype=np.float64))

    @lazy
    def known(self) -> NDArray[np.int8]:
        return np.array([_known(self._model.id_to_token(i)) for i in range(len(self.table))], "i1")

    def split(self, word: str) -> list[int]:
        # Neither call starts threads, and both read "<s>" in a text as plain characters.
        if self._is_compiled:
            return self._model.encode(
                word, add_special_tokens=False, encode_special_tokens=True
            ).ids
        return [*map(_ID, self._model.tokenize(_WORD_START + word))]

    def pieces(self, word: str) -> list[str]:
        return list(map(self._model.id_to_token, self.split(word)))

    def unseen_row(self, word: str) -> NDArray[np.float32]:
        raise ValueError(f"{word!r} cannot be unseen: the default tokeniser covers every word")

    def to_stored(self) -> tuple[dict[str, object], Files]:
        return {"kind": "wordllama", "sha256": dict(CHECKSUMS)}, {}


def _known(token: str) -> int:
    """A script with no pieces of its own is spelt in bytes, or in letters that mean nothing."""
    if byte := _BYTE.fullmatch(token):
        return 0 if 0x80 <= int(byte[1], 16) < 0xC0 else -1  # a character counts by its first byte
    letter = next((c for c in token if unicodedata.category(c)[0] in "LM"), None)
    if letter is None:
        return int(token.isdigit())
    return 1 if unicodedata.name(letter, "").startswith(_SCRIPTS_WITH_PIECES) else -1


@functools.cache
def default_source() -> DefaultSource:
    return DefaultSource()


def checked_file(name: str) -> Path:
    """Return the path of one of the two files, having checked its content."""
    package = importlib.util.find_spec("wordllama")
    if package is not None and package.submodule_search_locations:
        path = Path(next(iter(package.submodule_search_locations)), name)
        remedy = "run: pip install --force-reinstall --no-deps wordllama==0.4.0.post1"
    else:
        path = cache_folder() / "wordllama" / Path(name).name
        remedy = (
            f"delete it, or replace it with {name} from any wheel of wordllama 0.4.0.post1 "
            "if a new download is refused too"
        )
        if not path.exists():
            context = f"{path}, a file of the package wordllama, is missing"
            fetch(_REPOSITORY, path.name, context, local_dir=path.parent)
    if not path.is_file():
        raise OSError(f"{path} is missing; {remedy}")
    is_text = name == TOKENIZER_FILE
    with io.BytesIO(_as_packaged(path.read_bytes())) if is_text else path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != CHECKSUMS[name]:
            raise OSError(f"{path} does not have the expected checksum; {remedy}")
    return path


def _as_packaged(text: bytes) -> bytes:
    """The wheel for Windows has that system's line ends, and the Hub's file lacks the last one."""
    return text.replace(b"\r", b"").removesuffix(b"\n") + b"\n"
