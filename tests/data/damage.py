def damaged(data, random):
    """Return a copy with bytes cut off, dropped, repeated, overwritten or inserted."""
    start = random.randrange(len(data))
    stop = start + random.choice([1, 1, 2, 4, 16])
    junk = random.choice([random.randbytes(stop - start), b'"', b"\n", b"\0", b"\xff\xff\xff\x7f"])
    return random.choice(
        [
            data[:start],
            data[:start] + data[stop:],
            data[:stop] + data[start:],
            data[:start] + junk + data[start + len(junk) :],
            data[:start] + junk + data[start:],
        ]
    )
