"""`hmlgsn export`"""

import argparse
import json
import logging
from dataclasses import asdict

from hmlgsn_fast.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the .onnx file")
    options.add_model(parser)


def run(args: argparse.Namespace) -> None:
    from hmlgsn_fast._support.files import atomic_file
    from hmlgsn_fast.model.export import to_onnx
    from hmlgsn_fast.model.parts import load_model

    options.protect_inputs(args.output, model=args.model)
    parts = load_model(args.model)
    # What a caller needs to turn two sentence vectors into the model's score.
    metadata = {
        "network": json.dumps(asdict(parts.network.config)),
        "calibration": json.dumps(parts.calibration and parts.calibration.to_dict()),
    }
    with atomic_file(args.output) as file:
        file.write(to_onnx(parts.network, metadata))
    logging.getLogger(__name__).info("wrote %s", args.output)
