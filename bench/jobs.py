"""One query on an index, and deduplication, beside the NumPy products that each has to do."""

import argparse
import platform
import random
import resource
import sys
import time
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from tokenizers import Tokenizer

from experiments.publishing import RESULTS, update_page, write_results
from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.diagnostics.benchmark import OURS, Benchmark, Candidate, duration
from hmlgsn_fast.inference.duplicates import KEPT_ROWS, NEW_ROWS
from hmlgsn_fast.text.default_source import TOKENIZER_FILE, checked_file

THRESHOLD = 0.9


def made_up_texts(count: int) -> list[str]:
    """Ten common words each. A tenth of the texts are an earlier one and a full stop."""
    tokens = Tokenizer.from_file(str(checked_file(TOKENIZER_FILE))).get_vocab()
    starts = [token[1:] for token in sorted(tokens, key=tokens.__getitem__) if token[0] == "\u2581"]
    words = [word for word in starts if word.isascii() and word.islower()][:5000]
    rng = random.Random(0)
    texts: list[str] = []
    for number in range(count):
        is_repeat = number % 10 == 9
        texts.append(rng.choice(texts) + "." if is_repeat else " ".join(rng.sample(words, 10)))
    return texts


def one_query(model: SentenceSimilarity, count: int) -> dict[str, Any]:
    query, *corpus = made_up_texts(count + 1)
    index, vectors = model.index(corpus), model.encode(corpus, normalize=True)
    candidates = {
        OURS: Candidate(lambda: index.search(query), outputs=None),
        "numpy": Candidate(lambda: vectors @ model.encode(query)[0], outputs=None),
    }
    timings = Benchmark(candidates).run(rounds=15)
    return {"texts": count, "seconds": timings.median(OURS), "numpy": timings.median("numpy")}


def deduplication(model: SentenceSimilarity, count: int) -> dict[str, Any]:
    texts, began = made_up_texts(count), time.perf_counter()
    groups = model.duplicates(texts, THRESHOLD)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    is_kept = np.ones(count, bool)
    is_kept[[position for group in groups for position in group[1:]]] = False

    # Each run of texts against itself and the texts kept before it, into memory that is reused.
    vectors = model.encode(texts, normalize=True)
    kept, out = vectors[is_kept], np.zeros(NEW_ROWS * KEPT_ROWS, np.float32)
    began = time.perf_counter()
    for start in range(0, count, NEW_ROWS):
        rows, earlier = vectors[start : start + NEW_ROWS], kept[: is_kept[:start].sum()]
        for block in [rows, *np.split(earlier, range(KEPT_ROWS, len(earlier), KEPT_ROWS))]:
            tile = out[: len(rows) * len(block)].reshape(len(rows), len(block))
            np.matmul(rows, block.T, out=tile)
    return {
        "texts": count,
        "kept": len(kept),
        "seconds": seconds,
        "numpy": time.perf_counter() - began,
        "peak_bytes": peak * (1 if sys.platform == "darwin" else 1024),
    }


def report(results: dict[str, Any]) -> str:
    query, dedupe = results["query"], results["deduplication"]
    rows = [
        (name, duration(r["seconds"]), duration(r["numpy"]), f"{r['seconds'] / r['numpy']:.2f}")
        for name, r in (
            (f"one query on {query['texts']:,} texts; `encode` and a product", query),
            (f"deduplicating {dedupe['texts']:,} texts; its products alone", dedupe),
        )
    ]
    return (
        table(("job; NumPy's part of it", "time", "NumPy's time", "ratio"), rows)
        + f"\nOn one thread of {results['machine']}. Deduplication includes encoding, and the "
        f"process peaked at {dedupe['peak_bytes'] / 1e6:,.0f} MB.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.jobs", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="deduplicate less, and write nothing")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        model = SentenceSimilarity.load("en-small")
        results = {
            "machine": f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}",
            "numpy": np.__version__,
            "query": one_query(model, 10_000),
            "deduplication": deduplication(model, 20_000 if args.quick else 100_000),
        }
    print(report(results))
    if not args.quick:
        write_results(RESULTS / "jobs.json", results)
        update_page("routing-and-duplicates.md", {"jobs": report(results)})


if __name__ == "__main__":
    main()
