"""Rows of results as the cells of each kind of table."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, Timings, duration

from . import layers, limits, models, peers, sweep, text
from .case import Row

TIMES = "\N{MULTIPLICATION SIGN}"
Cells = dict[str, str]


def timings(row: Row) -> Timings:
    return Timings((OURS,), row["seconds"], errors=row["errors"])


def speedup(row: Row, peer: str | None = None, ours: str = OURS) -> float:
    """Over the fastest form of `peer`, or over the best peer."""
    return timings(row).speedup(ours, peer and timings(row).fastest(peer))


def times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 99.95 else 1 if ratio >= 2 else 2}f}{TIMES}"


def markdown(lines: Iterable[Cells]) -> str:
    lines = list(lines)
    header = list(dict.fromkeys(name for cells in lines for name in cells))
    return table(header, ([cells.get(name, "") for name in header] for cells in lines))


def name_of(row: Row) -> str:
    """For a row away from its own table."""
    layer = row["table"].partition(",")[0]
    return row["row"] if layer == layers.DROP_IN else f"{layer}, {row['row']}"


def against_peers(row: Row) -> Cells:
    if "columns" in row:
        return {"work": row["row"], **row["columns"]}
    found, peer = timings(row), str(timings(row).best_peer)
    heading = "best peer" if peer.partition(",")[0] in peers.PEERS else "compared with"
    spread = "{:.3g} to {:.3g}".format(*found.speedup_range(peer))
    cells = {
        "work": row["row"],
        "ours": duration(found.median(OURS)),
        heading: f"{duration(found.median(peer))} ({peer})",
        "speed-up": f"**{times(found.speedup())}**",
        "range": spread if row["seconds"][OURS][1:] else "one round",
    }
    for name in (*peers.PEERS, peers.TORCH_INT8, peers.ONNX_INT8):
        if found.fastest(name):
            cells[f"over {name}"] = times(speedup(row, name)) + _error(row, name)
    return cells


def frozen(row: Row) -> Cells:
    found = timings(row)
    cells = {"work": name_of(row), ONNX_RUNTIME: duration(_fastest(row, ONNX_RUNTIME))}
    for name in (OURS, *peers.FROZEN.values(), peers.TORCH_INT8, peers.ONNX_INT8, peers.OPENVINO):
        if form := found.fastest(name):
            ratio = times(speedup(row, ONNX_RUNTIME, form))
            cells["unfrozen" if name == OURS else name] = ratio + _error(row, name)
    return cells


def whole_models(rows: list[Row]) -> Iterable[Cells]:
    lines: dict[str, Cells] = {}
    for row in rows:
        model, _, task = row["row"].rpartition(", ")
        cells = lines.setdefault(model, {"model": model})
        cells[f"{task}, before"] = duration(_fastest(row, TORCH))
        cells[f"{task}, enabled"] = f"**{times(speedup(row, TORCH))}**"
        if form := timings(row).fastest(ONNX_RUNTIME):
            cells[f"{task}, {ONNX_RUNTIME}"] = times(speedup(row, TORCH, form))
    return lines.values()


def shape_of(row: Row) -> str:
    return f"`{row['row'].rsplit(', ', 2)[0]}`"


def swept(rows: list[Row]) -> Iterator[Cells]:
    groups = defaultdict(list)
    for row in rows:
        setting = sweep.setting(row["backward"], row["threads"])
        groups[row["layer"], setting, OURS, TORCH].append(row)
        for peer in (TORCH, ONNX_RUNTIME) if sweep.FROZEN in row["seconds"] else ():
            groups[row["layer"], "frozen, 1 thread", sweep.FROZEN, peer].append(row)
    for (layer, setting, ours, peer), group in groups.items():
        ratios = [speedup(row, peer, ours) for row in group]
        yield {
            "layer": f"`{layer}`",
            "pass": setting,
            "over": peer,
            "lost": f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}",
            "best": times(max(ratios)),
            "median": times(statistics.median(ratios)),
            "worst": f"**{times(min(ratios))}**",
            "worst shape": shape_of(group[ratios.index(min(ratios))]),
        }


def frozen_losses(rows: list[Row]) -> Iterator[Cells]:
    for row in (row for row in rows if sweep.FROZEN in row["seconds"]):
        ratios = {peer: speedup(row, peer, sweep.FROZEN) for peer in (TORCH, ONNX_RUNTIME)}
        if min(ratios.values()) < 1:
            yield {"shape": shape_of(row)} | {f"over {p}": times(r) for p, r in ratios.items()}


def sentence_rates(row: Row) -> dict[str, float]:
    return {name: count / timings(row).median(name) for name, count in row["sentences"].items()}


def texts(row: Row) -> Cells:
    rates = sentence_rates(row)
    ours = rates.pop(OURS)
    cells = {"sentences a second": row["row"], "ours": f"{ours:,.0f}"}
    return cells | {name: f"{r:,.0f} (**{times(ours / r)}**)" for name, r in rates.items()}


def product_rates(row: Row) -> dict[str, float]:
    """In GFLOP/s, the fastest first."""
    rates = {name: limits.PRODUCT_FLOP / _fastest(row, name) / 1e9 for name in limits.PRODUCTS}
    return dict(sorted(rates.items(), key=lambda item: -item[1]))


def limit(row: Row) -> Cells:
    return {"GFLOP/s": row["row"]} | {n: f"{rate:.0f}" for n, rate in product_rates(row).items()}


def arithmetic(row: Row) -> Cells:
    seconds, (name, most) = _fastest(row, OURS), next(iter(product_rates(row).items()))
    rate = row["flop"] / seconds / 1e9
    return {
        "work": row["row"],
        "ours": duration(seconds),
        "kFLOP a word": f"{row['flop'] / limits.WORDS / 1e3:.0f}",
        "GFLOP/s": f"{rate:.0f}",
        "the limit in the same rounds": f"{most:.0f} ({name})",
        "share": f"{rate / most:.0%}",
    }


_VIEWS: dict[str, Callable[[list[Row]], Iterable[Cells]]] = {
    models.TABLE: whole_models,
    sweep.TABLE: swept,
    text.TABLE: lambda rows: map(texts, rows),
    limits.LIMIT: lambda rows: map(limit, rows),
    limits.RATES: lambda rows: map(arithmetic, rows),
}


def lines(rows: list[Row]) -> Iterable[Cells]:
    """Of rows of one table."""
    view = _VIEWS.get(rows[0]["table"]) if rows else None
    return view(rows) if view else map(against_peers, rows)


def _fastest(row: Row, name: str) -> float:
    return timings(row).median(str(timings(row).fastest(name)))


def _error(row: Row, name: str) -> str:
    return f" ({row['errors'][name]:.0e})" if name in row["errors"] else ""
