"""Calls that NumPy runs: those too small to be worth a compile, and complex arithmetic."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from crosswire.plugin import Call, Kernel, Program, Spec, dtypes
from crosswire.plugin.numpy_backend import quiet
from crosswire_cpu.device.library import direct, in_range
from crosswire_cpu.device.memory import POOLED_FROM

ELEMENTWISE = 8192
"""Elements. Up to here, NumPy takes only microseconds longer than a kernel would."""
STAND_IN = 1 << 19
"""Elements. While lengths vary, NumPy takes a call of up to so many whose kernel is not compiled
yet. That costs a hundredth of the compile."""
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

_UNLIKE_THE_STANDARD = {("pow", "i"), ("floor_divide", "f"), ("expm1", "c"), ("tanh", "c")}
"""NumPy raises for an integer to a negative power, and differs at infinities in the others."""

Function = Callable[..., Any]
Native = Callable[[Call], Kernel] | None


def elementwise(call: Call, native: Native) -> Kernel | None:
    """One op as one call of NumPy, where that gives the right answer."""
    assert call.program is not None
    run, make = _functions(call.op.name, call.program)
    (out,) = call.outputs
    # NumPy's own result must be an array, in row-major order, that the pool need not count.
    suits = out.ndim and out.nbytes < POOLED_FROM and all(s.contiguous for s in call.inputs)
    if not run:
        return None
    kernel = _kernel(call, run, make if suits else None, native)
    pooled = out.nbytes >= POOLED_FROM

    def resize(inputs: tuple[Spec, ...], out: Spec) -> Kernel | None:
        return kernel if out.size <= ELEMENTWISE and (out.nbytes >= POOLED_FROM) == pooled else None

    kernel.resize = resize if out.size <= ELEMENTWISE else None
    return kernel


def reduction(call: Call, native: Native) -> Kernel | None:
    """A reduction as one call of NumPy, where that gives the right answer."""
    (x,), (out,), ufunc = call.inputs, call.outputs, _REDUCERS.get(call.op.name)
    rounds_first = dtypes.kind(out.dtype) in "fc" and x.dtype != out.dtype
    if ufunc is None or x.dtype in dtypes.HALVES or rounds_first:
        return None
    reduce: Function = ufunc.reduce
    dtype, axis, keepdims = out.dtype, call.params["axis"], call.params["keepdims"]

    def run(values: Any, result: Any) -> None:
        quiet().run(reduce, values, axis, dtype, result, keepdims)

    def multiply(values: Any, result: Any) -> None:
        try:
            in_range().run(reduce, values, axis, dtype, result, keepdims)
        except FloatingPointError:
            _cast(_scaled_product(call, values), result)

    return _kernel(call, multiply if ufunc is np.multiply else run, None, native)


def complex_product(call: Call) -> Kernel:
    """NumPy's ``prod`` or ``cumulative_prod``, unless a partial product leaves the range."""
    options = {key: call.params[key] for key in ("axis", "keepdims") if key in call.params}
    plain = partial(getattr(np, call.op.name), dtype=dtypes.complex128, **options)

    def multiply(values: Any) -> Any:
        try:
            product = in_range().run(plain, values)
        except FloatingPointError:
            product = _scaled_product(call, values)
        return np.asarray(product, call.outputs[0].dtype)

    return direct(call, multiply, f"numpy.{call.op.name}")


def _scaled_product(call: Call, values: Any) -> Any:
    """The core's way to call a library, which takes many passes."""
    assert callable(call.op.library)
    return quiet().run(call.op.library(np, call), values)


def _kernel(call: Call, run: Function, make: Function | None, native: Native) -> Kernel:
    own: Any = partial(run)
    own.native = native and partial(native, call)
    name = f"numpy.{call.op.name}"
    return Kernel(own, name, capturable=native is not None, make=make, library=True)


@cache
def _functions(name: str, program: Program) -> tuple[Function | None, Function | None]:
    """A kernel's ``run`` and ``make``, where NumPy has them."""
    step = next((step for step in program.steps if step.op == name), None)
    if (
        name == "astype"
        and step
        and dtypes.kind(program.inputs[0]) + step.dtype.kind in ("fi", "fu")
    ):
        return None, None  # NumPy leaves NaN, and what is out of range, to the processor.
    if step is None or name == "astype":
        return (_cast if program.steps else _copy), None
    given = tuple([program.dtypes[arg] for arg in step.args])
    plain = given == program.inputs and step.dtype == program.dtypes[program.outputs[0]]
    if name in _WITHOUT_UFUNC:
        return _WITHOUT_UFUNC[name] if plain else (None, None)
    ufunc = getattr(np, {"round": "rint"}.get(name, name))
    loop = f"{''.join([dtype.char for dtype in given])}->{step.dtype.char}"
    if loop not in ufunc.types or (name, step.dtype.kind) in _UNLIKE_THE_STANDARD:
        return None, None
    f = ufunc if plain else partial(ufunc, signature=(*given, step.dtype), casting="unsafe")
    run, make = (
        (lambda a, out: quiet().run(f, a, out=out), lambda a: quiet().run(f, a))
        if len(given) == 1
        else (lambda a, b, out: quiet().run(f, a, b, out=out), lambda a, b: quiet().run(f, a, b))
    )
    return run, make if plain else None


def _copy(x: Any, out: Any) -> None:
    out[...] = x


def _cast(x: Any, out: Any) -> None:
    quiet().run(np.copyto, out, x, "unsafe")


def _clip(x: Any, low: Any, high: Any, out: Any) -> None:
    quiet().run(lambda: np.minimum(np.maximum(x, low), high, out=out))


_WITHOUT_UFUNC: dict[str, tuple[Function, Function | None]] = {
    "where": (lambda mask, a, b, out: _copy(np.where(mask, a, b), out), np.where),
    "clip": (_clip, None),
    "index": (lambda out: _copy(np.arange(out.size).reshape(out.shape), out), None),
}
