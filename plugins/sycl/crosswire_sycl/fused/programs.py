"""The C that elementwise and row kernels both have for a program. Operand ``k`` is ``a<k>``."""

from collections.abc import Container
from functools import lru_cache

from crosswire.kernels import cgen
from crosswire.plugin import Program

_CHEAP = (
    *("astype", "constant", "index", "where", "add", "subtract", "multiply", "negative", "square"),
    *("abs", "maximum", "minimum", "equal", "not_equal", "less", "greater", "bitwise", "logical"),
)
COSTLY = 8
"""What a division or a transcendental function costs, where an addition costs 1."""


def cost(op: str) -> int:
    """Roughly how many instructions an elementwise op takes."""
    return 1 if op.startswith(_CHEAP) else COSTLY


@lru_cache(maxsize=4096)
def total_cost(program: Program) -> int:
    """That of all the steps, for one element."""
    return sum(cost(step.op) for step in program.steps)


def parameters(program: Program, scalars: tuple[bool, ...], volatile: Container[int] = ()) -> str:
    """The declarations of the inputs and outputs."""
    types = [
        cgen.ctype(dtype) if scalar else f"global const {cgen.storage(dtype)}*"
        for dtype, scalar in zip(program.inputs, scalars, strict=True)
    ]
    types += [f"global {cgen.storage(program.dtypes[value])}*" for value in program.outputs]
    return ", ".join(
        f"{'volatile ' * (k in volatile)}{ctype} a{k}" for k, ctype in enumerate(types)
    )


def define(program: Program, scalars: tuple[bool, ...], value: int, at: str = "AT") -> str:
    """The declaration of an input or a step. ``at(k)`` is operand ``k``'s offset."""
    if value >= len(scalars):
        return cgen.statement(program, value, f"{at}(OPERANDS - 1)")
    dtype = program.inputs[value]
    element = f"a{value}" if scalars[value] else cgen.load(dtype, f"a{value}[{at}({value})]")
    return f"const {cgen.ctype(dtype)} v{value} = {element};"


def store(program: Program, output: int, at: str = "AT") -> str:
    """What stores the program's output of that number."""
    value, k = program.outputs[output], len(program.inputs) + output
    return f"a{k}[{at}({k})] = {cgen.store(program.dtypes[value], f'v{value}')};"
