"""Runners for arithmetic on single numbers, where a backend leaves it to NumPy.

A loop over rows or elements does little else. Python's floats have the arithmetic of float64,
and give a result in half the time that it takes to allocate an output and to call a ufunc.
"""

import operator
from typing import Any

import numpy as np

from crosswire.plugin import Call, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.runners import Runner

_ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


def quicker(call: Call, usual: Runner) -> Runner:
    """A runner for a call that a library would run into a new array. It may be the usual one."""
    if call.op.name not in _ARITHMETIC or not all(
        spec.form.in_numpy and spec.dtype is dtypes.float64 and not spec.ndim
        for spec in (*call.inputs, *call.outputs)
    ):
        return usual
    function, (out,), as_handle = _ARITHMETIC[call.op.name], call.outputs, np.asarray
    a_is_number, b_is_number = (spec.scalar for spec in call.inputs)

    def runner(a: Any, b: Any) -> Any:
        try:
            value = function(
                float(a if a_is_number else a._handle), float(b if b_is_number else b._handle)
            )
        except ArithmeticError:  # Python refuses to divide by zero.
            return usual(a, b)
        return Array(out, as_handle(value))

    return runner
