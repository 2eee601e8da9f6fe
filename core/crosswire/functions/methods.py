"""Binds `Array`'s operators and methods to the public functions, which are defined above it."""

import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from crosswire.errors import UnsupportedError
from crosswire.functions import elementwise, host, indexing, products, views
from crosswire.ops.elementwise import ELEMENTWISE
from crosswire.plugin import HostArray, Op
from crosswire.runtime import policy, transfer
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply_into, assign, binary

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
_OTHERS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
    "neg": "negative",
    "pos": "positive",
    "abs": "abs",
    "invert": "bitwise_invert",
}


def _reflected(op: Op) -> Callable[[Array, Any], Array]:
    return lambda self, other: binary(op, other, self)


def _in_place(op: Op) -> Callable[[Array, Any], Array]:
    def update(self: Array, other: Any) -> Array:
        apply_into(self, op, self, other)
        return self

    return update


def _matmul_in_place(self: Array, other: Array) -> Array:
    product = products.matmul(self, other)
    if product.shape != self.shape:
        raise ValueError(f"@= would change shape {self.shape} to {product.shape}")
    assign(self, product)
    return self


def _transposed(self: Array) -> Array:
    return views.permute_dims(self, range(self.ndim - 1, -1, -1))


def _item(self: Array) -> Any:
    """The only element, as a Python number."""
    if self.size != 1:
        raise ValueError(f"an array of shape {self.shape} is not one value: reduce it first")
    return host.to_numpy(self).item()


def _index(self: Array) -> int:
    if self.dtype.kind not in "iu" or self.ndim:
        raise TypeError(f"only a zero-dimensional integer array is an index, not {self._spec}")
    return operator.index(_item(self))


def _as_numpy(self: Array, dtype: Any = None, copy: bool | None = None) -> HostArray:
    if hasattr(self.device.runtime, "borrow") and (shared := transfer.host_view(self)) is not None:
        return np.asarray(shared, dtype, copy=copy)
    if policy.current() == "error":
        raise UnsupportedError(
            f"NumPy asked for the values of an array on {self.device}, and fallback is 'error': "
            "call to_numpy() where that copy is meant"
        )
    if copy is False:
        raise ValueError(f"copy=False, but an array on {self.device} must be copied to the host")
    return np.asarray(host.to_numpy(self), dtype)


def _namespace(self: Array, /, *, api_version: str | None = None) -> ModuleType:
    return sys.modules["crosswire"]


_METHODS: dict[str, Any] = {
    "__matmul__": products.matmul,
    "__imatmul__": _matmul_in_place,
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "__bool__": lambda self: bool(_item(self)),
    "__int__": lambda self: int(_item(self)),
    "__float__": lambda self: float(_item(self)),
    "__complex__": lambda self: complex(_item(self)),
    "__index__": _index,
    "__hash__": None,
    "__array__": _as_numpy,
    "__array_ufunc__": None,
    "__array_namespace__": _namespace,
    "__str__": lambda self: str(host.to_numpy(self)),
    "__repr__": lambda self: f"Array({self._spec}, device={self.device})",
    "item": _item,
    "tolist": lambda self: host.to_numpy(self).tolist(),
    "to_device": host.to_device,
    "T": property(_transposed, doc="All axes in reverse order."),
    "mT": property(views.matrix_transpose),
}


def bind() -> None:
    """Give `Array` its methods."""
    for symbol, name in (_ARITHMETIC | _OTHERS).items():
        setattr(Array, f"__{symbol}__", getattr(elementwise, name))
    for symbol, name in _ARITHMETIC.items():
        setattr(Array, f"__r{symbol}__", _reflected(ELEMENTWISE[name]))
        setattr(Array, f"__i{symbol}__", _in_place(ELEMENTWISE[name]))
    for name, method in _METHODS.items():
        setattr(Array, name, method)
