"""Write SNLI's sentences, a line each, as unlabelled text for SICK and MSRvid."""

from pathlib import Path

from experiments.bundled import corpora
from experiments.datasets import Datasets
from experiments.publishing import command, parser_of, write
from hmlgsn_fast.training.overlap import sentence_key
from hmlgsn_fast.training.splits import sentences


def captions(datasets: Datasets) -> list[str]:
    """Without any sentence of those sets' dev and test pairs, and, as SICK's, with no full stop."""
    sick, msrvid = datasets.sick, datasets.msrvid
    barred = set(map(sentence_key, sentences(sick.dev, sick.test, msrvid.dev, msrvid.test)))
    rows = corpora.read_one(datasets.folder / "corpora", "snli")
    texts = dict.fromkeys(text.removesuffix(".") for row in rows for text in (row.left, row.right))
    return [text for text in texts if sentence_key(text) not in barred]


def main() -> None:
    parser = parser_of("captions", __doc__)
    parser.add_argument("out", type=Path, help="the file to write")
    with command(parser) as (args, datasets):
        texts = captions(datasets)
        write(args.out, "".join(f"{text}\n" for text in texts).encode())
    print(f"{len(texts):,} sentences written to {args.out}")


if __name__ == "__main__":
    main()
