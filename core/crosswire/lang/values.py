"""The numbers of a kernel. Their operators add operations to the kernel that is being traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from crosswire.lang import ir
from crosswire.lang.builder import constant, current
from crosswire.lang.folding import held
from crosswire.plugin import DType, dtypes
from crosswire.plugin.promotion import with_number

NUMBERS = (bool, int, float, complex, np.number, np.bool_, dtypes.bfloat16.type)
"""The types of the numbers that are known when a kernel is traced."""
OPERATORS: dict[str, Callable[..., Any]] = {}
"""What each operator does, by the name of its op. `elementwise` fills it."""


class Type(NamedTuple):
    """A ``weak`` number counts for its kind alone in promotion, as Python's own numbers do."""

    dtype: DType
    weak: bool = False


def _operator(name: str, reflected: bool = False) -> Any:
    def apply(self: Value, *others: Any) -> Any:
        if others and not is_number(others[0]):
            return NotImplemented
        return OPERATORS[name](*others, self) if reflected else OPERATORS[name](self, *others)

    return apply


def _pair(name: str) -> tuple[Any, Any]:
    return _operator(name), _operator(name, reflected=True)


class Value:
    """A number that is known when the kernel runs.

    A complex number has two ``nodes``. A 16-bit float is held as a float32 that is already rounded.
    """

    __slots__ = ("dtype", "nodes", "weak")
    __array_ufunc__ = None  # So that NumPy's scalars leave their operators to this class.

    def __init__(self, dtype: DType, *nodes: ir.Node, weak: bool = False) -> None:
        self.dtype, self.nodes, self.weak = dtype, nodes, weak

    __add__, __radd__ = _pair("add")
    __sub__, __rsub__ = _pair("subtract")
    __mul__, __rmul__ = _pair("multiply")
    __truediv__, __rtruediv__ = _pair("divide")
    __floordiv__, __rfloordiv__ = _pair("floor_divide")
    __mod__, __rmod__ = _pair("remainder")
    __pow__, __rpow__ = _pair("pow")
    __and__, __rand__ = _pair("bitwise_and")
    __or__, __ror__ = _pair("bitwise_or")
    __xor__, __rxor__ = _pair("bitwise_xor")
    __lshift__, __rlshift__ = _pair("bitwise_left_shift")
    __rshift__, __rrshift__ = _pair("bitwise_right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("abs"), _operator("bitwise_invert")
    conjugate = conj = _operator("conj")

    @property
    def node(self) -> ir.Node:
        """Its one node, if it is not complex."""
        (node,) = self.nodes
        return node

    @property
    def kind(self) -> str:
        return dtypes.kind(self.dtype)

    @property
    def real(self) -> Any:
        return Value(dtypes.real_of(self.dtype), self.nodes[0], weak=self.weak)

    @property
    def imag(self) -> Any:
        real = dtypes.real_of(self.dtype)
        node = self.nodes[1] if self.kind == "c" else constant(0, self.nodes[0].dtype)
        return Value(real, node, weak=self.weak)

    def astype(self, dtype: Any) -> Any:
        """This number in another dtype. At the group level, a float must fit an integer dtype."""
        return OPERATORS["astype"](self, dtypes.as_dtype(dtype))

    def view(self, dtype: Any) -> Any:
        """The same bits as another dtype of the same size."""
        return OPERATORS["view"](self, dtypes.as_dtype(dtype))

    def bit_count(self) -> Any:
        return OPERATORS["bit_count"](self)

    def bit_length(self) -> Any:
        return OPERATORS["bit_length"](self)

    def __bool__(self) -> bool:
        return bool(self._known())

    def __index__(self) -> int:
        return int.__index__(self._known())

    def _known(self) -> Any:
        if (value := known(self)) is None:
            current().demand(self.nodes)
        return value

    def __format__(self, spec: str) -> str:
        return "?" if (number := known(self)) is None else format(number, spec)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        if (number := known(self)) is not None:
            return repr(number) if self.weak else f"{self.dtype}({number!r})"
        return f"<{'weak ' * self.weak}{self.dtype} in a kernel>"


def is_number(x: object) -> bool:
    return isinstance(x, (Value, *NUMBERS))


def known(x: Any) -> Any:
    """The Python number that ``x`` is, or None if it depends on the launch."""
    if not isinstance(x, Value):
        return x.item() if isinstance(x, np.generic) else x
    parts = [node.value for node in x.nodes if isinstance(node, ir.Constant)]
    if len(parts) < len(x.nodes):
        return None
    return complex(*parts) if len(parts) == 2 else parts[0]


def type_of(x: Any) -> Type:
    """The type of a value or a number."""
    if isinstance(x, Value):
        return Type(x.dtype, x.weak)
    if isinstance(x, np.generic):
        return Type(dtypes.as_dtype(x.dtype))
    if not isinstance(x, NUMBERS):
        if refuse := getattr(type(x), "refuse", None):
            refuse(x)
        raise TypeError(f"a number is needed here, not {type(x).__name__}")
    return weak(
        next(kind.__name__[0] for kind in (bool, int, float, complex) if isinstance(x, kind))
    )


def weak(kind: str) -> Type:
    """The type of Python's numbers of a kind."""
    builder = current()
    if kind == "c":
        return Type(dtypes.promote(builder.default_float, dtypes.complex64), True)
    return Type(
        {"b": dtypes.bool_, "f": builder.default_float}.get(kind, builder.default_int), True
    )


def promoted(*types: Type) -> Type:
    """The common type, as Crosswire promotes arrays and numbers."""
    if types.count(types[0]) == len(types):
        return types[0]
    strong = [each.dtype for each in types if not each.weak]
    dtype = dtypes.promote(*strong) if strong else dtypes.bool_
    for each in types:
        dtype = with_number(dtype, each.dtype) if each.weak else dtype
    if dtypes.real_of(dtype) == dtypes.float64 and not current().target.float64:
        dtype = dtypes.complex64 if dtype.kind == "c" else dtypes.float32
    return Type(dtype, not strong)


def part_dtypes(dtype: DType) -> tuple[DType, ...]:
    """The dtypes of the nodes that hold a number."""
    return (dtypes.real_of(dtype),) * 2 if dtype.kind == "c" else (dtypes.widened(dtype),)


def literal(number: Any, dtype: DType, weak: bool = False) -> Value:
    """A known number as a value."""
    parts = (number.real, number.imag) if dtype.kind == "c" else (number.real,)
    real, holder = dtypes.real_of(dtype), part_dtypes(dtype)[0]
    return Value(dtype, *[ir.Constant(holder, held(part, real)) for part in parts], weak=weak)


def primitive(op: str, *args: Any, dtype: DType | None = None) -> Any:
    """One op of the IR, on real values of one dtype. Plain numbers take that dtype."""
    model = next(arg for arg in reversed(args) if isinstance(arg, Value)).node.dtype
    nodes = [arg.node if isinstance(arg, Value) else constant(arg, model) for arg in args]
    result = model if dtype is None else dtype
    return Value(result, current().emit(op, result, *nodes))


def select(condition: Value, a: Value, b: Value) -> Any:
    """``a`` or ``b``, which have one dtype."""
    emit, test = current().emit, condition.node
    if a.dtype == dtypes.bool_ and known(b) is False:
        return Value(a.dtype, emit("and", a.dtype, test, a.node), weak=a.weak)
    if a.dtype == dtypes.bool_ and known(a) is True:
        return Value(a.dtype, emit("or", a.dtype, test, b.node), weak=a.weak)
    nodes = [emit("select", x.dtype, test, x, y) for x, y in zip(a.nodes, b.nodes, strict=True)]
    return Value(a.dtype, *nodes, weak=a.weak)
