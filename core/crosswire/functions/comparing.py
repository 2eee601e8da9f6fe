"""Comparisons, which are exact for integers whatever their ranges."""

import operator
from typing import Any

import numpy as np

from crosswire.functions.operands import binary
from crosswire.ops.elementwise import ASTYPE, ELEMENTWISE, WHERE
from crosswire.plugin import Op, Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply, converted

_ON_NUMBERS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


def compare(op: Op, a: Any, b: Any) -> Array:
    """`binary`, also for integers that no one dtype holds."""
    try:
        return binary(op, a, b)
    except OverflowError:
        arrays = [x for x in (a, b) if isinstance(x, Array)]
        if any(x.dtype.kind not in "biu" for x in arrays):
            raise
    verdict = _ON_NUMBERS[op.name]
    if len(arrays) == 1 and isinstance(number := b if arrays[0] is a else a, np.integer):
        return compare(op, *[int(x) if x is number else x for x in (a, b)])
    if len(arrays) == 1:
        # The number is outside the array's range, so every element compares as 0 does.
        answer = verdict(*[0 if isinstance(x, Array) else int(x) for x in (a, b)])
        return converted(answer, Spec(arrays[0].device, dtypes.bool_, arrays[0].shape))
    signed = a if a.dtype.kind == "i" else b
    unsigned = apply(ASTYPE, signed, dtype=dtypes.uint64)
    return apply(
        WHERE,
        binary(ELEMENTWISE["less"], signed, 0),
        verdict(*[-1 if x is signed else 0 for x in (a, b)]),
        binary(op, *[unsigned if x is signed else x for x in (a, b)]),
    )
