"""Numbers and vectors of generated code. Their operators write LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from crosswire.plugin import DType
from crosswire.plugin.dtypes import bool_, int32

Number: TypeAlias = "Value | float"


def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    """The type of a number, or of a vector of them."""
    if dtype.kind == "f":
        element = {2: ir.HalfType, 4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    else:
        element = ir.IntType(1 if dtype == bool_ else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def constant(builder: Any, number: float | Sequence[float], dtype: DType) -> Value:
    """A number, or a vector of several."""
    if isinstance(number, Sequence):
        if len(number) > 1:
            return Value(builder, llvm_type(dtype, len(number))(list(map(int, number))), dtype)
        (number,) = number
    return Value(
        builder, llvm_type(dtype)(float(number) if dtype.kind == "f" else int(number)), dtype
    )


def call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    """Call a C function or an LLVM intrinsic on raw values."""
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    if name.startswith("llvm.") and not name.startswith(("llvm.x86.", "llvm.aarch64.")):
        # LLVM corrects the suffix, which need only tell the overloads apart.
        name += "." + "".join(filter(str.isalnum, str(signature)))
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, args)


def _operator(floating: str, signed: str, unsigned: str = "", flip: bool = False) -> Any:
    def apply(self: Value, other: Number) -> Value:
        a, b = alike(other, self) if flip else alike(self, other)
        name = {"f": floating, "i": signed}.get(a.dtype.kind, unsigned or signed)
        if not name:
            raise TypeError(f"{a.dtype} has no such operator")
        return a.made(getattr(a.builder, name)(a.raw, b.raw))

    return apply


def _comparison(symbol: str) -> Callable[[Value, Number], Value]:
    floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"

    def compare(self: Value, other: Number) -> Value:
        a, b = alike(self, other)
        name = {"f": floating, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return a.made(getattr(a.builder, name)(symbol, a.raw, b.raw), bool_)

    return compare


class Value:
    """A number or a vector. A number beside a vector stands for each lane.

    Integers wrap, and ``//`` and ``%`` round toward zero, as in C.
    """

    __slots__ = ("builder", "dtype", "lanes", "raw")

    def __init__(self, builder: Any, raw: Any, dtype: DType) -> None:
        self.builder, self.raw, self.dtype = builder, raw, dtype
        self.lanes: int = getattr(raw.type, "count", 1)

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", flip=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", flip=True)
    __floordiv__, __mod__ = _operator("", "sdiv", "udiv"), _operator("", "srem", "urem")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __and__ = __rand__ = _operator("", "and_")
    __or__ = __ror__ = _operator("", "or_")
    __xor__ = __rxor__ = _operator("", "xor")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when its kernel runs: use where() or Code.when()")

    def __neg__(self) -> Value:
        return self.made(self.builder.fneg(self.raw)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype == bool_ else -1)

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return intrinsic("fabs", self)
        return where(self < 0, -self, self) if self.dtype.kind == "i" else self

    def made(self, raw: Any, dtype: DType | None = None) -> Value:
        """The result of an instruction, in this dtype or another."""
        return Value(self.builder, raw, self.dtype if dtype is None else dtype)

    def full(self, number: float) -> Value:
        """A constant of this dtype and length."""
        return constant(self.builder, number, self.dtype).splat(self.lanes)

    def splat(self, lanes: int) -> Value:
        """A number in every lane. A vector stays as it is."""
        if self.lanes > 1 or lanes == 1:
            return self
        kind = llvm_type(self.dtype, lanes)
        if isinstance(self.raw, ir.Constant):
            return self.made(_Splat(kind, self.raw))
        first = self.builder.insert_element(kind(ir.Undefined), self.raw, llvm_type(int32)(0))
        return self.made(first).shuffle([0] * lanes)

    def lane(self, index: Value | int) -> Value:
        """The number in one lane."""
        if self.lanes == 1:
            return self
        place = index.raw if isinstance(index, Value) else llvm_type(int32)(index)
        return self.made(self.builder.extract_element(self.raw, place))

    def shuffle(self, picks: Iterable[int], other: Value | None = None) -> Value:
        """The chosen lanes of this vector followed by ``other``."""
        picks = list(picks)
        if len(picks) == 1:
            return self.lane(picks[0])
        if self.lanes == 1:
            return self.splat(len(picks))
        second = self if other is None else other
        mask = constant(self.builder, picks, int32).raw
        return self.made(self.builder.shuffle_vector(self.raw, second.raw, mask))

    def halves(self) -> tuple[Value, Value]:
        """The first half of the lanes, and the second."""
        half = self.lanes // 2
        return self.shuffle(range(half)), self.shuffle(range(half, self.lanes))

    def view(self, dtype: DType) -> Value:
        """The same bits as another dtype."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.made(self.builder.bitcast(self.raw, llvm_type(dtype, lanes)), dtype)

    def to(self, dtype: DType) -> Value:
        """Converted as in C. A float that the integer cannot hold gives some integer."""
        source = self.dtype
        if source == dtype:
            return self
        if dtype == bool_:
            return self != 0
        wider = dtype.itemsize > source.itemsize or source == bool_
        if source.kind == "f" and dtype.kind == "f":
            name = "fpext" if wider else "fptrunc"
        elif source.kind == "f":
            name = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        else:
            name = "trunc" if not wider else "sext" if source.kind == "i" else "zext"
        raw = getattr(self.builder, name)(self.raw, llvm_type(dtype, self.lanes))
        if name.startswith("fpto"):
            # Out of range, the result is poison, which LLVM may spread to all that follows.
            raw = _frozen(self.builder, raw)
        return self.made(raw, dtype)

    def any(self) -> Value:
        """Whether any lane of a mask is set."""
        if self.lanes == 1:
            return self
        return self.made(call(self.builder, "llvm.vector.reduce.or", ir.IntType(1), self.raw))


class _Splat(ir.Value):  # type: ignore[misc]
    """A constant in every lane, which llvmlite would spell out lane by lane."""

    def __init__(self, kind: Any, number: Any) -> None:
        self.type, self._text = kind, f"splat ({number})"

    def get_reference(self) -> str:
        return self._text

    def __str__(self) -> str:
        return f"{self.type} {self._text}"


class _Freeze(ir.Instruction):  # type: ignore[misc]
    def descr(self, text: list[str]) -> None:
        text.append(f"freeze {self.type} {self.operands[0].get_reference()}\n")


def _frozen(builder: Any, raw: Any) -> Any:
    instruction = _Freeze(builder.block, raw.type, "freeze", [raw])
    builder.block.instructions.append(instruction)
    builder.position_at_end(builder.block)
    return instruction


def alike(*numbers: Number) -> list[Value]:
    """All in the dtype and length of the first vector among them, or of the first value."""
    model = max((n for n in numbers if isinstance(n, Value)), key=lambda value: value.lanes)
    return [
        n.to(model.dtype).splat(model.lanes) if isinstance(n, Value) else model.full(n)
        for n in numbers
    ]


def joined(pieces: Sequence[Value]) -> Value:
    """One vector of all these numbers, or of a power of two of like vectors."""
    first, half = pieces[0], len(pieces) // 2
    if not half:
        return first
    if first.lanes > 1:
        low, high = joined(pieces[:half]), joined(pieces[half:])
        return low.shuffle(range(2 * low.lanes), high)
    raw = first.splat(len(pieces)).raw
    for lane, number in enumerate(pieces[1:], 1):
        raw = first.builder.insert_element(raw, number.raw, llvm_type(int32)(lane))
    return first.made(raw)


def where(condition: Value, a: Number, b: Number) -> Value:
    """``a`` in the lanes that are set, and ``b`` in the others."""
    yes, no = (value.splat(condition.lanes) for value in alike(a, b))
    return yes.made(yes.builder.select(condition.raw, yes.raw, no.raw))


def intrinsic(name: str, *numbers: Number) -> Value:
    """One of LLVM's functions whose arguments and result have one type."""
    args = alike(*numbers)
    first = args[0]
    return first.made(call(first.builder, f"llvm.{name}", first.raw.type, *[a.raw for a in args]))


def fma(a: Number, b: Number, c: Number) -> Value:
    """``a * b + c``, rounded once where the processor can."""
    return intrinsic("fmuladd", a, b, c)


def plus_times(total: Value, a: Value, b: Value) -> Value:
    """``total + a * b``, for floats or integers."""
    return fma(a, b, total) if total.dtype.kind == "f" else total + a * b


def summed(vector: Value, lanes: int = 1) -> Value:
    """A vector's halves added up, until ``lanes`` are left."""
    while vector.lanes > lanes:
        low, high = vector.halves()
        vector = low + high
    return vector


def maximum(a: Number, b: Number) -> Value:
    """The greater, or NaN if either is."""
    x, y = alike(a, b)
    return _or_nan(x, where(x > y, x, y))


def minimum(a: Number, b: Number) -> Value:
    """The lesser, or NaN if either is."""
    x, y = alike(a, b)
    return _or_nan(x, where(x < y, x, y))


def _or_nan(x: Value, result: Value) -> Value:
    # With `x` for the NaN, LLVM would merge the two choices and lose the instruction for the first.
    return where(x != x, np.nan, result) if x.dtype.kind == "f" else result


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors, whose side is a power of two."""
    side, half = len(rows), len(rows) // 2
    woven = [lane + second for lane in range(side) for second in (0, side)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [a.shuffle(picks, b) for a, b in pairs for picks in (woven[:side], woven[side:])]
    return list(rows)


def unsigned(dtype: DType) -> DType:
    """The unsigned integer of the same size."""
    return np.dtype(f"u{dtype.itemsize}")
