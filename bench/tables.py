"""Rows of results as the cells of each kind of table."""

import statistics
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from experiments.publishing import Results
from hmlgsn_fast._support.markdown import table
from hmlgsn_fast.diagnostics.benchmark import ONNX_RUNTIME, OURS, TORCH, Timings, duration

from . import autocast, layers, limits, models, peers, serving, sweep, text, threads
from .case import Row

TIMES = "\N{MULTIPLICATION SIGN}"
Cells = dict[str, str]
_QUANTISED = (peers.ONNX_INT8, peers.TORCH_INT8)


def rows_of(results: Results, *titles: str) -> list[Row]:
    return [row for row in results["rows"] if row["table"] in titles]


def timings(row: Row) -> Timings:
    """Each round at the usual pace, so that noise which slows all of one favours no candidate."""
    paces = np.exp(np.log(list(row["seconds"].values())).mean(axis=0))
    scaled = {name: (np.median(paces) / paces * ts).tolist() for name, ts in row["seconds"].items()}
    return Timings((OURS,), scaled, errors=row["errors"])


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


def best_peer(row: Row) -> str:
    """Without the form in which it ran."""
    return str(timings(row).best_peer).partition(",")[0]


def against_peers(row: Row) -> Cells:
    if "columns" in row:
        return {"work": row["row"], **row["columns"]}
    found, peer = timings(row), str(timings(row).best_peer)
    is_peer = best_peer(row) in peers.PEERS
    heading, name = ("best peer", best_peer(row)) if is_peer else ("compared with", peer)
    spread = "{:.3g}\N{EN DASH}{:.3g}".format(*found.speedup_range(peer))
    rounds = spread if row["seconds"][OURS][1:] else "one round"
    cells = {
        "work": row["row"],
        "ours": duration(found.median(OURS)),
        heading: f"{duration(found.median(peer))} ({name})",
        "speed-up": f"**{times(found.speedup())}** ({rounds})",
    }
    for name in filter(found.fastest, (TORCH, *_QUANTISED)):
        cells[f"over {name}"] = times(speedup(row, name)) + _error(row, name)
    return cells


def frozen(row: Row) -> Cells:
    cells = {"work": name_of(row)}
    for name in (*peers.FROZEN.values(), *_QUANTISED):
        if form := timings(row).fastest(name):
            cells[name] = times(speedup(row, ours=form)) + _error(row, name)
    return cells


def lowered(row: Row) -> Cells:
    ours, int16 = autocast.LOWERED, peers.FROZEN["int16"]
    cells = {"work": row["row"], "ours": duration(_fastest(row, ours)) + _error(row, ours)}
    others = {OURS: "our float32", TORCH: "torch's", peers.OPENVINO_BF16: "OpenVINO's"}
    for name, heading in others.items():
        if form := timings(row).fastest(name):
            cells[f"over {heading}"] = times(speedup(row, name, ours)) + _error(row, form)
    if "over OpenVINO's" in cells and int16 in row["seconds"]:
        ratio = times(speedup(row, peers.OPENVINO_BF16, int16))
        cells[f"{int16}, over OpenVINO's"] = ratio + _error(row, int16)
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


def served(row: Row) -> Cells:
    """Over ONNX Runtime in float32."""
    cells = {"model": row["row"], ONNX_RUNTIME: duration(_fastest(row, ONNX_RUNTIME))}
    others = (peers.OPENVINO, peers.OPENVINO_BF16, peers.ONNX_INT8)
    for name in (*peers.FROZEN.values(), OURS, TORCH, *others):
        if form := timings(row).fastest(name):
            ratio = times(speedup(row, ONNX_RUNTIME, form))
            cells["enabled" if name == OURS else name] = ratio + _error(row, form)
    return cells


def threaded(row: Row) -> Cells:
    return {
        "work": row["row"],
        ONNX_RUNTIME: duration(_fastest(row, ONNX_RUNTIME)),
        "float32": times(speedup(row, ONNX_RUNTIME)),
        peers.FROZEN["int16"]: times(speedup(row, ONNX_RUNTIME, peers.FROZEN["int16"])),
    }


def shape_of(row: Row) -> str:
    return f"`{row['row'].rsplit(', ', 2)[0]}`"


def _comparisons(rows: list[Row]) -> Iterator[tuple[Row, str, float]]:
    """Each row of the sweep, with what was compared and the speed-up."""
    for row in rows:
        if not row.get("only_frozen"):
            yield row, sweep.setting(row["backward"], row["threads"]), speedup(row, TORCH)
        for peer in (TORCH, ONNX_RUNTIME) if sweep.FROZEN in row["seconds"] else ():
            yield row, f"frozen, over {peer}", speedup(row, peer, sweep.FROZEN)


def swept(rows: list[Row]) -> Iterator[Cells]:
    ratios: dict[str, dict[str, list[float]]] = {}
    for row, setting, ratio in _comparisons(rows):
        ratios.setdefault(setting, {}).setdefault(row["layer"], []).append(ratio)
    for setting, by_layer in ratios.items():
        cells = {"median (worst)": setting}
        for layer, found in by_layer.items():
            cells[f"`{layer}`"] = f"{times(statistics.median(found))} ({times(min(found))})"
        yield cells


def losses(rows: list[Row]) -> Iterable[Cells]:
    lost: dict[str, list[str]] = {}
    for row, setting, ratio in sorted(_comparisons(rows), key=lambda found: found[2]):
        if ratio < 1:
            lost.setdefault(setting, []).append(f"{times(ratio)} {shape_of(row)}")
    return ({"loses": setting, "shapes": "; ".join(found)} for setting, found in lost.items())


def sentence_rates(row: Row) -> dict[str, float]:
    return {name: count / timings(row).median(name) for name, count in row["sentences"].items()}


def texts(row: Row) -> Cells:
    rates = sentence_rates(row)
    ours = rates.pop(OURS)
    cells = {"sentences a second (`en-small`'s speed-up)": row["row"], "`en-small`": f"{ours:,.0f}"}
    return cells | {name: f"{rate:,.0f} ({times(ours / rate)})" for name, rate in rates.items()}


def product_rates(row: Row) -> dict[str, float]:
    """In GFLOP/s, the fastest first."""
    rates = {name: limits.PRODUCT_FLOP / _fastest(row, name) / 1e9 for name in limits.PRODUCTS}
    return dict(sorted(rates.items(), key=lambda item: -item[1]))


def limit(row: Row) -> Cells:
    return {"GFLOP/s": row["row"]} | {n: f"{rate:.0f}" for n, rate in product_rates(row).items()}


def arithmetic(row: Row) -> Cells:
    seconds, (name, most) = _fastest(row, OURS), next(iter(product_rates(row).items()))
    rate, is_by_word = row["flop"] / seconds / 1e9, row["table"] == limits.RATES
    return {
        "work": row["row"],
        "ours": duration(seconds),
        **({"kFLOP a word": f"{row['flop'] / limits.WORDS / 1e3:.0f}"} if is_by_word else {}),
        "GFLOP/s": f"{rate:.0f}",
        "the limit in the same rounds": f"{most:.0f} ({name})",
        "share": f"{rate / most:.0%}",
    }


_VIEWS: dict[str, Callable[[list[Row]], Iterable[Cells]]] = {
    autocast.TABLE: lambda rows: map(lowered, rows),
    models.TABLE: whole_models,
    serving.TABLE: lambda rows: map(served, rows),
    threads.TABLE: lambda rows: map(threaded, rows),
    sweep.TABLE: swept,
    text.TABLE: lambda rows: map(texts, rows),
    limits.LIMIT: lambda rows: map(limit, rows),
    limits.FROZEN_RATES: lambda rows: map(arithmetic, rows),
    limits.RATES: lambda rows: map(arithmetic, rows),
}


def lines(rows: list[Row]) -> Iterable[Cells]:
    """Of rows of one table."""
    view = _VIEWS.get(rows[0]["table"]) if rows else None
    return view(rows) if view else map(against_peers, rows)


def _fastest(row: Row, name: str) -> float:
    return timings(row).median(str(timings(row).fastest(name)))


def _error(row: Row, name: str) -> str:
    error = row["errors"].get(name)
    return f" ({error:.0e})" if error else ""
