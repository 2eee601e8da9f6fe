"""NumPy's conventions for arguments and results, which its functions share."""

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from crosswire.errors import UnsupportedError
from crosswire.functions import reductions, views
from crosswire.functions.casting import astype
from crosswire.functions.datatypes import result_type
from crosswire.functions.host import asarray, created, from_parts, is_special
from crosswire.functions.kernels import kernel
from crosswire.functions.operands import scalar_array
from crosswire.ops import checks
from crosswire.ops.elementwise import same_kind
from crosswire.plugin import Device, DType, Shape, Spec, dtypes
from crosswire.runtime import selection
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, active, assign, filled

Function = Callable[..., Any]

NOT_GIVEN: Any = inspect.signature(np.sum).parameters["initial"].default
"""NumPy's default where None has a meaning. Other libraries pass it on."""

_NUMBERS = (bool, int, float, complex)
_PLAIN = frozenset(_NUMBERS)


class Lacking(Exception):
    """A call that NumPy may accept and Crosswire cannot run. The message names what is missing."""


def is_number(value: Any) -> bool:
    """Whether this is one of Python's numbers, which count in promotion for their kind alone."""
    return value.__class__ in _NUMBERS  # Not `type`, which would tell a traced float from a float.


def array(value: Any, device: Device | None = None) -> Array:
    """What ``numpy.asarray`` would make of an argument, by default where new arrays go."""
    if isinstance(value, Array):
        return value
    if is_special(value):
        raise Lacking(f"what a {type(value).__name__} adds to its values")
    if isinstance(value, np.generic):
        return scalar_array(value, selection.device(device))
    if isinstance(value, list | tuple) and (x := first_array(value)) is not None:
        return from_parts([array(part, x.device) for part in value], None, x.device)
    return asarray(value, device=device)


def first_array(values: Sequence[Any]) -> Array | None:
    """The first `Array` among these, or within their lists and tuples."""
    if len(values) > 8 and _PLAIN.issuperset(map(type, values)):
        return None
    for value in values:
        found = first_array(value) if isinstance(value, list | tuple) else value
        if isinstance(found, Array):
            return found
    return None


def vector(value: Any) -> Array:
    """An argument as an array, flattened."""
    return views.reshape(array(value), -1)


def parameter(value: Any) -> Any:
    """An `Array`, or else a NumPy array, whose values can be checked without a wait."""
    on_device = first_array([value]) is not None or is_special(value)
    return array(value) if on_device else np.asarray(value)


def placed(value: Any) -> Array:
    """A `parameter` on the device, in single precision if that has no double."""
    if isinstance(value, Array):
        return value
    host = np.asarray(value)
    dtype = held(host.dtype)
    return asarray(host, dtype=dtype, copy=True) if host.ndim else array(dtype.type(host))


def held(dtype: Any) -> DType:
    """A dtype that NumPy would choose, in single precision where the device has no double."""
    return checks.held(selection.device(), dtypes.as_dtype(dtype))


def chosen(dtype: Any) -> Any:
    """A ``dtype`` argument. Python's ``float`` and ``complex`` mean the device's widest."""
    return held(dtype) if dtype is float or dtype is complex else dtype


def in_double(a: Array) -> Array:
    """As real or complex floats of the device's greatest precision."""
    return cast(a, held(dtypes.promote(a.dtype, dtypes.float64)))


def require(holds: Any, message: str, error: type[Exception] = ValueError) -> None:
    """Raise unless all of these booleans are true. For those on a device, it waits."""
    if isinstance(holds, Array):
        active().raise_if(~reductions.all(holds), lambda: error(message))
    elif not np.all(holds):
        raise error(message)


@cache
def has_kernels(device: Device) -> bool:
    """Whether a device compiles the functions of `crosswire.kernel`."""

    def clear(x: Any) -> None:
        x[0] = 0

    try:
        with EAGER.installed():
            kernel(clear).source(EAGER.empty(Spec(device, dtypes.int32, (1,))))
    except UnsupportedError:
        return False
    return True


def named(*functions: Function) -> dict[str, Function]:
    """A table of functions by their own names."""
    return {function.__name__.strip("_"): function for function in functions}


def arrays(*values: Any) -> list[Array]:
    """Each as an array, on the device of the first that is one."""
    device = _device_of(values)
    return [array(value, device) for value in values]


def operands(*values: Any) -> list[Any]:
    """`arrays`, but Python's numbers stay as they are."""
    device = _device_of(values)
    return [value if is_number(value) else array(value, device) for value in values]


def _device_of(values: Sequence[Any]) -> Device | None:
    return next((value.device for value in values if isinstance(value, Array)), None)


def cast(x: Array, dtype: Any) -> Array:
    """The array in a dtype, or as it is for None."""
    return x if dtype is None else astype(x, chosen(dtype), copy=False)


def in_dtype(value: Any, dtype: DType) -> Array:
    """An array or one of Python's numbers, as an array of a dtype."""
    if isinstance(value, Array):
        return cast(value, dtype)
    return filled(value, Spec(selection.device(), dtype, ()))


def common_dtype(*values: Any) -> DType:
    """NumPy's promotion of arrays and numbers, which for three dtypes is not that of pairs."""
    given = [v for v in values if isinstance(v, Array)]
    if any(x.dtype == dtypes.bfloat16 for x in given):
        return result_type(*values)
    kinds = [v.dtype if isinstance(v, Array) else v.__class__() for v in values]
    return held(np.result_type(*kinds))


def require_cast(source: DType, target: DType, casting: Any) -> None:
    """Raise `TypeError` unless NumPy's rule of that name allows a cast."""
    # NumPy does not know that bfloat16 is a kind of float.
    by_kind = casting == "same_kind" and same_kind(source, target)
    if not (by_kind or np.can_cast(source, target, casting)):
        raise TypeError(f"{source} cannot be cast to {target} under the rule {casting!r}")


def require_fit(result: Array, *values: Any) -> None:
    """Raise `OverflowError` for an integer outside the dtype, where no kernel has run to see it."""
    if not result.size and result.dtype.kind in "iu":
        np.array([value for value in values if type(value) is int], result.dtype)


def one_or_tuple(axis: Any) -> Any:
    """An ``axis`` for which NumPy takes a tuple, and no other sequence."""
    return axis if axis is None or type(axis) is tuple else operator.index(axis)


def folded_axes(a: Array, axis: Any) -> Any:
    """`one_or_tuple`, for the functions in which a zero-dimensional array has an axis 0."""
    axis = one_or_tuple(axis)
    return None if not a._spec.shape and axis in (0, -1) else axis


def flattened(a: Array, axis: Any) -> tuple[Array, Any]:
    """For NumPy, no axis means the flattened array."""
    return (views.reshape(a, -1), 0) if axis is None else (a, axis)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies ``key`` to one axis, which is counted from the front."""
    return (*[slice(None)] * axis, key, ...)


def merged(a: Array, axis: Any) -> tuple[Array, Shape]:
    """The array with some axes merged into its last, and its shape with those of length 1."""
    axes = sorted(checks.some_axes(axis, a.ndim))
    kept = tuple([1 if i in axes else n for i, n in enumerate(a.shape)])
    lines = views.moveaxis(a, axes, range(a.ndim - len(axes), a.ndim))
    batch = lines.shape[: a.ndim - len(axes)]
    return views.reshape(lines, (*batch, math.prod(lines.shape[len(batch) :]))), kept


def fresh(result: Array, source: Array) -> Array:
    """A result that NumPy gives as a new array, even where it might be a view of the source."""
    return asarray(result, copy=True) if result._root is source._root else created(result)


def at_least(ndim: int, a: Array) -> Array:
    """With axes of length 1 in front, until there are ``ndim``."""
    return a if a.ndim >= ndim else views.reshape(a, (1,) * (ndim - a.ndim) + a.shape)


def axis_order(order: Any, ndim: int, like: Array | None = None) -> list[int]:
    """The axes of a new array, from the one with the longest stride to that with the shortest."""
    axes, order = list(range(ndim)), order.upper() if type(order) is str else order
    if like is not None and order in ("K", "A", None):
        if like._spec.contiguous or (order != "A" and like.ndim != ndim):
            return axes
        if like.T._spec.contiguous:
            return axes[::-1]
        return axes if order == "A" else sorted(axes, key=lambda i: -abs(like._spec.strides[i]))
    if order not in ("C", "F", None):
        raise Lacking(f"order={order!r}")
    return axes[::-1] if order == "F" else axes


def flags_of(where: Any) -> Array:
    """A ``where`` argument, which holds booleans."""
    if (mask := array(where)).dtype != dtypes.bool_:
        raise Lacking(f"a mask of {mask.dtype}")
    return mask


def mask_of(where: Any, x: Array) -> Array:
    """`flags_of`, in the shape of ``x``."""
    return views.broadcast_to(flags_of(where), x.shape)


def computed(x: Array) -> Array:
    """A result for which NumPy gives a scalar, made to behave as one (see `host.is_scalar`)."""
    return x if x._base is None or x.ndim else filled(x, x._spec)


def writable(a: Any) -> Array:
    """The array that a function writes. A write into NumPy's own is left to NumPy."""
    if not isinstance(a, Array):
        raise Lacking(f"a way to write into a {type(a).__name__}")
    return a


def stored(result: Array, out: Any, casting: Any = "same_kind") -> Any:
    """What a function with an ``out`` argument returns."""
    if out is None:
        return computed(result)
    if writable(out).shape != result.shape:
        raise ValueError(f"a result of shape {result.shape} does not fit out's {out.shape}")
    require_cast(result.dtype, out.dtype, casting)
    assign(out, result)
    return out
