"""Binds `Array`'s operators and methods to the public functions, which are defined above it."""

import operator
import sys
from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from crosswire.functions import (
    casting,
    elementwise,
    host,
    indexing,
    printing,
    products,
    reductions,
    views,
)
from crosswire.functions.comparing import compare
from crosswire.functions.datatypes import API_VERSIONS
from crosswire.functions.operands import binary, power, promoting, refuse_negative_powers
from crosswire.ops.elementwise import ELEMENTWISE, same_kind
from crosswire.plugin import Op, Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, SIGNATURES_KEPT, active, assign, update
from crosswire.runtime.pending import OPEN

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
_COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
_UNARY = {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "bitwise_invert"}


_PLAIN = frozenset({Array, int, float})
_HOST_DATA = (np.ndarray, list, tuple, range)

Method = Callable[[Array, Any], Any]


def _decides(other: Any) -> bool:
    """Whether the other operand of an operator gets its turn, as it is nothing a device holds."""
    if isinstance(other, np.ndarray | np.generic):
        return host.is_special(other) or other.dtype.kind in "mMOSU"
    foreign = hasattr(other, "__array_ufunc__") and not isinstance(other, Array)
    return foreign or other is None or isinstance(other, str)


def _beside(other: Any, x: Array) -> Any:
    """A NumPy array or a list goes to the device, as it does in NumPy's functions."""
    if host.is_special(other):
        raise TypeError(
            f"a {type(other).__name__} means more than its values, which a Crosswire array cannot "
            "keep: pass numpy.asarray() of it, or fill a masked array first"
        )
    return host.asarray(other, device=x.device) if isinstance(other, _HOST_DATA) else other


def _repeats(op: Op, x: Array, other: Any) -> bool:
    """Whether this is as in ``[0] * x.sum()``, where NumPy's scalars repeat the sequence."""
    return op.name == "multiply" and isinstance(other, list | tuple) and host.is_scalar(x)


def _operator(op: Op, run: Callable[[Op, Any, Any], Array]) -> Method:
    checked = run is power

    def method(self: Array, other: Any) -> Any:
        # `binary` written out, as its call would add a sixth to the time of a small op.
        kind, dispatcher = type(other), active()
        form = (
            other._spec
            if kind is Array
            else kind
            if kind is float
            else getattr(other, "_spec", kind)
        )
        key = op, self._spec, form
        if not (checked and self._spec.dtype.kind in "biu") and (
            runner := dispatcher.runners.get(key) or dispatcher.resized(key)
        ):
            try:
                return runner(self, other)
            except OverflowError:
                pass  # A comparison can answer for a number that does not fit.
        try:
            return run(op, self, other)
        except TypeError:
            if _decides(other) or _repeats(op, self, other):
                return NotImplemented
            if not isinstance(other, _HOST_DATA):
                raise
        return run(op, self, _beside(other, self))

    return method


def _reflected(op: Op, run: Callable[[Op, Any, Any], Array]) -> Method:
    checked = run is power

    def method(self: Array, other: Any) -> Any:
        if not checked and (runner := active().runners.get((op, type(other), self._spec))):
            return runner(other, self)
        try:
            return run(op, other, self)
        except TypeError:
            if isinstance(other, str) or _repeats(op, self, other):
                return NotImplemented
            if not isinstance(other, _HOST_DATA):
                raise
        return run(op, _beside(other, self), self)

    return method


def _in_place(op: Op, anew: Method) -> Method:
    checked = op.name == "pow"

    def method(self: Array, other: Any) -> Any:
        if not self._spec.shape and self._base is None:  # `host.is_scalar`, written out.
            return anew(self, other)
        if type(other) not in _PLAIN and not isinstance(other, Array):
            _, other = promoting(self, _beside(other, self))
        if checked and self.dtype.kind == "i":
            refuse_negative_powers(self, other)
        update(self, op, other)
        return self

    return method


def _product(a: Array, b: Array) -> Array:
    """``a @ b``. As in NumPy it takes booleans too, whose sum is whether any term is true."""
    try:
        return products.matmul(a, b)
    except TypeError:
        if not getattr(a, "dtype", None) is getattr(b, "dtype", None) is dtypes.bool_:
            raise
    return products.matmul(*[casting.astype(x, dtypes.float32) for x in (a, b)]) != 0


def _matmul(self: Array, other: Any) -> Any:
    if isinstance(other, Array):
        return _product(self, other)
    if hasattr(other, "__rmatmul__") and not isinstance(other, np.ndarray):
        return NotImplemented
    return _product(self, _beside(other, self))


def _matmul_in_place(self: Array, other: Array) -> Array:
    product = self @ other
    if product.shape != self.shape:
        raise ValueError(f"@= would change shape {self.shape} to {product.shape}")
    if not same_kind(product.dtype, self.dtype):
        raise TypeError(f"@= gives {product.dtype}, which cannot be stored in {self.dtype}")
    assign(self, product)
    return self


def _transposed(self: Array) -> Array:
    spec = self._spec
    if not spec.ndim:
        return self if self._base is None else self._seen_as(spec)
    if spec.form.in_numpy and type(self) is Array:
        return Array(_reversed(spec), self._handle.T, self._root, self._offset)
    return self._seen_as(_reversed(spec))


@lru_cache(maxsize=SIGNATURES_KEPT)
def _reversed(spec: Spec) -> Spec:
    return Spec(spec.device, spec.dtype, spec.shape[::-1], spec.strides[::-1])


def _component(function: Callable[[Array], Array]) -> property:
    def store(self: Array, value: Any) -> None:
        function(host.created(self))[...] = value

    return property(function, store)


def _item(self: Array, *position: Any) -> Any:
    """The only element as a Python number, or the one at a flat position or at an index."""
    if position:
        index = position[0] if isinstance(position[0], tuple) else position
        self = (views.reshape(self, -1) if len(index) == 1 else self)[index]
    if self._spec.size != 1:
        raise ValueError(f"an array of shape {self.shape} is not one value: reduce it first")
    in_numpy = self._spec.form.in_numpy and type(self) is Array
    if in_numpy and (active().reads_at_once() if OPEN else active() is EAGER):
        return self._handle.item()
    return host.to_numpy(self).item()


def _index(self: Array) -> int:
    if self._spec.dtype.kind not in "iu" or self._spec.ndim:
        raise TypeError(f"only a zero-dimensional integer array is an index, not {self._spec}")
    return operator.index(_item(self))


def _namespace(self: Array, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in API_VERSIONS:
        raise ValueError(
            f"the array API's versions are {', '.join(API_VERSIONS)}, not {api_version}"
        )
    return sys.modules["crosswire"]


_METHODS: dict[str, Any] = {
    "__matmul__": _matmul,
    "__rmatmul__": lambda self, other: _product(_beside(other, self), self),
    "__imatmul__": _matmul_in_place,
    "__divmod__": lambda self, other: (self // other, self % other),
    "__rdivmod__": lambda self, other: (other // self, other % self),
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "__bool__": lambda self: bool(_item(self)),
    "__int__": lambda self: int(_item(self)),
    "__float__": lambda self: float(_item(self)),
    "__complex__": lambda self: complex(_item(self)),
    "__index__": _index,
    "__hash__": None,
    "__array_namespace__": _namespace,
    "__str__": printing.as_str,
    "__repr__": printing.as_repr,
    "__format__": printing.formatted,
    "__contains__": lambda self, value: bool(reductions.any(self == value)),
    "real": _component(views.real),
    "imag": _component(views.imag),
    "item": _item,
    "tolist": lambda self: host.to_numpy(self).tolist(),
    "to_device": host.to_device,
    "T": property(_transposed, doc="All axes in reverse order."),
    "mT": property(views.matrix_transpose),
}


def bind() -> None:
    """Give `Array` its methods."""
    for symbol, name in _UNARY.items():
        setattr(Array, f"__{symbol}__", getattr(elementwise, name))
    for symbol, name in _COMPARISONS.items():
        setattr(Array, f"__{symbol}__", _operator(ELEMENTWISE[name], compare))
    for symbol, name in _ARITHMETIC.items():
        op, run = ELEMENTWISE[name], power if name == "pow" else binary
        setattr(Array, f"__{symbol}__", forward := _operator(op, run))
        setattr(Array, f"__r{symbol}__", _reflected(op, run))
        setattr(Array, f"__i{symbol}__", _in_place(op, forward))
    for name, method in _METHODS.items():
        setattr(Array, name, method)
