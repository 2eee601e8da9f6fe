"""What the CUDA C++ and OpenCL C kernels of a `Program` both need, around `cgen`'s steps."""

from collections.abc import Container, Sequence
from functools import lru_cache
from typing import TypeAlias

from crosswire.kernels import cgen, folds
from crosswire.plugin import dtypes
from crosswire.plugin.program import ROW_REDUCTIONS, Program

Scalars: TypeAlias = tuple[bool, ...]
"""Whether each input is a number, passed by value."""


def parameters(program: Program, scalars: Scalars, volatile: Container[int] = ()) -> str:
    """The declarations of the inputs and outputs, of which number ``k`` is ``a<k>``."""
    types = [
        f"const {cgen.ctype(dtype)}" if scalar else f"GLOBAL const {cgen.storage(dtype)}*"
        for dtype, scalar in zip(program.inputs, scalars, strict=True)
    ]
    types += [f"GLOBAL {cgen.storage(program.dtypes[value])}*" for value in program.outputs]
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


def total(program: Program, value: int) -> folds.Fold:
    """The total of a reduction."""
    step = program.step(value)
    return folds.fold(step.op, step.dtype)


def totals(program: Program) -> list[folds.Fold]:
    """Those of all its reductions."""
    return [total(program, value) for value in reductions(program)]


@lru_cache(maxsize=1024)
def total_bytes(program: Program) -> int:
    """The room for any one of its totals, which keeps all that follows it aligned."""
    return max(dtypes.complex128.itemsize, *[each.nbytes for each in totals(program)])


def result(program: Program, value: int, count: str) -> str:
    """The declaration of a reduction's value, from its total ``t<value>`` of ``count`` elements."""
    step = program.step(value)
    exact = total(program, value).value(f"t{value}", count)
    rounded = cgen.cast(dtypes.widened(step.dtype), step.dtype, exact)
    return f"const {cgen.ctype(step.dtype)} v{value} = {rounded};"
