"""A program's steps in elementwise and row kernels: their cost, and their loads and stores."""

from collections.abc import Container, Sequence
from functools import lru_cache
from typing import TypeAlias

from crosswire.plugin.program import ROW_REDUCTIONS, Program
from crosswire_sycl.common import cgen

Scalars: TypeAlias = tuple[bool, ...]
"""Whether each input is a number, passed by value."""

_CHEAP = (
    *("astype", "constant", "index", "where", "add", "subtract", "multiply", "negative", "square"),
    *("abs", "maximum", "minimum", "equal", "not_equal", "less", "greater", "bitwise", "logical"),
)
COSTLY = 8
"""What a division or a transcendental function costs, where an addition costs 1."""


def parameters(program: Program, scalars: Scalars, volatile: Container[int] = ()) -> str:
    """The declarations of the inputs and outputs, of which number ``k`` is ``a<k>``."""
    types = [
        f"const {cgen.ctype(dtype)}" if scalar else f"global const {cgen.storage(dtype)}*"
        for dtype, scalar in zip(program.inputs, scalars, strict=True)
    ]
    types += [f"global {cgen.storage(program.dtypes[value])}*" for value in program.outputs]
    return ", ".join(
        f"{'volatile ' * (k in volatile)}{ctype} a{k}" for k, ctype in enumerate(types)
    )


def reductions(program: Program) -> list[int]:
    """The values that are reductions, pass by pass."""
    return [value for group in program.passes for value in group]


def uniform(program: Program, walks: Sequence[str]) -> set[int]:
    """The values that are the same all along a row, given how each operand moves along it."""
    found = {k for k in range(len(program.inputs)) if walks[k] in ("scalar", "still")}
    for value, step in program.numbered():
        if step.op in ROW_REDUCTIONS or (step.op != "index" and found.issuperset(step.args)):
            found.add(value)
    return found


def cost(op: str) -> int:
    """Roughly how many instructions an elementwise op takes."""
    return 1 if op.startswith(_CHEAP) else COSTLY


@lru_cache(maxsize=4096)
def total_cost(program: Program) -> int:
    """That of all the steps, for one element."""
    return sum(cost(step.op) for step in program.steps)


@lru_cache(maxsize=1024)
def row_cost(program: Program, scalars: Scalars) -> int:
    """The same with reductions, where what is computed once for a row counts as one such step."""
    once = uniform(program, ["scalar" if scalar else "near" for scalar in scalars])
    once -= {*reductions(program)}
    return COSTLY + sum(cost(step.op) for value, step in program.numbered() if value not in once)


def define(program: Program, scalars: Scalars, value: int, at: str = "AT") -> str:
    """The declaration of an input or a step. ``at(k)`` is operand ``k``'s offset."""
    dtype = program.dtypes[value]
    if value >= len(scalars):
        text = cgen.expression(program, program.step(value), f"{at}(OPERANDS - 1)")
    else:
        text = f"a{value}" if scalars[value] else cgen.load(dtype, f"a{value}[{at}({value})]")
    return f"const {cgen.ctype(dtype)} v{value} = {text};"


def store(program: Program, output: int, at: str = "AT") -> str:
    """What stores the program's output of that number."""
    value, k = program.outputs[output], len(program.inputs) + output
    return f"a{k}[{at}({k})] = {cgen.store(program.dtypes[value], f'v{value}')};"
