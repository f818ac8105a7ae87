"""`hmlgsn explain`"""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING, Any

from hmlgsn_fast._support.printable import aligned
from hmlgsn_fast.cli import options

if TYPE_CHECKING:
    from hmlgsn_fast.model.explain import Explanation, Sentence


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("left", metavar="SENTENCE")
    parser.add_argument("right", metavar="ANOTHER")
    parser.add_argument("--plot", metavar="FILE", help="also draw a heat map: .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    options.add_inference(parser)


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast.cli.heat_map import save_heat_map
    from hmlgsn_fast.model.explain import explain

    explanation = explain(options.load_encoder(args), args.left, args.right)
    if args.plot:
        save_heat_map(explanation, args.plot)
    print(json.dumps(_as_json(explanation)) if args.json else _as_text(explanation))


def _as_json(explanation: Explanation) -> dict[str, Any]:
    local = explanation.local_distances
    return {
        "score": explanation.score,
        "widths": explanation.widths,
        "left": _side_as_json(explanation.left),
        "right": _side_as_json(explanation.right),
        "word_distances": explanation.word_distances.tolist(),
        "local_distances": None if local is None else local.tolist(),
    }


def _side_as_json(sentence: Sentence) -> dict[str, Any]:
    weights = {"weights": sentence.weights.tolist()} if sentence.gates else {}
    return {"words": sentence.words, "wins": sentence.wins.tolist(), **weights}


def _as_text(explanation: Explanation) -> str:
    left, right = explanation.left, explanation.right
    sections = [f"Score {explanation.score:.4f}"]
    for name, matrix in explanation.matrices().items():
        rows = [["", *right.words]]
        for word, distances in zip(left.words, matrix.tolist(), strict=True):
            nearest = min(distances)
            rows.append([word, *(f"{'*' * (d == nearest)}{d:.2f}" for d in distances)])
        sections.append(f"Cosine distance between {name} (* nearest in its row)\n{aligned(rows)}")
    for which, side in (("first", left), ("second", right)):
        if explanation.widths:
            table = aligned(_wins(side, explanation.widths))
            sections.append(f"Groups won by each width, {which} sentence\n{table}")
        if side.gates:
            rows = [["", *side.words]]
            for name, values in zip(side.gates, side.weights.T.tolist(), strict=True):
                rows.append([name, *(f"{value:z.2f}" for value in values)])
            sections.append(
                f"Each word's weight and signed gates, {which} sentence\n{aligned(rows)}"
            )
    return "\n\n".join(sections)


def _wins(sentence: Sentence, widths: tuple[int, ...]) -> list[list[str]]:
    counts = zip(widths, sentence.wins.T, strict=True)
    return [
        ["", *sentence.words],
        *([f"width {width}", *map(str, wins)] for width, wins in counts),
        ["winner", *(str(widths[index]) for index in sentence.wins.argmax(axis=1))],
    ]
