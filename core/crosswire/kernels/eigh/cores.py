"""Chooses among the eigensolvers for CPUs, from a call's shape alone, and writes their kernels."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from crosswire.kernels.eigh import extents, lanes, rows, wants_vectors
from crosswire.kernels.eigh.merges import TALL
from crosswire.kernels.eigh.writer import Writer, lesser, parts_of
from crosswire.plugin import Call, DType
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.tuning import Threshold

# Set on an AVX-512 core, by timing both solvers on sizes from 8 to 96.
ROWS_PER_MATRIX = Threshold("eigh rows per matrix", 5, (3, 8))
"""A register of lanes takes as long as n / this matrices by rows; without vectors, half as many."""
JACOBI_UP_TO = {1: 4, 2: 3}
"""For real and complex matrices. Each of these sizes compiles a kernel of its own."""
PAIRED_UP_TO = Threshold("eigh paired up to", 32, (12, 64))
"""Several registers of lanes hide each other's square roots, while their matrices fit the cache."""
LARGEST = 1024
"""Past this, one matrix keeps a core from Ctrl-C for too long, and LAPACK's threads catch up."""


class Code(NamedTuple):
    """All that a kernel's code depends on."""

    method: Literal["jacobi", "lanes", "rows"]
    dtype: DType
    vectors: bool
    width: int
    """Of a vector."""
    n: int = 0
    """The size, where it is not an argument."""


class Plan(NamedTuple):
    """How a call is solved. An item is one matrix by rows, and else a vector's width of them."""

    code: Code
    items: int
    workspace: int
    """The reals that each thread needs."""
    nanoseconds: int
    """Roughly, of an item."""


def plan(call: Call, register: int) -> Plan:
    """The plan for registers of so many reals."""
    (batch, n), vectors, dtype = extents(call), wants_vectors(call), call.inputs[0].dtype
    cubed = n**3 * parts_of(dtype) ** 2 // (1 if vectors else 3)
    worth = n / ROWS_PER_MATRIX.on(call.device) / (1 if vectors else 2)
    if min(batch, register) < max(2, worth):
        width = max(register, TALL)
        workspace = rows.layout(dtype, n, vectors, width)[2]
        return Plan(
            Code("rows", dtype, vectors, width), batch, workspace, 300 * n + cubed // (2 * width)
        )
    unrolled = n <= JACOBI_UP_TO[parts_of(dtype)]
    registers = 4 // parts_of(dtype) if unrolled else 2 if n <= PAIRED_UP_TO.on(call.device) else 1
    width = registers * register if batch >= 2 * registers * register else register
    # Matrices are turned into lanes by squares, the last of which may stick out.
    workspace = (lanes.layout(dtype, n, vectors)[2] + register) * width
    code = Code("jacobi" if unrolled else "lanes", dtype, vectors, width, n if unrolled else 0)
    return Plan(code, ceil_div(batch, width), workspace, 25 * n * n + cubed)


def write_item(
    code: Writer, kind: Code, item: Any, batch: Any, n: Any, work: Any, arrays: Sequence[Any]
) -> None:
    """Write the code for one item. ``arrays`` point to the input and the outputs."""
    n, first = kind.n or n, item if kind.method == "rows" else item * kind.width
    entries = n * n * parts_of(kind.dtype)
    sizes = (entries, n, entries)[: len(arrays)]
    x, *outputs = (array + first * size for array, size in zip(arrays, sizes, strict=True))
    if kind.method == "rows":
        rows.write(code, kind.dtype, n, work, x, *outputs)
        return
    count, places = (
        lesser(code, batch - first, kind.width),
        lanes.layout(kind.dtype, n, kind.vectors),
    )
    code.transpose(x, entries, count, work, inward=True)
    lanes.write(code, kind.dtype, kind.vectors, n, work)
    for output, size, place in zip(outputs, sizes[1:], places, strict=False):
        code.transpose(output, size, count, work + place * kind.width, inward=False)
