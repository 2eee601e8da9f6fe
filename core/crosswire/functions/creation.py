"""New arrays."""

import cmath
import math
import operator
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np

from crosswire.functions.composite import composite
from crosswire.functions.host import created
from crosswire.functions.views import diagonal, reshape
from crosswire.ops import checks
from crosswire.ops.checks import ShapeLike, as_shape
from crosswire.ops.elementwise import ASTYPE
from crosswire.ops.fused import FUSED
from crosswire.plugin import Device, DType, Program, Shape, Spec, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime import selection
from crosswire.runtime.array import Array, Number, spec_of
from crosswire.runtime.dispatch import SIGNATURES_KEPT, active, apply, assign, filled
from crosswire.runtime.selection import DeviceLike
from crosswire.runtime.signature import default_dtype


def new_spec(shape: ShapeLike, dtype: Any, device: DeviceLike | None, kind: str = "f") -> Spec:
    """The spec that a creation function's arguments ask for. ``kind`` picks the default dtype."""
    return checked_spec(as_shape(shape), dtype, selection.device(device), kind)


@lru_cache(maxsize=SIGNATURES_KEPT)
def checked_spec(shape: Shape, dtype: Any, device: Device, kind: str) -> Spec:
    """`new_spec`, for a shape and a device that are already such."""
    if shape and min(shape) < 0:
        raise ValueError(f"shape {shape} has a negative length")
    chosen = default_dtype(device, kind) if dtype is None else dtypes.as_dtype(dtype)
    device.require(chosen)
    return Spec(device, chosen, shape)


def _like(x: Array, dtype: Any, device: DeviceLike | None) -> Spec:
    spec = spec_of(x)
    if dtype is None and device is None and spec.contiguous:
        return spec
    return new_spec(spec.shape, spec.dtype if dtype is None else dtype, device or spec.device)


def generate(program: Program, spec: Spec, *operands: Any) -> Array:
    """The array that a program makes of each element's position, and of some operands."""
    return apply(FUSED, *operands, program=program, shape=spec.shape, device=spec.device)


def empty(shape: ShapeLike, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """An array whose values are not set.

    >>> cw.empty((2, 3)).shape
    (2, 3)
    """
    x = active().empty(new_spec(shape, dtype, device))
    return x if x._spec.shape else created(x)


def full(
    shape: ShapeLike, fill_value: Number, *, dtype: Any = None, device: DeviceLike | None = None
) -> Array:
    """An array of one value, by default in that value's kind of dtype.

    >>> print(cw.full(2, 7))
    [7 7]
    """
    fill_value = _number(fill_value)
    if dtype is None and isinstance(fill_value, Array):
        dtype = fill_value.dtype
    kind = _kind_of(fill_value) if dtype is None else ""
    x = filled(fill_value, new_spec(shape, dtype, device, kind))
    return x if x._spec.shape else created(x)


def _number(value: Any) -> Any:
    return value[()] if type(value) is np.ndarray else value


def _kind_of(number: Any) -> str:
    spec = getattr(number, "_spec", None)
    return dtypes.kind(spec.dtype if spec else np.asarray(number).dtype)


def zeros(shape: ShapeLike, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """An array of zeros.

    >>> print(cw.zeros(2))
    [0. 0.]
    """
    x = filled(0.0, new_spec(shape, dtype, device))
    return x if x._spec.shape else created(x)


def ones(shape: ShapeLike, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """An array of ones.

    >>> print(cw.ones(2, dtype=cw.int8))
    [1 1]
    """
    x = filled(1.0, new_spec(shape, dtype, device))
    return x if x._spec.shape else created(x)


def empty_like(x: Array, /, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """`empty`, with the shape, dtype and device of ``x``.

    >>> cw.empty_like(cw.arange(3)).shape
    (3,)
    """
    x = active().empty(_like(x, dtype, device))
    return x if x._spec.shape else created(x)


def full_like(
    x: Array, /, fill_value: Number, *, dtype: Any = None, device: DeviceLike | None = None
) -> Array:
    """`full`, with the shape, dtype and device of ``x``.

    >>> print(cw.full_like(cw.arange(3), 7))
    [7 7 7]
    """
    x = filled(_number(fill_value), _like(x, dtype, device))
    return x if x._spec.shape else created(x)


def zeros_like(x: Array, /, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """`zeros`, with the shape, dtype and device of ``x``.

    >>> print(cw.zeros_like(cw.arange(3)))
    [0 0 0]
    """
    x = filled(0.0, _like(x, dtype, device))
    return x if x._spec.shape else created(x)


def ones_like(x: Array, /, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """`ones`, with the shape, dtype and device of ``x``.

    >>> print(cw.ones_like(cw.arange(3)))
    [1 1 1]
    """
    x = filled(1.0, _like(x, dtype, device))
    return x if x._spec.shape else created(x)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: DeviceLike | None = None,
) -> Array:
    """Evenly spaced values from ``start`` up to, but without, ``stop``.

    >>> print(cw.arange(1, 7, 2))
    [1 3 5]
    """
    if stop is None:
        start, stop = 0, start
    whole = type(start) is type(stop) is type(step) is int
    if not whole:
        start, stop, step = [v.item() if hasattr(v, "item") else v for v in (start, stop, step)]
        whole = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
    if step == 0 or not (whole or all(map(math.isfinite, (start, stop, step)))):
        raise ValueError(f"arange cannot count from {start} to {stop} in steps of {step}")
    count = -((start - stop) // step) if whole else math.ceil((stop - start) / step)
    if not count and start != stop and (stop > start) == (step > 0):
        count = 1  # The quotient has underflowed.
    spec = new_spec(max(int(count), 0), dtype, device, "i" if whole else "f")
    working = spec.device.default_float
    if whole and spec.dtype.kind in "iu":
        working = dtypes.int64
        start, step = (start + 2**63) % 2**64 - 2**63, (step + 2**63) % 2**64 - 2**63
    return generate(_steps(working, spec.dtype), spec, start, step)


def _stepped(f: Builder) -> int:
    """Input 0, plus each element's position times input 1."""
    position = f.cast(f("index", dtype=dtypes.int64), f.dtype(0))
    return f("add", f("multiply", position, 1), 0)


@cache
def _steps(working: DType, dtype: DType) -> Program:
    f = Builder([working, working])
    return f.finish(f.cast(_stepped(f), dtype))


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Array:
    """``num`` evenly spaced values from ``start`` to ``stop``, which ``endpoint`` includes.

    >>> print(cw.linspace(0, 1, 3))
    [0.  0.5 1. ]
    """
    kind = (
        "c" if any(isinstance(end, complex | np.complexfloating) for end in (start, stop)) else "f"
    )
    spec = new_spec(operator.index(num), dtype, device, kind)
    if kind == "c":
        checks.require_kind("linspace between complex numbers", spec.dtype, "c")
    start, stop = (complex(end) if kind == "c" else float(end) for end in (start, stop))  # type: ignore[arg-type]
    gaps = max(spec.size - bool(endpoint), 1)
    step = (stop - start) / gaps
    if cmath.isinf(step):
        # A single gap may be too wide for any float, but then no element lies within it.
        step = stop / gaps - start / gaps if gaps > 1 else 0
    program = _steps_to_stop(default_dtype(spec.device, kind), spec.dtype)
    return generate(program, spec, start, step, stop, gaps)


@cache
def _steps_to_stop(working: DType, dtype: DType) -> Program:
    """As `_steps`, but the element at the position in input 3 is exactly input 2."""
    f = Builder([working, working, working, dtypes.int64])
    at_end = f("equal", f("index", dtype=dtypes.int64), 3, dtype=dtypes.bool_)
    value = f("where", at_end, 2, _stepped(f))
    return f.finish(f.cast(f("floor", value) if dtype.kind in "iu" else value, dtype))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: DeviceLike | None = None,
) -> Array:
    """A matrix with ones on its ``k``-th diagonal and zeros elsewhere.

    >>> print(cw.eye(2))
    [[1. 0.]
     [0. 1.]]
    """
    spec = new_spec((n_rows, n_rows if n_cols is None else n_cols), dtype, device)
    k = min(max(operator.index(k), -spec.shape[0]), spec.shape[1])
    return _eye(shape=spec.shape, k=k, dtype=spec.dtype, device=spec.device)


@composite
def _eye(*, shape: Shape, k: int, dtype: DType, device: Device) -> Array:
    out = filled(0.0, Spec(device, dtype, shape))
    assign(diagonal(out, offset=k), True)
    return out


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Each vector's coordinate at every point of their grid. ``"xy"`` swaps the first two axes.

    >>> [x.shape for x in cw.meshgrid(cw.arange(2), cw.arange(3))]
    [(3, 2), (3, 2)]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple([spec_of(arrays[axis]).size for axis in axes])
    lines = [
        reshape(x, (x.size, *[1] * (len(axes) - axis - 1)))
        for x, axis in zip(arrays, axes, strict=True)
    ]
    return tuple([apply(ASTYPE, x, dtype=x.dtype, shape=shape) for x in lines])
