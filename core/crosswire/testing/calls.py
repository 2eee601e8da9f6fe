"""Calls that no public function makes, for use in a case's code."""

from collections.abc import Callable
from typing import Any

from crosswire.ops.checks import broadcast
from crosswire.ops.fused import FUSED
from crosswire.plugin.call import OPS
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply


def apply_op(name: str, *operands: Any, **params: Any) -> Any:
    """Run the op of this name."""
    return apply(OPS[name], *operands, **params)


def fused(formula: Callable[..., Any], *operands: Any, axis: int | None = None) -> Any:
    """Run ``formula(builder, *values)`` as one `Program`, as `jit` would.

    Numbers take the first array's dtype. Results that are the same along ``axis`` are stored once.

    >>> print(fused(lambda f, x, y: f("add", f("square", x), y), cw.arange(3), 1))
    [1 2 5]
    """
    arrays = [x for x in operands if isinstance(x, Array)]
    builder = Builder(getattr(x, "dtype", arrays[0].dtype) for x in operands)
    results = formula(builder, *range(len(operands)))
    program = builder.finish(*(results if isinstance(results, tuple) else (results,)))
    per_row = tuple(v for v in program.outputs if program.reduces and v in program.per_row)
    shape = broadcast(*(x.shape for x in arrays))
    return apply(FUSED, *operands, program=program, shape=shape, axis=axis, per_row=per_row)
