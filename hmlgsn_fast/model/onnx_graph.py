"""Builds an ONNX graph a node at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from hmlgsn_fast import __version__
from hmlgsn_fast._support.optional import import_optional

onnx = import_optional("onnx", extra="onnx", purpose="exporting")

OPSET = 17
IR_VERSION = 8  # The oldest that has this opset, so that older runtimes load the file.
TYPES = onnx.TensorProto

# By name: an element type and a shape.
Signature = Mapping[str, tuple[int, Any]]


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def op(self, kind: str, *inputs: str | ArrayLike | Tensor, **attributes: Any) -> str:
        """Adds a node, and names its last output. An input that is not a name is a constant."""
        outputs = attributes.pop("outputs", [f"{kind.lower()}_{len(self._nodes)}"])
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(onnx.helper.make_node(kind, names, outputs, **attributes))
        return str(outputs[-1])

    def serialize(self, inputs: Signature, outputs: Signature, metadata: dict[str, str]) -> bytes:
        ends = (
            [onnx.helper.make_tensor_value_info(name, *kind) for name, kind in values.items()]
            for values in (inputs, outputs)
        )
        model = onnx.helper.make_model(
            onnx.helper.make_graph(self._nodes, "hmlgsn", *ends, self._constants),
            opset_imports=[onnx.helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="hmlgsn_fast",
            producer_version=__version__,
        )
        onnx.helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return bytes(model.SerializeToString())

    def _constant(self, value: ArrayLike | Tensor) -> str:
        array = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(onnx.numpy_helper.from_array(array, f"const_{len(self._constants)}"))
        return str(self._constants[-1].name)
