"""Counts the kernels, memory traffic and host synchronisations in XLA's optimised HLO text."""

import collections
import dataclasses
import math
import re
from typing import NamedTuple, Self

ASSUMED_TRIP_COUNT = 5  # of a loop whose length depends on the data
_KERNEL_OPCODES = ("fusion", "custom-call", "copy", "sort")
_SLICING_OPCODES = {"slice", "dynamic-slice", "gather"}
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \([^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(
    r"^ +(?:ROOT )?%(?P<name>\S+) = (?P<shape>.+?) (?P<opcode>[a-z][a-z-]*)"
    r"\((?P<operands>[^)\n]*)\)(?P<attributes>.*)$",
    re.MULTILINE,
)


@dataclasses.dataclass(frozen=True)
class Cost:
    kernel_count: int = 0
    byte_count: int = 0  # read and written
    sync_count: int = 0  # predicates that the host reads, unless a CUDA graph holds the loop

    def __add__(self, other: Self) -> Self:
        pairs = zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)
        return type(self)(*map(sum, pairs))


class _Instruction(NamedTuple):
    byte_count: int  # of its result
    opcode: str
    operands: list[str]
    attributes: str

    def find_callees(self, attribute: str) -> list[str]:
        match = re.search(rf"\b{attribute}=(\{{[^}}]*|%[\w.-]+)", self.attributes)
        return _find_names(match[1]) if match else []


type _Computation = dict[str, _Instruction]


def count_costs(hlo_text: str) -> dict[str, Cost]:
    """The cost of one execution, for each `jax.named_scope("stage_NAME")` and for `other`."""
    computations = _parse_module(hlo_text)
    costs: dict[str, Cost] = collections.defaultdict(Cost)

    def visit(name: str, execution_count: int, outer_stage: str) -> None:
        for instruction in computations[name].values():
            stage = [outer_stage, *re.findall(r"stage_(\w+)", instruction.attributes)][-1]
            callees, callee_count = [], execution_count
            if instruction.opcode in _KERNEL_OPCODES:
                byte_count = _estimate_traffic(instruction, computations[name], computations)
                costs[stage] += Cost(execution_count, execution_count * byte_count)
            elif instruction.opcode == "call":
                callees = instruction.find_callees("to_apply")
            elif instruction.opcode == "conditional":
                callees = instruction.find_callees("branch_computations")
                costs[stage] += Cost(sync_count=execution_count)
            elif instruction.opcode == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', instruction.attributes)
                callees = instruction.find_callees("body")
                callee_count *= int(known[1]) if known else ASSUMED_TRIP_COUNT
                if not known:
                    callees += instruction.find_callees("condition")
                    costs[stage] += Cost(sync_count=callee_count)
            for callee in callees:
                visit(callee, callee_count, stage)

    visit("ENTRY", 1, "other")
    return dict(costs)


def _parse_module(hlo_text: str) -> dict[str, _Computation]:
    return {
        "ENTRY" if is_entry else name: {
            match["name"]: _Instruction(
                _count_bytes(match["shape"]),
                match["opcode"],
                _find_names(match["operands"]),
                match["attributes"],
            )
            for match in _INSTRUCTION.finditer(body)
        }
        for is_entry, name, body in _COMPUTATION.findall(hlo_text)
    }


def _find_names(text: str) -> list[str]:
    return re.findall(r"%([\w.-]+)", text)


def _count_bytes(shape: str) -> int:
    """Of an array's or a tuple's shape, such as `(f32[16,64]{1,0}, pred[])`."""
    total = 0
    for bits, dimensions in re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shape):
        total += int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dimensions)))
    return total


def _estimate_traffic(
    kernel: _Instruction, caller: _Computation, computations: dict[str, _Computation]
) -> int:
    """The operands' and the result's bytes, less the part of a buffer that the kernel skips."""
    sizes = [caller[name].byte_count for name in kernel.operands]
    fused = [computations[name].values() for name in kernel.find_callees("calls")]
    opcodes = {instruction.opcode for instructions in fused for instruction in instructions}
    if "dynamic-update-slice" in opcodes:  # the small operands are read, and written in place
        return 2 * sum(size for size in sizes if 16 * size < kernel.byte_count)
    if opcodes & _SLICING_OPCODES and not opcodes & {"dot", "reduce"}:
        sizes = [min(size, kernel.byte_count) for size in sizes]
    return sum(sizes) + kernel.byte_count
