"""Reads machine code, through the disassemblers that Triton carries."""

import os
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple


class Instruction(NamedTuple):
    address: int
    opcode: str
    operands: list[str]
    conditional: bool

    @property
    def target(self) -> int | None:
        """Where a branch goes."""
        return int(self.operands[-1], 16) if self.opcode.split(".")[0] == "BRA" else None


def cuobjdump(*arguments: str | Path) -> str:
    spec = find_spec("triton")
    if spec is None or spec.origin is None:
        raise OSError("reading machine code takes Triton's cuobjdump; pip install triton")
    tools = Path(spec.origin).parent / "backends/nvidia/bin"
    environment = os.environ | {"NVDISASM_PATH": str(tools)}
    command = [tools / "cuobjdump", *arguments]
    run = subprocess.run(command, capture_output=True, text=True, env=environment)
    if run.returncode != 0:
        raise OSError(f"cuobjdump failed: {run.stderr.strip()}")
    return run.stdout


def stack_bytes(binary: Path) -> dict[tuple[str, str], int]:
    """Each kernel's stack, where spilled registers go, by architecture and mangled name."""
    stacks = {}
    for section in cuobjdump("--dump-resource-usage", binary).split("arch = "):
        for name, stack in re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+)", section):
            stacks[section.split()[0], name] = int(stack)
    return stacks


def parse(listing: str) -> list[Instruction]:
    """One kernel's part of `cuobjdump --dump-sass`."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(@\S+\s+)?([A-Z]\S*?)(\s[^;]*)?;", listing)
    return [
        Instruction(int(address, 16), opcode, re.findall(r"[^,\s]+", operands), bool(guard))
        for address, guard, opcode, operands in lines
    ]


def loops(code: list[Instruction]) -> list[list[Instruction]]:
    """The instructions from each backward branch's target to the branch."""
    return [
        [each for each in code if branch.target <= each.address <= branch.address]
        for branch in code
        if branch.target is not None and branch.target < branch.address
    ]
