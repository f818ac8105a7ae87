"""`hmlgsn info`"""

import argparse
import json
import platform
from dataclasses import asdict
from typing import Any

from hmlgsn_fast import __version__
from hmlgsn_fast._support.printable import printable
from hmlgsn_fast.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, with the model's history")
    options.add_inference(parser)


def run(args: argparse.Namespace) -> None:
    import torch

    from hmlgsn_fast.ops import available_backends, dispatch
    from hmlgsn_fast.ops.backends import cpu
    from hmlgsn_fast.storage.folder import DEFAULT_MODEL

    encoder = options.load_encoder(args)
    parts = encoder.parts
    kernels = dispatch.kernels("auto", torch.device(encoder.device)).__name__.rpartition(".")[2]
    info: dict[str, Any] = {
        "version": __version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "threads": cpu.thread_count(),
        "device": encoder.device,
        "backend": kernels if kernels in dispatch.BACKENDS else "reference",
        "instruction_set": cpu.instruction_set(),
        "backends": available_backends(),
        "model": {
            "source": args.model or DEFAULT_MODEL,
            "base_model": parts.origin[0],
            "terms": parts.origin[1],
            "inference": "folded" if encoder.is_folded else "modules",
            "precision": encoder.precision,
            "vocabulary": parts.lexicon.size,
            "parameters": sum(weight.numel() for weight in parts.network.parameters()),
            "dim": parts.network.output_size,
            "calibrated": parts.calibration is not None,
            "score_range": parts.score_range,
            "classes": len(parts.router.labels) if parts.router else 0,
        },
        "network": asdict(parts.network.config),
    }
    if args.json:
        print(json.dumps({**info, "history": parts.history}))
        return
    info["backends"] = {
        name: f"unavailable: {reason}" if reason else "available"
        for name, reason in info["backends"].items()
    }
    for name, value in info.items():
        if isinstance(value, dict):
            print(name, *(_line(f"  {key}", item) for key, item in value.items()), sep="\n")
        else:
            print(_line(name, value))


def _line(name: str, value: object) -> str:
    shown = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"{name.replace('_', ' '):<17}{printable(shown)}"
