"""NumPy's ufuncs and functions, called on an `Array`. Their results stay on its device.

NumPy's arrays among the arguments are copied there. What Crosswire has no function for is a
fallback like any other: it runs on the host, as far as the policy allows.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from crosswire.errors import DeviceMismatchError
from crosswire.functions import casting, contractions, elementwise, products
from crosswire.functions.host import asarray, to_numpy
from crosswire.interop.numpy_functions import DATA, FUNCTIONS, SEVERAL, Function
from crosswire.ops.elementwise import ELEMENTWISE, same_kind
from crosswire.plugin import Device, dtypes
from crosswire.runtime import policy, selection
from crosswire.runtime.array import Array, sealed

_RENAMED = {
    "absolute": "abs",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "power": "pow",
    "rint": "round",
    **{f"arc{name[1:]}": name for name in "acos acosh asin asinh atan atan2 atanh".split()},  # noqa: SIM905
}
_UFUNCS: dict[Any, Function] = {
    np.matmul: products.matmul,
    np.vecdot: contractions.vecdot,
    np.divmod: lambda x1, x2: divmod(x1, x2),
    **{
        ufunc: getattr(elementwise, _RENAMED.get(name, name))
        for name in (*ELEMENTWISE, *_RENAMED)
        if isinstance(ufunc := getattr(np, name, None), np.ufunc)
    },
}
_FOLDS: dict[tuple[np.ufunc, str], str] = {
    (np.add, "reduce"): "sum",
    (np.multiply, "reduce"): "prod",
    (np.minimum, "reduce"): "min",
    (np.maximum, "reduce"): "max",
    (np.logical_and, "reduce"): "all",
    (np.logical_or, "reduce"): "any",
    (np.add, "accumulate"): "cumsum",
    (np.multiply, "accumulate"): "cumprod",
}

_signature = cache(inspect.signature)


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """``change`` applied to each leaf of lists, tuples and dicts."""
    if isinstance(value, dict):
        return {key: _mapped(change, item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return change(value)
    return getattr(value, "_make", type(value))([_mapped(change, item) for item in value])


def _devices(value: Any) -> Iterator[Device]:
    found: list[Any] = []
    _mapped(found.append, value)
    return (leaf.device for leaf in found if isinstance(leaf, Array))


def _placed(value: Any, device: Device) -> Any:
    def place(leaf: Any) -> Any:
        held = isinstance(leaf, np.ndarray) and leaf.dtype in dtypes.ALL
        return asarray(leaf, device=device) if held else leaf

    return _mapped(place, value)


def _run(
    ours: Function | None, theirs: Function, name: str, x: Array, args: Any, kwargs: Any
) -> Any:
    """Our function, if there is one that takes these arguments; else NumPy's, on the host."""
    if ours is None:
        return _on_the_host(theirs, name, "Crosswire has no such function", x, args, kwargs)
    try:
        bound = _signature(ours).bind(*args, **kwargs)
    except TypeError as error:
        why = f"Crosswire's function takes other arguments: {error}"
        return _on_the_host(theirs, name, why, x, args, kwargs)
    for parameter, value in bound.arguments.items():
        if parameter in DATA:
            value = _unlisted(value, x.device)
        elif parameter in SEVERAL and isinstance(value, list | tuple):
            # Numbers are joined as arrays, but count for their kind alone as choices.
            convert = _unlisted if parameter == "choices" else _as_array
            value = tuple([convert(item, x.device) for item in value])
        bound.arguments[parameter] = _placed(value, x.device)
    return ours(*bound.args, **bound.kwargs)


def _as_array(value: Any, device: Device) -> Array:
    return value if isinstance(value, Array) else asarray(value, device=device)


def _unlisted(value: Any, device: Device) -> Any:
    return asarray(value, device=device) if isinstance(value, list | tuple | range) else value


def _on_the_host(function: Function, name: str, why: str, x: Array, args: Any, kwargs: Any) -> Any:
    device = x.device
    for other in _devices([args, kwargs]):
        if other is not device:
            raise DeviceMismatchError(
                f"{name} got arrays of {device} and of {other}: "
                f"move one with .to_device('{device}')"
            )
    policy.permit_host(name, device, why)

    def fetched(leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        host = to_numpy(leaf)
        # A function that writes into its argument must fail, as the write would be lost.
        host.flags.writeable = False
        return host

    def returned(leaf: Any) -> Any:
        placed = _placed(leaf, device)
        return placed if placed is leaf or leaf.flags.writeable else sealed(placed)

    return _mapped(returned, function(*_mapped(fetched, args), **_mapped(fetched, kwargs)))


def array_function(x: Array, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
    """``__array_function__``."""
    if not all(issubclass(kind, Array) or kind is np.ndarray for kind in types):
        return NotImplemented
    module, name = function.__module__, function.__name__
    ours = FUNCTIONS.get(module, {}).get(name)
    if ours is not None and "out" in kwargs:
        kwargs = dict(kwargs)
        out = kwargs.pop("out")
        return _stored(array_function(x, function, types, args, kwargs), out, name)
    # NumPy's own `device` can only be "cpu", and it passes None on with `like=`.
    kwargs = {key: value for key, value in kwargs.items() if key != "device" or value is not None}
    with selection.use(x.device):
        return _run(ours, function, f"{module}.{name}", x, args, kwargs)


def array_ufunc(x: Array, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """``__array_ufunc__``."""
    known = Array | np.ndarray | np.generic
    if any(hasattr(v, "__array_ufunc__") and not isinstance(v, known) for v in inputs):
        return NotImplemented
    name, theirs = f"numpy.{ufunc.__name__}", getattr(ufunc, method)
    if method == "at":
        raise TypeError(f"{name}.at cannot write into a Crosswire array: see segment_sum()")
    out = kwargs.pop("out")[0] if ufunc.nout == 1 and "out" in kwargs else None
    if method != "__call__":
        ours = FUNCTIONS["numpy"].get(_FOLDS.get((ufunc, method), ""))
        kwargs = {"axis": 0} | kwargs if ours else kwargs
        result = _run(ours, theirs, f"{name}.{method}", x, inputs, kwargs)
    elif out is not None and "where" in kwargs:
        mask = asarray(kwargs.pop("where"), device=x.device)
        result = elementwise.where(mask, _call(ufunc, name, x, inputs, kwargs), out)
    else:
        result = _call(ufunc, name, x, inputs, kwargs)
    return _stored(result, out, name)


def _call(ufunc: np.ufunc, name: str, x: Array, inputs: Any, kwargs: Any) -> Any:
    inputs = [_placed(_unlisted(v, x.device), x.device) for v in inputs]
    ours = _UFUNCS.get(ufunc)
    if ours is None or kwargs.get("dtype") is None or len(kwargs) > 1:
        return _run(
            ours, ufunc, name, x, inputs, {k: v for k, v in kwargs.items() if v is not None}
        )
    dtype = dtypes.as_dtype(kwargs["dtype"])
    # For a comparison, `dtype` is that of the result alone.
    if dtype != dtypes.bool_:
        inputs = [asarray(v, dtype=dtype) if isinstance(v, Array) else v for v in inputs]
    return casting.astype(ours(*inputs), dtype, copy=False)


def _stored(result: Any, out: Any, name: str) -> Any:
    if out is None:
        return result
    if not isinstance(out, Array):
        raise TypeError(
            f"{name} cannot store a result of a device in a NumPy array: use to_numpy()"
        )
    if not same_kind(result.dtype, out.dtype):
        raise TypeError(f"{name} gives {result.dtype}, which cannot be stored in {out.dtype}")
    out[...] = result
    return out
