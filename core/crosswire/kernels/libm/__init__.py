"""C's mathematical library in the kernel language, for a driver that has none, or a rough one.

Each routine stands for an op of the IR, and has C's results for NaN, infinities and zeros. Routines
use each other through those ops, so a renderer takes only the ones that it lacks. It must itself
have correctly rounded sums, products and casts, `min`, `max`, `abs`, `copysign` and rounding to
whole numbers. In float32 it also needs ``approximate_rsqrt`` and ``approximate_exp2``, to a few
units in the last place near 1.

A device that takes subnormal numbers for zero gets the results for zero.
"""

import inspect
from collections.abc import Callable
from typing import Any

from crosswire.kernels.libm import arithmetic, bits, exponential, special, trigonometric
from crosswire.lang import Value, hooks, ir
from crosswire.lang.builder import Builder
from crosswire.lang.pruning import pruned
from crosswire.plugin import DType

_OF_FLOATS: dict[str, Callable[..., Any]] = (
    arithmetic.ROUTINES | exponential.ROUTINES | trigonometric.ROUTINES | special.ROUTINES
)


def has(op: str, dtype: DType) -> bool:
    """Whether there is a routine for an op whose operands have this dtype."""
    return _routine(op, dtype) is not None


def traced(op: str, dtype: DType, target: ir.Target) -> tuple[ir.Function, ir.Node]:
    """The routine's IR, and the value that it gives."""
    routine, builder = _routine(op, dtype), Builder(target)
    assert routine
    parameters = [ir.Parameter(dtype, name=name) for name in inspect.signature(routine).parameters]
    with builder.tracing():
        result = hooks.callee(routine)(*[Value(dtype, node) for node in parameters]).node
    return ir.Function(op, parameters, pruned(builder.body, (result,))), result


def _routine(op: str, dtype: DType) -> Callable[..., Any] | None:
    return bits.ROUTINES.get(f"{op}.{dtype}") or (_OF_FLOATS.get(op) if dtype.kind == "f" else None)
