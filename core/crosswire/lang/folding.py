"""Works out the ops whose results are known when a kernel is traced."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from crosswire.lang.ir import Constant, Node, Operation
from crosswire.plugin import DType

COMPARISONS: dict[str, Callable[..., Any]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_ANY: dict[str, Callable[..., Any]] = COMPARISONS | {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": abs,
    "select": lambda condition, a, b: a if condition else b,
}


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


_WHOLE: dict[str, Callable[..., Any]] = _ANY | {
    **{f"wrapping_{name}": _ANY[name] for name in ("add", "subtract", "multiply")},
    "divide": _quotient,
    "modulo": lambda a, b: a - _quotient(a, b) * b,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": lambda a: not a if isinstance(a, bool) else ~a,
    "shift_left": lambda a, b: a << b % 64,
    "shift_right": lambda a, b: a >> b % 64,
    "min": min,
    "max": max,
}
# Each is rounded correctly in float32 too, when it is computed in float64 first.
_FLOATING: dict[str, Callable[..., Any]] = _ANY | {
    **{name: getattr(np, name) for name in ("divide", "sqrt", "floor", "ceil", "trunc", "rint")},
    "min": np.fmin,
    "max": np.fmax,
}

# For integers and booleans: the right operand that changes nothing, and whether the left may be it.
_NEUTRAL = {
    **dict.fromkeys(["add", "wrapping_add", "or", "xor"], (0, True)),
    **dict.fromkeys(["subtract", "wrapping_subtract", "shift_left", "shift_right"], (0, False)),
    **dict.fromkeys(["multiply", "wrapping_multiply"], (1, True)),
    "divide": (1, False),
}


def held(value: Any, dtype: DType) -> bool | int | float:
    """A number as a dtype holds it. An integer wraps."""
    if dtype.kind == "b":
        return bool(value)
    if dtype.kind in "iu":
        bits = 8 * dtype.itemsize
        low = -(1 << bits - 1) if dtype.kind == "i" else 0
        return (int(value) - low) % (1 << bits) + low
    with np.errstate(over="ignore"):
        return float(np.asarray(float(value) if abs(value) >= 2**63 else value).astype(dtype))


def can_evaluate(node: Operation) -> bool:
    """Whether `evaluated` has a result for this op, whatever its operands are."""
    table = _FLOATING if node.args and node.args[-1].dtype.kind == "f" else _WHOLE
    return node.op == "cast" or node.op in table


def evaluated(op: str, dtype: DType, given: DType, values: Sequence[Any]) -> Any:
    """The result of an op on numbers of the ``given`` dtype, or None to leave it to the device."""
    if op == "cast":
        return held(values[0], dtype) if dtype.kind in "bf" or np.isfinite(values[0]) else 0
    if op == "bitcast":
        result = np.array(values[0], given).view(dtype).item()
        return result if result == result else None  # A NaN's bits would not survive in source.
    if function := (_FLOATING if given.kind == "f" else _WHOLE).get(op):
        with np.errstate(all="ignore"):
            return held(function(*values), dtype)
    return None


def folded(op: str, dtype: DType, args: Sequence[Node]) -> Node | None:
    """A simpler node with the value of this op, if there is one."""
    known = [arg.value if isinstance(arg, Constant) else None for arg in args]
    if args and None not in known:
        if (value := evaluated(op, dtype, args[-1].dtype, known)) is not None:
            return Constant(dtype, value)
    elif op == "select" and (known[0] is not None or _same(*args[1:])):
        return args[1] if known[0] else args[2]
    elif op in ("cast", "bitcast") and args[0].dtype == dtype:
        return args[0]
    elif dtype.kind != "f" and len(args) == 2 and known != [None, None]:
        return _with_one_known(op, dtype, args, known)
    return None


def _same(a: Node, b: Node) -> bool:
    return a is b or (type(a) is type(b) is Constant and repr(a.value) == repr(b.value))


def _with_one_known(op: str, dtype: DType, args: Sequence[Node], known: list[Any]) -> Node | None:
    side = int(known[1] is not None)
    value, other = known[side], args[1 - side]
    if op in _NEUTRAL and value == _NEUTRAL[op][0] and (side or _NEUTRAL[op][1]):
        return other
    if op in ("multiply", "wrapping_multiply", "and") and not value:
        return args[side]
    if op == "modulo" and side and value == 1:
        return Constant(dtype, 0)
    if dtype.kind == "b" and value and op in ("and", "or"):
        return other if op == "and" else args[side]
    return None
