"""A program's steps in elementwise and row kernels: their cost, and their loads and stores."""

from functools import lru_cache

from crosswire.kernels import cgen
from crosswire.kernels.programs import Scalars, reductions, uniform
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


@lru_cache(maxsize=1024)
def row_cost(program: Program, scalars: Scalars) -> int:
    """The same with reductions, where what is computed once for a row counts as one such step."""
    once = uniform(program, ["scalar" if scalar else "near" for scalar in scalars])
    once -= {*reductions(program)}
    return COSTLY + sum(cost(step.op) for value, step in program.numbered() if value not in once)


def define(program: Program, scalars: Scalars, value: int, at: str = "AT") -> str:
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
