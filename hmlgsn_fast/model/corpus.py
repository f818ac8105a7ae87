"""A corpus as blocks of texts and their points: encoded now, or from vectors that were saved."""

import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from hmlgsn_fast._support.chunks import chunked
from hmlgsn_fast._support.files import StrPath
from hmlgsn_fast.inference import distances
from hmlgsn_fast.inference.search import with_array_rows
from hmlgsn_fast.migrations.saved_vectors import encoded_again
from hmlgsn_fast.model.encoder import Encoder
from hmlgsn_fast.model.parts import ModelParts, find_bundled
from hmlgsn_fast.storage.vectors import Block, origin_of, with_saved_vectors
from hmlgsn_fast.text.normalize import check_ordered
from hmlgsn_fast.text.scripts import has_lacking_script

Vectors = StrPath | NDArray[np.floating]


def prepared_blocks(
    encoder: Encoder, corpus: Iterable[str], vectors: Vectors | None
) -> Iterator[Block]:
    chunks = chunked(_streamed(corpus), len)
    blocks: Iterable[Block]
    if vectors is None:
        blocks = ((texts, encoder.encode(texts)) for texts in chunks)
    elif isinstance(vectors, str | os.PathLike):
        blocks = _saved_blocks(encoder, chunks, vectors)
    else:
        width = encoder.parts.config.output_size
        blocks = with_array_rows(np.asarray(vectors), chunks, width=width)
    return ((texts, distances.prepared(rows, encoder.metric)) for texts, rows in blocks)


def bundled_maker(path: StrPath) -> ModelParts | None:
    """The bundled model that a file of vectors came from."""
    fingerprint = origin_of(path).model
    return find_bundled(lambda parts: parts.fingerprint() == fingerprint)


def _saved_blocks(
    encoder: Encoder, chunks: Iterable[Sequence[str]], path: StrPath
) -> Iterator[Block]:
    parts, origin = encoder.parts, origin_of(path)
    if origin.model != parts.fingerprint():
        maker = bundled_maker(path)
        raise ValueError(
            f"{path} was encoded by another model{f', {maker.origin[0]}' if maker else ''}; "
            "search with that model, or run `hmlgsn encode` again with this one"
        )
    if origin.normalized and encoder.metric != "cosine":
        raise ValueError(
            f"{path} holds normalised vectors, which only a cosine model can search; "
            "run `hmlgsn encode` again without --normalize"
        )
    blocks = with_saved_vectors(path, chunks, width=parts.config.output_size)
    if origin.hashed_scripts == parts.lexicon.hashes_scripts:
        return blocks
    return encoded_again(blocks, is_stale=has_lacking_script, encode=encoder.encode)


def _streamed(corpus: Iterable[str]) -> Iterator[str]:
    check_ordered(corpus, "corpus")
    for position, text in enumerate(corpus):
        if not isinstance(text, str):
            raise TypeError(f"corpus[{position}] is of type {type(text).__name__}; expected a str")
        yield text
