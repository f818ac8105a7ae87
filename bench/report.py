"""The figures as Markdown: every table, and the README's headlines."""

import statistics
from collections import defaultdict
from collections.abc import Iterable

from experiments.publishing import Results
from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.diagnostics.benchmark import OURS, Timings, duration

from . import drop_in, encoder, layer, limits, sweep, text
from .case import Row
from .workloads import LARGE, LONG, ONE, SMALL

TIMES = "\N{MULTIPLICATION SIGN}"
# By file name: the tables that a plot shows, and its description.
PLOTS = {
    "performance.png": (
        (layer.FORWARD, layer.BACKWARD, encoder.FORWARD, encoder.BACKWARD, drop_in.TABLE),
        "Each speed-up over the best peer, as a bar",
    ),
    "sweep.png": ((sweep.TABLE,), "The speed-up over eager torch at each shape of the sweep"),
}


def timings(row: Row) -> Timings:
    return Timings((OURS,), row["seconds"], beside=row["beside"])


def speedup(row: Row) -> float:
    return timings(row).speedup()


def rows_of(results: Results, *titles: str) -> list[Row]:
    return [row for row in results["rows"] if row["table"] in titles]


def summary(row: Row) -> str:
    """One line, to show progress."""
    cells = _cells(row)
    return ", ".join(f"{name} {cell.strip('*')}" for name, cell in cells.items() if name != "work")


def blocks(results: Results) -> dict[str, str]:
    pictures = (
        f"![{description}]({name})\n\n"
        for name, (titles, description) in PLOTS.items()
        if rows_of(results, *titles)
    )
    return {"figures": "".join(pictures) + tables(results), "speed": headlines(results)}


def tables(results: Results) -> str:
    sections = [f"{results['machine']}.\n"]
    for title in dict.fromkeys(row["table"] for row in results["rows"]):
        rows = rows_of(results, title)
        body = _sweep(rows) if title == sweep.TABLE else _table(map(_cells, rows))
        sections.append(f"### {title}\n\n{body}")
    return "\n".join(sections)


def headlines(results: Results) -> str:
    found = {(row["table"], row["row"]): row for row in results["rows"]}

    def grid(header: list[str], lines: dict[str, list[tuple[str, str]]]) -> str:
        cells = (
            [name, *(_times(speedup(found[key])) if key in found else "" for key in keys)]
            for name, keys in lines.items()
            if found.keys() & keys
        )
        return table(header, cells)

    works = (ONE, SMALL, LARGE, LONG)
    header = ["over the best peer", "one sentence", "128, padded", "1,024, padded"]
    papers = {
        name: [*((part.FORWARD, work.name) for work in works), (part.BACKWARD, SMALL.name)]
        for name, part in (("`GroupCNN`", layer), ("`HMLGSN`", encoder))
    }
    drop_ins = {
        name: [(drop_in.TABLE, name + ending) for ending in drop_in.PASSES]
        for name in drop_in.HEADLINES
    }
    parts = [
        f"On {results['machine'].partition(';')[0]}:\n",
        grid([*header, f"64 {TIMES} 128 words", "128, with backward"], papers),
        grid(["over eager torch", "forward", "with backward"], drop_ins),
    ]
    if swept := rows_of(results, sweep.TABLE):
        ratios, worst = [speedup(row) for row in swept], min(swept, key=speedup)
        parts.append(
            f"In a [sweep](docs/performance.md#sweep) of {len(swept)} cases against eager torch, "
            f"the median is {_times(statistics.median(ratios))} and the worst "
            f"{_times(min(ratios))}:\n`{worst['row']}`.\n"
        )
    rates = [(found[key], peer) for key, peer in text.HEADLINES.items() if key in found]
    if rates:
        against = ", and ".join(f"{_times(speedup(row))} {peer}'s" for row, peer in rates)
        rate = rates[0][0]["columns"][text.OUR_RATE]
        parts.append(f"`en-small` encodes {rate} sentences a second. That rate is {against}.\n")
    return "\n".join(filter(None, parts))


def _times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 99.95 else 1 if ratio >= 2 else 2}f}{TIMES}"


def _table(lines: Iterable[dict[str, str]]) -> str:
    lines = list(lines)
    header = list(dict.fromkeys(name for cells in lines for name in cells))
    return table(header, ([cells.get(name, "") for name in header] for cells in lines))


def _cells(row: Row) -> dict[str, str]:
    cells = {"work": row["row"]}
    if "seconds" in row:
        times = timings(row)
        cells["ours"] = duration(times.median(OURS))
        if row["table"] != limits.RATE_TABLE and (peer := times.best_peer):
            cells["best peer"] = f"{duration(times.median(peer))} ({peer})"
            cells["speed-up"] = f"**{_times(times.speedup())}**"
            spread = "{:.3g} to {:.3g}".format(*times.speedup_range())
            cells["range"] = spread if row["seconds"][OURS][1:] else "one round"
        if times.beside:  # its forms share the name before the comma
            peer = min(times.beside, key=times.median)
            cells[f"over {peer.partition(',')[0]}"] = _times(
                times.median(peer) / times.median(OURS)
            )
    return cells | row["columns"]


def _sweep(rows: list[Row]) -> str:
    groups = defaultdict(list)
    for row in rows:
        groups[row["layer"], sweep.setting(row["backward"], row["threads"])].append(row)
    lines = []
    for (name, setting), group in groups.items():
        ratios = sorted(map(speedup, group))
        lines.append(
            {
                "layer": f"`{name}`",
                "pass": setting,
                "lost": f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}",
                "best": _times(ratios[-1]),
                "median": _times(statistics.median(ratios)),
                "worst": f"**{_times(ratios[0])}**",
                "worst shape": f"`{min(group, key=speedup)['row'].removesuffix(', ' + setting)}`",
            }
        )
    return _table(lines)
