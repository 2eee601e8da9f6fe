"""Calls of the ``fft`` family, as libraries take them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from crosswire.plugin import dtypes
from crosswire.plugin.call import OPS, Call, Handle
from crosswire.plugin.spec import Spec


def transform(module: Any, call: Call) -> Callable[..., Any]:
    """The function of a module like `numpy.fft`, with the call's parameters."""
    s, axes, norm = (call.params[name] for name in ("s", "axes", "norm"))
    if len(axes) == 1:
        along_one = getattr(module, call.op.name.removesuffix("n"))
        return partial(along_one, n=s[0], axis=axes[0], norm=norm)
    return partial(getattr(module, call.op.name), s=s, axes=axes, norm=norm)


def is_forward(call: Call) -> bool:
    """Whether the transform's exponent is negative."""
    return call.op.name in ("fftn", "rfftn")


def is_whole(call: Call) -> bool:
    """Whether the input is neither cut nor padded, and each transform is of two values or more."""
    (x,), s, axes = call.inputs, call.params["s"], call.params["axes"]
    whole = (*s[:-1], s[-1] // 2 + 1) if call.op.name == "irfftn" else s
    return whole == tuple([x.shape[axis] for axis in axes]) and min(s) > 1


def factor(call: Call) -> float:
    """What ``norm`` multiplies the plain sums by."""
    norm = call.params["norm"]
    power = 0.5 if norm == "ortho" else (norm == "forward") == is_forward(call)
    return float(math.prod(call.params["s"]) ** -power)


def scaler(call: Call, elementwise: Callable[[Call], Any]) -> Callable[[Handle], object] | None:
    """What multiplies the output by `factor` in place, unless that is 1, by a backend's kernel."""
    if factor(call) == 1:
        return None
    (out,), device, op = call.outputs, call.device, OPS["multiply"]
    real = dtypes.real_of(out.dtype)
    parts, by = Spec(device, real, (out.nbytes // real.itemsize,)), real.type(factor(call))
    multiply = elementwise(op.rule(op, device, parts, Spec(device, real, (), scalar=True))).run
    return lambda result: multiply(result, by, result)
