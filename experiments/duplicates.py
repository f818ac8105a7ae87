"""What `dedupe` drops from Abt-Buy's product names, and from CLINC150's and HWU64's requests."""

from unittest import mock

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.inference import duplicates

from .datasets import ABT_BUY, Datasets
from .publishing import Results, publish

THRESHOLD = 0.9


def paraphrases(model: SentenceSimilarity, rows: list[list[str]]) -> set[int]:
    """The requests that join one of their own intent."""
    groups = model.duplicates([text for text, _ in rows], THRESHOLD)
    return {at for kept, *others in groups for at in others if rows[at][1] == rows[kept][1]}


def measure(data: Datasets, dev: bool) -> Results:
    model, requests = SentenceSimilarity.load(), []
    sets = {
        "CLINC150": data.clinc["val" if dev else "test"],
        "HWU64": data.hwu64["valid" if dev else "test"],
    }
    for name, rows in sets.items():
        with mock.patch.object(duplicates, "without_shared_passages", return_value=None):
            by_score = paraphrases(model, rows)
        still = by_score & paraphrases(model, rows)
        requests.append(
            {"set": name, "rows": len(rows), "by_score": len(by_score), "still": len(still)}
        )

    names = list(dict.fromkeys(abt for split in ABT_BUY for abt, _, _ in data.abt_buy(split)))
    found = (
        model.duplicates(names),
        model.duplicates(names, THRESHOLD),
        model.duplicates(names, THRESHOLD, any_numbers=True),
    )
    dropped = [sum(len(group) - 1 for group in groups) for groups in found]
    return {"requests": requests, "products": [len(names), *dropped]}


def blocks(results: Results) -> dict[str, str]:
    header = ("", "requests", "joined by the whole score", "of those, still joined")
    rows = (
        [
            run["set"],
            f"{run['rows']:,}",
            str(run["by_score"]),
            f"{run['still'] / run['by_score']:.0%}",
        ]
        for run in results["requests"]
    )
    note = (
        "\nOf Abt's {:,} different product names, `dedupe` drops {:,} by default, {:,} with that "
        "threshold,\nand {:,} with `--any-numbers` too.\n"
    )
    return {"duplicates": table(header, rows) + note.format(*results["products"])}


if __name__ == "__main__":
    publish("duplicates", __doc__, measure, blocks)
