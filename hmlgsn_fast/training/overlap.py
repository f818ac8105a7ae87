"""Finding the same sentence or pair in two sets, whatever its case, spacing and punctuation."""

import base64
import hashlib
import re
from collections.abc import Iterable
from typing import Any

from hmlgsn_fast.data import Pair

NOT_LETTERS = re.compile(r"[\W_]+")

# A model remembers its training pairs as short hashes in its history, under this key.
HISTORY_KEY = "training_pair_hashes"
HASH_BYTES = 6
MAX_HASHES = 50_000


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


def with_hashes(pairs: Iterable[Pair], history: dict[str, Any]) -> str:
    """These pairs and those that `history` remembers. Past the limit, a fair sample of them."""
    hashes = sorted(_stored_hashes(history) | set(map(pair_hash, pairs)))[:MAX_HASHES]
    return base64.b64encode(b"".join(hashes)).decode()


def count_seen(pairs: Iterable[Pair], history: dict[str, Any]) -> int:
    hashes = _stored_hashes(history)
    return sum(pair_hash(pair) in hashes for pair in pairs) if hashes else 0


def _stored_hashes(history: dict[str, Any]) -> set[bytes]:
    joined = base64.b64decode(history.get(HISTORY_KEY, ""))
    return {joined[start : start + HASH_BYTES] for start in range(0, len(joined), HASH_BYTES)}
