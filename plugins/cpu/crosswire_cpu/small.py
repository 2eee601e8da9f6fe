"""Calls that NumPy runs: those too small to be worth a compile, and complex arithmetic."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from crosswire.plugin import Call, Kernel, Program, dtypes
from crosswire.plugin.numpy_backend import quiet

ELEMENTWISE = 8192
"""Elements. Up to here, NumPy takes only microseconds longer than a kernel would."""
REDUCTION = 32
"""Elements. NumPy is slow on short rows, and adds long ones less exactly."""

_REDUCERS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}

_UNLIKE_THE_STANDARD = {("pow", "i"), ("floor_divide", "f"), ("expm1", "c")}
"""NumPy raises for an integer to a negative power, and differs at infinities in the others."""

Native = Callable[[Call], Kernel] | None


def elementwise(call: Call, native: Native) -> Kernel | None:
    """One op as one call of NumPy, where that gives the right answer."""
    assert call.program is not None
    name, (out,) = call.op.name, call.outputs
    function, plain = _function(name, call.program)
    if function is None:
        return None
    make = None
    # NumPy's own result must be an array, in row-major order, that the pool need not count.
    if (
        plain
        and out.ndim > 0
        and out.size <= ELEMENTWISE
        and all(s.contiguous for s in call.inputs)
    ):
        make = _quietly(function, len(call.inputs))
    return _kernel(call, _quietly(function, len(call.inputs) + 1), make, native)


def reduction(call: Call, native: Native) -> Kernel | None:
    """A reduction as one call of NumPy, where that gives the right answer."""
    (x,), (out,), ufunc = call.inputs, call.outputs, _REDUCERS.get(call.op.name)
    if (
        ufunc is None
        or x.dtype in dtypes.HALVES
        or (x.dtype != out.dtype and out.dtype.kind in "fcV")
    ):
        return None
    reduce, axis, dtype, keepdims = (
        ufunc.reduce,
        call.params["axis"],
        out.dtype,
        call.params["keepdims"],
    )
    return _kernel(
        call, lambda a, b: quiet().run(reduce, a, axis, dtype, b, keepdims), None, native
    )


def _kernel(call: Call, run: Any, make: Any, native: Native) -> Kernel:
    run.native = native and partial(native, call)
    name = f"numpy.{call.op.name}"
    return Kernel(run, name, capturable=native is not None, make=make, library=True)


def _quietly(function: Callable[..., Any], arity: int) -> Callable[..., Any]:
    if arity == 1:
        return lambda a: quiet().run(function, a)
    if arity == 2:
        return lambda a, b: quiet().run(function, a, b)
    return lambda *args: quiet().run(function, *args)


@cache
def _function(name: str, program: Program) -> tuple[Callable[..., Any] | None, bool]:
    """What takes the inputs and then the output, and whether it can make that output itself."""
    stored = program.dtypes[program.outputs[0]]
    step = next((step for step in program.steps if step.op == name), None)
    if step is None or name == "astype":
        return _copy, False
    given = tuple([program.dtypes[arg] for arg in step.args])
    plain = given == program.inputs and step.dtype == stored
    if name in _WITHOUT_UFUNC:
        return (_WITHOUT_UFUNC[name] if plain else None), False
    ufunc = getattr(np, {"round": "rint"}.get(name, name))
    loop = f"{''.join([dtype.char for dtype in given])}->{step.dtype.char}"
    if loop not in getattr(ufunc, "types", ()) or (name, step.dtype.kind) in _UNLIKE_THE_STANDARD:
        return None, False
    typed = partial(ufunc, signature=(*given, step.dtype), casting="unsafe")
    return (ufunc if plain else typed), plain


def _copy(x: Any, out: Any) -> None:
    np.copyto(out, x, "unsafe")


def _where(condition: Any, a: Any, b: Any, out: Any) -> None:
    out[...] = np.where(condition, a, b)


def _clip(x: Any, low: Any, high: Any, out: Any) -> None:
    np.minimum(np.maximum(x, low), high, out=out)


def _index(out: Any) -> None:
    out[...] = np.arange(out.size).reshape(out.shape)


_WITHOUT_UFUNC: dict[str, Callable[..., None]] = {
    "where": _where,
    "clip": _clip,
    "index": _index,
    "real": lambda x, out: _copy(x.real, out),
    "imag": lambda x, out: _copy(x.imag, out),
}
