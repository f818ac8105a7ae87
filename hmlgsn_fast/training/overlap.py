"""Finding the same sentence or pair in two sets, whatever its case, spacing and punctuation."""

import base64
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from hmlgsn_fast.data import Pair
from hmlgsn_fast.model.parts import ModelParts
from hmlgsn_fast.storage.folder import BUNDLED, BUNDLED_NAMES

NOT_LETTERS = re.compile(r"[\W_]+")

HASH_BYTES = 6
# In a bundled model's folder: the hashes of its training pairs, which are public data, in base64.
PUBLIC_PAIRS = "training-pairs.txt"


def sentence_key(text: str) -> str:
    return NOT_LETTERS.sub("", text.casefold()) or text


def pair_hash(pair: Pair) -> bytes:
    """The same for both orders of a pair."""
    key = "\n".join(sorted((sentence_key(pair.left), sentence_key(pair.right))))
    return hashlib.blake2b(key.encode(errors="replace"), digest_size=HASH_BYTES).digest()


def without(pairs: Iterable[Pair], others: Iterable[Pair]) -> list[Pair]:
    """The pairs that are not among the others."""
    taken = set(map(pair_hash, others))
    return [pair for pair in pairs if pair_hash(pair) not in taken]


def count_seen(pairs: Iterable[Pair], parts: ModelParts) -> int:
    """Those that this process trained the model on, or that its bundled base was trained on."""
    hashes = parts.seen_pairs | _public_hashes(parts.origin[0])
    return sum(pair_hash(pair) in hashes for pair in pairs) if hashes else 0


def write_public_pairs(pairs: Iterable[Pair], folder: Path) -> None:
    joined = b"".join(sorted(set(map(pair_hash, pairs))))
    (folder / PUBLIC_PAIRS).write_bytes(base64.b64encode(joined) + b"\n")


def _public_hashes(name: str) -> set[bytes]:
    if name not in BUNDLED_NAMES:
        return set()
    joined = base64.b64decode((BUNDLED / name / PUBLIC_PAIRS).read_bytes())
    return {joined[start : start + HASH_BYTES] for start in range(0, len(joined), HASH_BYTES)}
