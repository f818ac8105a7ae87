"""Writers of each vector format, made from the formats' descriptions and not from the readers."""

import struct

import numpy as np


def as_text(words, rows, *, header=True, gap=b" ", end=b"\n"):
    lines = [b"%d %d" % rows.shape] if header else []
    for word, row in zip(words, rows, strict=True):
        lines.append(gap.join([word, *(repr(float(x)).encode() for x in row)]))
    return end.join(lines) + end


def as_word2vec(words, rows, *, end=b"\n"):
    entries = (
        w + b" " + row.astype("<f4").tobytes() + end for w, row in zip(words, rows, strict=True)
    )
    return b"%d %d\n" % rows.shape + b"".join(entries)


def as_fasttext(words, matrix, *, ngrams=(2, 3), quantised=False, labels=()):
    """`matrix` has a row for each word, then one for each bucket."""
    dim, buckets = matrix.shape[1], len(matrix) - len(words)
    parts = [
        struct.pack(
            "<2i12id", 793712314, 12, dim, 5, 5, 1, 5, 1, 2, 2, buckets, *ngrams, 100, 1e-4
        ),
        struct.pack("<3i2q", len(words) + len(labels), len(words), len(labels), 99, -1),
        *(entry + b"\0" + struct.pack("<qb", 1, entry in labels) for entry in (*words, *labels)),
        struct.pack("<?2q", quantised, *matrix.shape) + matrix.astype("<f4").tobytes(),
        struct.pack("<?2q", False, len(words), dim) + bytes(4 * len(words) * dim),
    ]
    return b"".join(parts)


def ngram_rows(word, buckets, ngrams=(2, 3)):
    """The rows of a word's n-grams, by FNV-1a over signed bytes."""
    marked, rows = f"<{word}>", []
    for n in range(ngrams[0], ngrams[1] + 1):
        for ngram in (marked[start : start + n] for start in range(len(marked) - n + 1)):
            value = 2166136261
            for byte in np.frombuffer(ngram.encode(), np.int8).tolist():
                value = (value ^ byte % 2**32) * 16777619 % 2**32
            if ngram not in ("<", ">"):
                rows.append(buckets[value % len(buckets)])
    return rows


def random_rows(count, dim, seed=0):
    return np.random.default_rng(seed).normal(size=(count, dim)).astype(np.float32)
