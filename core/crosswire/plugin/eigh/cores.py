"""Chooses between the eigensolvers for CPUs, `lanes` and `rows`, from a call's shape alone."""

from typing import NamedTuple

from crosswire.plugin import Call
from crosswire.plugin.eigh import extents, lanes, rows, wants_vectors
from crosswire.plugin.eigh.merges import TALL
from crosswire.plugin.eigh.writer import parts_of
from crosswire.plugin.layout import ceil_div

# Set on an AVX-512 core, by timing both solvers on sizes from 8 to 96.
ROWS_PER_MATRIX = {True: 5, False: 12}
"""With vectors and without: a register of lanes takes as long as n / this matrices by rows."""
PAIRED_UP_TO = 32
"""Two registers of lanes hide each other's square roots, while their matrices stay in cache."""
LARGEST = 1024
"""Past this, one matrix keeps a core from Ctrl-C for too long, and LAPACK's threads catch up."""


class Plan(NamedTuple):
    """How a call is solved. An item is ``width`` matrices in lanes, or else one matrix."""

    in_lanes: bool
    width: int
    items: int
    workspace: int
    """The reals that each thread needs."""
    nanoseconds: int
    """Roughly, of an item."""


def plan(call: Call, register: int, widest: int) -> Plan:
    """The plan for registers of so many reals, where a vector may have ``widest``."""
    (batch, n), vectors, dtype = extents(call), wants_vectors(call), call.inputs[0].dtype
    cubed = n**3 * parts_of(dtype) ** 2 // (1 if vectors else 3)
    if min(batch, register) < max(2, n / ROWS_PER_MATRIX[vectors]):
        width = max(register, TALL)
        workspace = rows.layout(dtype, n, vectors, width)[2]
        return Plan(False, width, batch, workspace, 300 * n + cubed // (2 * width))
    paired = n <= PAIRED_UP_TO and batch >= 4 * register
    width = min(2 * register, widest) if paired else register
    # Matrices are turned into lanes by squares, the last of which may stick out.
    workspace = (lanes.layout(dtype, n, vectors)[2] + register) * width
    return Plan(True, width, ceil_div(batch, width), workspace, 50 * n * n + cubed)
