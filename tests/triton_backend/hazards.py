"""Finds registers that are written while an asynchronous `wgmma` may still be reading them."""

import re


def overwritten_operands(code):
    """The instructions that do so, on any path through `code`."""
    index_of = {instruction.address: i for i, instruction in enumerate(code)}
    # A state has the operand registers of each group in flight, oldest first, then the open group.
    pending, seen, found = [(0, (frozenset(),))], set(), {}
    while pending:
        state = i, groups = pending.pop()
        if state in seen or i == len(code):
            continue
        seen.add(state)
        instruction = _, opcode, operands, conditional = code[i]
        if opcode.startswith("HGMMA"):
            groups = (*groups[:-1], groups[-1] | _registers(operands[1], 4))
            if "gsb0" in operands:
                groups = (*groups, frozenset())
            if len(groups) > 9:  # No wait leaves so many, so the oldest are alike.
                groups = (groups[0] | groups[1], *groups[2:])
        elif opcode.startswith("WARPGROUP.DEPBAR") and not conditional:
            groups = groups[-1 - int(operands[-1], 16) :]
        elif any(group & _written(opcode, operands) for group in groups):
            found[i] = instruction
        if instruction.target is not None:
            pending.append((index_of[instruction.target], groups))
        if conditional or len(operands) > 1 or opcode not in ("BRA", "EXIT"):
            pending.append((i + 1, groups))
    return list(found.values())


def _written(opcode, operands):
    # A predicate that is written too comes first. A store starts with its address, in brackets.
    if not operands or opcode.startswith(("ISETP", "FSETP", "HSETP", "DSETP")):
        return frozenset()
    first = (
        operands[1] if opcode.startswith(("SHFL", "LOP3")) and "P" in operands[0] else operands[0]
    )
    parts = set(opcode.split("."))
    count = 4 if parts & {"128", "4"} else 2 if parts & {"64", "2", "WIDE", "CS2R"} else 1
    return _registers(first, count)


def _registers(operand, count):
    match = re.match(r"R(\d+)", operand)
    return frozenset(range(int(match[1]), int(match[1]) + count) if match else ())
