"""The methods that NumPy's arrays have. Most are NumPy's function of the same name."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from crosswire.errors import UnsupportedError
from crosswire.functions import elementwise, views
from crosswire.functions.creation import empty
from crosswire.functions.host import to_numpy
from crosswire.functions.kernels import parallel
from crosswire.numpy import protocols
from crosswire.numpy.arguments import Function, Lacking, chosen
from crosswire.numpy.exposing import Routine
from crosswire.numpy.fusing import kernel
from crosswire.numpy.routines import FUNCTIONS, arithmetic, creation, writing
from crosswire.plugin import Spec, dtypes
from crosswire.runtime import pending, selection
from crosswire.runtime.array import Array, Borrowed, sealed
from crosswire.runtime.dispatch import active
from crosswire.runtime.explain import Rehearsal

_NUMPY = FUNCTIONS["numpy"]
_AS_FUNCTIONS = (
    *("sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"),
    *("cumsum", "cumprod", "round", "dot", "trace"),
    *("squeeze", "swapaxes", "ravel", "diagonal", "take", "repeat"),
    *("argsort", "argpartition", "searchsorted", "nonzero"),
)


def _gathered(given: tuple[Any, ...]) -> Any:
    """NumPy's methods take ``f(2, 3)`` for ``f((2, 3))``."""
    return given[0] if len(given) == 1 else given


def _reshape(a: Array, first: Any, *more: Any, order: Any = "C", copy: bool | None = None) -> Any:
    shape = (first, *more) if more else first
    if order == "C":
        return views.reshape(a, shape, copy=copy)
    return _NUMPY["reshape"](a, shape, order, copy=copy)


def _transpose(a: Array, *axes: Any) -> Any:
    return _NUMPY["transpose"](a, _gathered(axes) if axes else None)


def _flatten(a: Array, order: Any = "C") -> Array:
    return views.reshape(a if order == "C" else _NUMPY["ravel"](a, order), -1, copy=True)


def _fill(a: Array, value: Any) -> None:
    if np.ndim(value):
        raise ValueError(f"fill takes one value, not shape {np.shape(value)}")
    a[...] = value


def _in_place(name: str) -> Function:
    def ordered(a: Array, *args: Any, **options: Any) -> None:
        if options.get("axis", -1) is None or None in args[name != "sort" :][:1]:
            raise TypeError(f"{name} in place needs an axis")
        a[...] = _NUMPY[name](a, *args, **options)

    return ordered


def _choose(a: Array, *choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    return _NUMPY["choose"](a, _gathered(choices), out, mode)


@kernel
def _reinterpret(x: Any, out: Any) -> None:
    for i in parallel(len(x)):
        out[i] = x[i].view(out.dtype)


def _view(a: Array, dtype: Any = None, type: Any = None) -> Array:
    """The memory of an array has one dtype, though complex numbers can be seen as their parts.

    The same bits in another dtype are a copy, which is read-only so that no write is lost.
    """
    wanted = a.dtype if dtype is None else dtypes.as_dtype(chosen(dtype))
    if type is not None:
        raise Lacking("a view of another type")
    if wanted == a.dtype:
        return a[...]
    if wanted.itemsize == a.itemsize and not {wanted.kind, a.dtype.kind} & {"b", "c"}:
        _reinterpret(views.reshape(a, -1), out := empty(a.size, dtype=wanted))
        return sealed(views.reshape(out, a.shape))
    if wanted != dtypes.real_of(a.dtype) or a._spec.strides[-1:] != (1,):
        raise Lacking(f"a view of {a.dtype} as {wanted}")
    strides = (*[2 * stride for stride in a._spec.strides[:-1]], 1)
    return a._seen_as(Spec(a._spec.device, wanted, (*a.shape[:-1], 2 * a.shape[-1]), strides))


def _set_shape(a: Array, shape: Any) -> None:
    if isinstance(active(), Rehearsal) or hasattr(a, "parts"):
        raise UnsupportedError("shape cannot be set under jit(static=True), or when sharded")
    try:
        views.reshape(a, shape, copy=False)
    except ValueError:
        views.reshape(a, shape)
        raise AttributeError("this shape needs a copy: use x.reshape()") from None
    pending.export(a)  # Its memory gets a second root, as if another library had it.
    root, view = a._root, views.reshape(a, shape)
    a._base = Borrowed(root._spec, root._handle) if root is a else root
    a._spec, a._handle = view._spec, view._handle


class flatiter:
    """``x.flat``: the elements in row-major order, to read and to write."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return iter(views.reshape(self.base, -1))

    def __getitem__(self, key: Any) -> Array:
        part = views.reshape(self.base, -1)[key]
        return part.copy() if part._root is self.base._root else part

    def __setitem__(self, key: Any, values: Any) -> None:
        a = self.base
        everything = FUNCTIONS["numpy"]["arange"]
        with selection.use(a.device):
            places = everything(*key.indices(a.size)) if type(key) is slice else None
            writing.put(a, everything(a.size)[key] if places is None else places, values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.copy(), dtype, copy=copy)

    def copy(self) -> Array:
        return _flatten(self.base)


def _conjugate(a: Array) -> Array:
    return elementwise.conj(a) if a.dtype.kind == "c" else a


def _setflags(a: Array, write: bool | None = None) -> None:
    """As ``numpy.ndarray.setflags``, for the one flag that can be set."""
    if write is not None:
        a.flags.writeable = write


def _rounded(a: Array, ndigits: int | None = None) -> Array | int:
    """Python's ``round``, which takes one value, and without digits gives an integer."""
    if a.ndim:
        raise TypeError(f"round() takes one value, not shape {a.shape}: use x.round()")
    return round(a.item()) if ndigits is None else a.round(ndigits)


OF_NDARRAY: dict[str, Function] = {
    **{name: _NUMPY[name] for name in _AS_FUNCTIONS},
    "astype": creation.astype,
    "copy": lambda a, order="C": creation.copied(a, order),
    "clip": arithmetic.clipped,
    "reshape": _reshape,
    "transpose": _transpose,
    "flatten": _flatten,
    "fill": _fill,
    "sort": _in_place("sort"),
    "partition": _in_place("partition"),
    "choose": _choose,
    "compress": lambda a, condition, axis=None, out=None: _NUMPY["compress"](
        condition, a, axis, out
    ),
    "put": lambda a, indices, values, mode="raise": writing.put(a, indices, values, mode),
    "view": _view,
    "conj": _conjugate,
    "conjugate": _conjugate,
}


def _method(name: str, ours: Function) -> Function:
    run = Routine(f"Array.{name}", ours, getattr(np.ndarray, name)).run

    def method(*args: Any, **kwargs: Any) -> Any:
        return run(args[0].device, args, kwargs)

    method.__name__, method.__qualname__ = name, f"Array.{name}"
    method.__doc__ = f"As ``numpy.ndarray.{name}``."
    return method


MEMBERS: dict[str, Any] = {
    **{name: _method(name, ours) for name, ours in OF_NDARRAY.items()},
    "setflags": _setflags,
    "tobytes": lambda a, order="C": to_numpy(_flatten(a, order)).tobytes(),
    "tofile": lambda a, *args, **options: to_numpy(a).tofile(*args, **options),
    "flat": property(flatiter, lambda a, values: flatiter(a).__setitem__(slice(None), values)),
    "strides": property(lambda a: tuple([step * a.itemsize for step in a._spec.strides])),
    "shape": vars(Array)["shape"].setter(_set_shape),
    "__round__": _rounded,
    "__copy__": creation.copied,
    "__deepcopy__": lambda a, memo: creation.copied(a),
    "__array_function__": protocols.array_function,
    "__array_ufunc__": protocols.array_ufunc,
}
"""What takes the places of the stand-ins of `crosswire.interop.numpy_hooks`."""

for _name, _member in MEMBERS.items():
    setattr(Array, _name, _member)
