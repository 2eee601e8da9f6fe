"""One launch for a batch of small systems, on any device that compiles C in work-groups."""

import math

from crosswire.kernels import cgen, text
from crosswire.kernels.recipe import Recipe
from crosswire.kernels.single import single_stage
from crosswire.plugin import dtypes
from crosswire.plugin.call import Call

LARGEST = 8
"""Rows. A larger matrix does not fit one work-item's registers."""
MOST_COLUMNS = 32
"""Right sides. One work-item solves them in turn, so a library is quicker for more."""
GROUP = 64

_OPS = frozenset({"solve", "inv", "det", "slogdet", "cholesky"})


def recipe(call: Call) -> Recipe | None:
    """The launch for a call of the ``linalg`` family once its inputs are dense, if it has one."""
    x, name = call.inputs[0], call.op.name
    if name not in _OPS or x.dtype not in (dtypes.float32, dtypes.float64):
        return None
    if x.shape[-1] > LARGEST or call.inputs[-1].shape[-1] > MOST_COLUMNS:
        return None
    count, real = math.prod(x.shape[:-2]), cgen.ctype(x.dtype)
    macros: dict[str, str | int] = {"T": real, "N": x.shape[-1], "SIGN": f"sign_{real}"}
    columns = call.inputs[1].shape[-1:] if name == "solve" else ()
    source = text.read(__package__, "solvers.h")
    return single_stage(call, name, source, macros, count, GROUP, (count, *columns))
