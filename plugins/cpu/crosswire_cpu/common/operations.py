"""Writes the steps of a real-valued `Program` on vectors, with the special cases of NumPy."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from crosswire.plugin import DType, Program, Step, dtypes
from crosswire.plugin.dtypes import (
    HALVES,
    float32,
    float64,
    int32,
    int64,
    largest_within,
    uint32,
    uint64,
)
from crosswire_cpu.common import remainders, ufuncs
from crosswire_cpu.common.code import Code, Variable, symbol
from crosswire_cpu.common.exponential import exp, expm1, log, log1p, logaddexp, tanh
from crosswire_cpu.common.hypotenuse import hypot
from crosswire_cpu.common.pointers import Pointer, decoded, encoded
from crosswire_cpu.common.trigonometric import cos, sin
from crosswire_cpu.common.values import Value, alike, intrinsic, maximum, minimum, unsigned, where

Values = dict[int, Value]
_Table = dict[str, Callable[..., Value]]


def _same(x: Value) -> Value:
    return x


def _shift(x: Value, count: Value, left: bool) -> Value:
    bits = 8 * x.dtype.itemsize
    within = count.to(unsigned(x.dtype)) < bits
    safe = where(within, count, bits - 1)
    if not left and x.dtype.kind == "i":
        return x >> safe
    return where(within, x << safe if left else x >> safe, 0)


_ANY: _Table = {
    **dict.fromkeys(["positive", "conj"], _same),
    **dict.fromkeys(["bitwise_and", "logical_and"], operator.and_),
    **dict.fromkeys(["bitwise_or", "logical_or"], operator.or_),
    **dict.fromkeys(["bitwise_xor", "logical_xor"], operator.xor),
    **dict.fromkeys(["bitwise_invert", "logical_not"], operator.invert),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "sign": lambda x: where(x > 0, 1, where(x < 0, x.full(-1), where(x == 0, 0, x))),
    "maximum": maximum,
    "minimum": minimum,
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "where": where,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "isnan": lambda x: x != x,
}
_FLOATING: _Table = _ANY | {
    **{name: partial(intrinsic, name) for name in ("sqrt", "ceil", "floor", "trunc", "copysign")},
    "round": partial(intrinsic, "rint"),
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "logaddexp": logaddexp,
    "tanh": tanh,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "signbit": lambda x: intrinsic("copysign", 1, x) < 0,
}
_MOSTLY_WRITTEN: _Table = {
    "sin": sin,
    "cos": cos,
    "hypot": hypot,
    "remainder": remainders.remainder,
    "floor_divide": remainders.floor_divide,
}
"""Functions of floats that call NumPy's loop only for rare arguments."""
_WHOLE: _Table = _ANY | {
    **dict.fromkeys(["ceil", "floor", "trunc", "round"], _same),
    "bitwise_left_shift": partial(_shift, left=True),
    "bitwise_right_shift": partial(_shift, left=False),
    "isinf": lambda x: x != x,
    "isfinite": lambda x: x == x,
}
_BY_KIND: dict[str, _Table] = {
    "f": _FLOATING,
    "i": _WHOLE,
    "u": _WHOLE,
    "b": _WHOLE | {"add": operator.or_},
}

_COSTS = {
    "exp": 16,
    "log": 24,
    "tanh": 28,
    "divide": 6,
    "reciprocal": 6,
    "sqrt": 10,
    "logaddexp": 50,
}
_COSTS |= dict.fromkeys(ufuncs.BORROWED, 60)
_COSTS |= dict.fromkeys(["expm1", "log1p", *_MOSTLY_WRITTEN], 28)


def cost(step: Step) -> int:
    """About how many vector instructions a step takes."""
    return _COSTS.get(step.op, 1) + 2 * (step.dtype in HALVES)


def calls_numpy(step: Step) -> bool:
    """Whether the step is a call of one of NumPy's loops."""
    is_borrowed = step.op in ufuncs.BORROWED and step.op not in _MOSTLY_WRITTEN
    return is_borrowed and dtypes.kind(step.dtype) == "f"


class Source(Protocol):
    """Where a program's values come from."""

    def read(self, operand: int) -> Value:
        """An input, or the ``index``, which is numbered after the outputs."""

    def used(self, lanes: int) -> Value | int:
        """How many lanes of such a vector hold elements."""


def evaluate(
    code: Code, program: Program, targets: Iterable[int], known: Values, source: Source
) -> Values:
    """The ``known`` values, and all that it takes to go from those to ``targets``.

    A value that is the same in all lanes stays a number.
    """
    values = dict(known)
    for number in program.needed(targets, known):
        if number < len(program.inputs):
            values[number] = source.read(number)
            continue
        step = program.step(number)
        if step.op == "constant":
            held = np.array(step.value).astype(step.dtype).item()
            values[number] = code.number(held, dtypes.widened(step.dtype))
        elif step.op == "index":
            position = source.read(len(program.inputs) + len(program.outputs))
            values[number] = cast(position, step.dtype)
        else:
            args = [values[arg] for arg in step.args]
            lanes = max(arg.lanes for arg in args)
            args = [spread(arg, lanes) if arg.lanes > 1 else arg for arg in args]
            values[number] = _apply(code, step, program.dtypes[step.args[-1]], args, source)
    return values


def spread(value: Value, lanes: int) -> Value:
    """A value with each lane repeated, to fill this many."""
    if value.lanes in (1, lanes):
        return value.splat(lanes)
    return value.shuffle(lane * value.lanes // lanes for lane in range(lanes))


def cast(x: Value, dtype: DType) -> Value:
    """A value converted as ``astype`` converts it."""
    if x.dtype == float64 and dtype == dtypes.float16:
        # Rounded to odd first, so that the second rounding is as if it were the only one.
        near = x.to(float32)
        odd = (near.view(uint32) - (abs(near.to(float64)) > abs(x)).to(uint32)) | 1
        x = where((near.to(float64) == x) | (x != x), near, odd.view(float32))
    elif x.dtype.kind == "f" and dtype.kind in "iu":
        return _saturated(x, dtype)
    return decoded(encoded(x, dtype), dtype) if dtype in HALVES else x.to(dtype)


def _saturated(x: Value, dtype: DType) -> Value:
    """LLVM has an intrinsic for this, but on x86 it converts one lane at a time."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    exact = largest_within(x.dtype, dtype) == high
    inside = where(x > low, x, low)
    inside = where(inside < high, inside, high) if exact else inside
    # Processors convert to the wide signed types most quickly.
    whole = inside.to(dtype if dtype == uint64 else int64 if high >= 2**31 else int32)
    whole = whole if exact else where(x >= high, high, whole)
    return (where(x == x, whole, 0) if low else whole).to(dtype)


def _apply(code: Code, step: Step, given: DType, args: list[Value], source: Source) -> Value:
    if step.op == "astype":
        exact = args[0]
    elif step.op == "nextafter" and given in HALVES:
        exact = _next_half(given, *alike(*args))
    elif calls_numpy(step) and step.op == "pow" and args[1].lanes == 1:
        exact = _to_one_power(code, args, source)
    elif calls_numpy(step):
        exact = _borrowed(code, step.op, args, source)
    elif step.op in _MOSTLY_WRITTEN and dtypes.kind(given) == "f":
        write = _MOSTLY_WRITTEN[step.op]
        exact = write(code, *args, lambda *rare: _borrowed(code, step.op, [*rare], source))
    elif step.op in _WHOLE_WITH_BRANCHES:
        exact = _WHOLE_WITH_BRANCHES[step.op](code, *alike(*args))
    else:
        exact = _BY_KIND[dtypes.kind(given)][step.op](*args)
    return cast(exact, step.dtype)


def call_numpy(
    code: Code, op: str, count: Value | int, operands: Sequence[tuple[Pointer, Value | int]]
) -> None:
    """Run NumPy's loop on the inputs and then the output, each given with its stride."""
    dtype = operands[0][0].dtype
    places, steps, length = code.stack(len(operands)), code.stack(len(operands)), code.stack(1)
    for slot, (pointer, stride) in enumerate(operands):
        places[slot], steps[slot] = pointer.address, stride * dtype.itemsize
    length[0] = count
    loop, data = (symbol(code.builder, ufuncs.symbol_name(op, dtype, t))[0] for t in ufuncs.TABLES)
    code.call_address(loop, places.address, length.address, steps.address, data)


def _borrowed(code: Code, op: str, args: list[Value], source: Source) -> Value:
    lanes = max(arg.lanes for arg in args)
    return borrowed(code, op, args, source.used(lanes) if lanes > 1 else 1)


def borrowed(code: Code, op: str, args: list[Value], used: Value | int) -> Value:
    """What NumPy's loop gives in the first lanes."""
    lanes = max(arg.lanes for arg in args)
    lengths = [*[arg.lanes for arg in args], lanes]
    # The padding keeps the buffers apart: NumPy takes those that touch for overlapping.
    buffers = [code.stack(length + 1, args[0].dtype) for length in lengths]
    for buffer, arg in zip(buffers, args, strict=False):
        buffer.store(arg)
    strides = [int(length == lanes) for length in lengths]
    call_numpy(code, op, used, list(zip(buffers, strides, strict=True)))
    return buffers[-1].load(lanes)


def _to_one_power(code: Code, args: list[Value], source: Source) -> Value:
    base, exponent = args
    result = Variable(base * base)
    with code.when(exponent == 0.5):
        result.value = where(base == -np.inf, np.inf, abs(intrinsic("sqrt", base)))
    with code.when((exponent != 2) & (exponent != 0.5)):
        result.value = _borrowed(code, "pow", args, source)
    return result.value


def _next_half(dtype: DType, x: Value, toward: Value) -> Value:
    bits = encoded(x, dtype)
    moved = where((x < toward) == (x > 0), bits + 1, bits - 1)
    moved = where(x == 0, where(toward > 0, bits.full(1), 0x8001), moved)
    unordered = (x != x) | (toward != toward)
    return where(unordered, x + toward, where(x == toward, toward, decoded(moved, dtype)))


def _floor_divide(code: Code, a: Value, b: Value) -> Value:
    # No processor divides vectors of integers, but a float that holds both gives the exact floor.
    divisor, holder = where(b == 0, 1, b), float32 if a.dtype.itemsize < 4 else float64
    x, y = a.to(holder), divisor.to(holder)
    quotient = Variable(intrinsic("floor", x / y).to(int64 if holder == float64 else int32))
    if a.dtype.itemsize == 8:
        with code.when(((abs(x) >= 2.0**53) | (abs(y) >= 2.0**53)).any()):
            negates = (divisor == -1) & (divisor < 0)
            safe = where(negates, 1, divisor)
            inexact = (a % safe != 0) & ((a < 0) != (safe < 0))
            quotient.value = where(negates, -a, a // safe - inexact.to(a.dtype))
    return where(b == 0, 0, quotient.value.to(a.dtype))


def _remainder(code: Code, a: Value, b: Value) -> Value:
    return where(b == 0, 0, a - _floor_divide(code, a, b) * b)


def _power(code: Code, base: Value, exponent: Value) -> Value:
    result, square = Variable(base.full(1)), Variable(base)
    left = Variable(where(exponent < 0, exponent & 1, exponent))
    with code.repeat() as until:
        until(~(left.value != 0).any())
        result.value = where((left.value & 1) != 0, result.value * square.value, result.value)
        square.value *= square.value
        left.value >>= 1
    return where((exponent < 0) & (base != 1) & (base != -1), 0, result.value)


_WHOLE_WITH_BRANCHES: _Table = {
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "pow": _power,
}
