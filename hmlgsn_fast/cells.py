"""The recurrent cells: all that differs between them, outside their steps and their kernels."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    """Sizes are in units of the hidden size. csrc/cpu/rnn has a header for each cell."""

    name: str
    gates: int
    states: int  # the hidden state comes first
    saved: int  # what its kernel keeps of each step, for backward
    step: str  # its function in reference.py
    operator: str | None  # torch's function for a stack of layers, which is cuDNN's on a GPU
    onnx_node: str
    onnx_gates: tuple[tuple[int, int], ...]  # in ONNX's order: each gate's index here, and its sign
    onnx_attributes: dict[str, int] = field(default_factory=dict)
    has_biases: bool = True  # in `HMLGSN`
    folds: bool = False  # whether the text engine has it


GRU = Cell(
    "gru",
    gates=3,
    states=1,
    saved=5,
    step="gru_step",
    operator="gru",
    onnx_node="GRU",
    onnx_gates=((1, 1), (0, 1), (2, 1)),
    onnx_attributes={"linear_before_reset": 1},
    folds=True,
)
LSTM = Cell(
    "lstm",
    gates=4,
    states=2,
    saved=6,
    step="lstm_step",
    operator="lstm",
    onnx_node="LSTM",
    onnx_gates=((0, 1), (3, 1), (1, 1), (2, 1)),
)
PAPER_GRU = Cell(
    "paper-gru",
    gates=3,
    states=1,
    saved=5,
    step="paper_gru_step",
    operator=None,
    onnx_node="GRU",
    # The paper's update gate weighs the new state, ONNX's the old: 1 - sigmoid(a) = sigmoid(-a).
    onnx_gates=((1, -1), (0, 1), (2, 1)),
    has_biases=False,
)

CELLS = {cell.name: cell for cell in (GRU, LSTM, PAPER_GRU)}
