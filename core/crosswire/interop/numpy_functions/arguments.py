"""NumPy's conventions for arguments and results, which its functions share."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from crosswire.functions import views
from crosswire.functions.casting import astype
from crosswire.functions.datatypes import result_type
from crosswire.functions.host import asarray, is_special
from crosswire.functions.operands import scalar_array
from crosswire.ops import checks
from crosswire.ops.elementwise import same_kind
from crosswire.plugin import Device, DType, dtypes
from crosswire.runtime import selection
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import assign, filled

Function = Callable[..., Any]

NOT_GIVEN: Any = inspect.signature(np.sum).parameters["initial"].default
"""NumPy's default where None has a meaning. Other libraries pass it on."""

_NUMBERS = (bool, int, float, complex)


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
    return asarray(value, device=device)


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
    return x if dtype is None else astype(x, dtype, copy=False)


def common_dtype(*values: Any) -> DType:
    """NumPy's promotion of arrays and numbers, which for three dtypes is not that of pairs."""
    given = [v for v in values if isinstance(v, Array)]
    if any(x.dtype == dtypes.bfloat16 for x in given):
        return result_type(*values)
    kinds = [v.dtype if isinstance(v, Array) else v.__class__() for v in values]
    return checks.held(given[0].device, dtypes.as_dtype(np.result_type(*kinds)))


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


def flattened(a: Array, axis: Any) -> tuple[Array, Any]:
    """For NumPy, no axis means the flattened array."""
    return (views.reshape(a, -1), 0) if axis is None else (a, axis)


def at_least(ndim: int, a: Array) -> Array:
    """With axes of length 1 in front, until there are ``ndim``."""
    return a if a.ndim >= ndim else views.reshape(a, (1,) * (ndim - a.ndim) + a.shape)


def axis_order(order: Any, ndim: int, like: Array | None = None) -> list[int]:
    """The axes of a new array, from the one with the longest stride to that with the shortest."""
    axes = list(range(ndim))
    if like is not None and order in ("K", "A", None):
        if like._spec.contiguous or (order != "A" and like.ndim != ndim):
            return axes
        if like.T._spec.contiguous:
            return axes[::-1]
        return axes if order == "A" else sorted(axes, key=lambda i: -abs(like._spec.strides[i]))
    if order not in ("C", "F", None):
        raise Lacking(f"order={order!r}")
    return axes[::-1] if order == "F" else axes


def mask_of(where: Any, x: Array) -> Array:
    """A ``where`` argument as booleans of the shape of ``x``."""
    mask = array(where, x.device)
    require_cast(mask.dtype, dtypes.bool_, "safe")
    return views.broadcast_to(mask, x.shape)


def computed(x: Array) -> Array:
    """A result for which NumPy gives a scalar, made to behave as one (see `host.is_scalar`)."""
    return x if x._base is None or x.ndim else filled(x, x._spec)


def stored(result: Array, out: Any, casting: Any = "same_kind") -> Any:
    """What a function with an ``out`` argument returns."""
    if out is None:
        return computed(result)
    if not isinstance(out, Array):
        raise Lacking(f"a way to write into a {type(out).__name__}")
    if out.shape != result.shape:
        raise ValueError(f"a result of shape {result.shape} does not fit out's {out.shape}")
    require_cast(result.dtype, out.dtype, casting)
    assign(out, result)
    return out
