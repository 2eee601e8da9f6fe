"""Binds `Array`'s operators and methods to the public functions, which are defined above it."""

import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from crosswire.functions import elementwise, host, indexing, printing, products, reductions, views
from crosswire.functions.comparing import compare
from crosswire.functions.datatypes import API_VERSIONS
from crosswire.ops.elementwise import ELEMENTWISE, same_kind
from crosswire.plugin import Op
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active, apply_into, assign, binary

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


def _decides(other: Any) -> bool:
    """Whether the other operand of an operator gets its turn: another library's array, or None."""
    foreign = hasattr(other, "__array_ufunc__") and not isinstance(other, Array | np.ndarray)
    return foreign or other is None or isinstance(other, str)


def _operator(op: Op, run: Callable[[Op, Any, Any], Array]) -> Callable[[Array, Any], Any]:
    def method(self: Array, other: Any) -> Any:
        # `binary` written out, as its call would add a sixth to the time of a small op.
        if type(other) is Array and (runner := active().runners.get((op, self._spec, other._spec))):
            return runner(self, other)
        try:
            return run(op, self, other)
        except TypeError:
            if _decides(other):
                return NotImplemented
            if not isinstance(other, np.ndarray):
                raise
        return run(op, self, _beside(other, self))

    return method


def _beside(other: Any, x: Array) -> Any:
    """A NumPy array goes to the device, as it does from the left, through NumPy's ufunc."""
    return host.asarray(other, device=x.device) if isinstance(other, np.ndarray) else other


def _reflected(op: Op) -> Callable[[Array, Any], Array]:
    return lambda self, other: binary(op, other, self)


def _in_place(op: Op) -> Callable[[Array, Any], Array]:
    def update(self: Array, other: Any) -> Array:
        apply_into(self, op, self, _beside(other, self) if type(other) is np.ndarray else other)
        return self

    return update


def _matmul(self: Array, other: Any) -> Any:
    if type(other) is Array:
        return products.matmul(self, other)
    if hasattr(other, "__rmatmul__") and not isinstance(other, Array | np.ndarray):
        return NotImplemented
    return products.matmul(self, _beside(other, self))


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
    return self._view(spec.shape[::-1], spec.strides[::-1])


def _component(function: Callable[[Array], Array]) -> property:
    def store(self: Array, value: Any) -> None:
        function(self)[...] = value

    return property(function, store)


def _item(self: Array) -> Any:
    """The only element, as a Python number."""
    if self._spec.size != 1:
        raise ValueError(f"an array of shape {self.shape} is not one value: reduce it first")
    return host.to_numpy(self).item()


def _index(self: Array) -> int:
    if self.dtype.kind not in "iu" or self.ndim:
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
    for symbol, name in (_ARITHMETIC | _COMPARISONS).items():
        run = compare if symbol in _COMPARISONS else binary
        setattr(Array, f"__{symbol}__", _operator(ELEMENTWISE[name], run))
    for symbol, name in _ARITHMETIC.items():
        setattr(Array, f"__r{symbol}__", _reflected(ELEMENTWISE[name]))
        setattr(Array, f"__i{symbol}__", _in_place(ELEMENTWISE[name]))
    for name, method in _METHODS.items():
        setattr(Array, name, method)
