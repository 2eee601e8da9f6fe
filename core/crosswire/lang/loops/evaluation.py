"""The ops of the IR on Python's numbers, for a kernel that runs as Python."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from crosswire.lang import folding, ir
from crosswire.lang.builder import Builder
from crosswire.lang.values import Type, Value, part_dtypes
from crosswire.plugin import DType
from crosswire.plugin.dtypes import float32, float64, int64, uint16

_NUMPY_NAMES = {"pow": "power", "modulo": "fmod"}
_NUMPY_NAMES |= {
    f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]
}
_SINGLE = struct.Struct("f")


def _guarded(function: Callable[[float], float], pole: float, x: float) -> float:
    try:
        return function(x)
    except OverflowError:
        return math.inf
    except ValueError:
        return math.copysign(math.inf, x if pole != pole else 1) if x == 0 else pole


_OTHERS: dict[str, Callable[..., Any]] = {
    "erf": math.erf,
    "erfc": math.erfc,
    "tgamma": partial(_guarded, math.gamma, math.nan),
    "lgamma": partial(_guarded, math.lgamma, math.inf),
    "fma": lambda a, b, c: np.longdouble(a) * b + c,
    "from_float16": lambda bits: np.array(bits, uint16).view(np.float16),
    "to_float16": lambda x: np.float16(x).view(uint16),
}


def evaluated(op: str, dtype: DType, given: DType, values: Sequence[Any]) -> Any:
    """`folding.evaluated`, for every op that computes."""
    if op == "bitcast":
        return np.array(values[0], given).view(dtype).item()
    if (value := folding.evaluated(op, dtype, given, values)) is not None:
        return value
    function = _OTHERS.get(op) or getattr(np, _NUMPY_NAMES.get(op, op))
    return folding.held(function(*map(given.type, values) if op == "nextafter" else values), dtype)


def _single(x: float) -> float:
    return _SINGLE.unpack(_SINGLE.pack(x))[0]


_QUICK = {"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "negative": "-{}"}
_QUICK |= {"less": "{} < {}", "less_equal": "{} <= {}", "equal": "{} == {}", "abs": "abs({})"}
_QUICK |= {"greater": "{} > {}", "greater_equal": "{} >= {}", "not_equal": "{} != {}"}
_QUICK |= {"and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "select": "{1} if {0} else {2}"}


@cache
def compiled(function: Callable[..., Any], name: str, *types: Type) -> Callable[..., Value] | None:
    """``function(name, *values)`` as one Python function of the values' real parts.

    It is made by tracing, so it follows the same rules. None for an op that has branches.
    """
    builder = Builder(ir.Target(), 1, int64, float64)
    builder.checked = True
    given = [[ir.Parameter(part) for part in part_dtypes(each.dtype)] for each in types]
    with builder.tracing():
        args = [Value(t.dtype, *nodes, weak=t.weak) for t, nodes in zip(types, given, strict=True)]
        result = function(name, *args)
    scope: dict[str, Any] = {"evaluated": evaluated, "single": _single, "divided": _divided}
    scope |= {"Constant": ir.Constant, "Value": Value}
    names: dict[ir.Node, str] = {
        node: f"x{k}" for k, node in enumerate(node for nodes in given for node in nodes)
    }

    def known(value: Any) -> str:
        scope[key := f"c{len(scope)}"] = value
        return key

    def text(node: Any) -> str:
        return names.get(node) or known(node.value)

    lines = [f"def op({', '.join(names.values())}):"]
    for node in builder.body:
        if not isinstance(node, ir.Operation):
            return None
        lines.append(f"t{len(lines)} = {_expression(node, [*map(text, node.args)], known)}")
        names[node] = f"t{len(lines) - 1}"
    parts = "".join(f"Constant({known(node.dtype)}, {text(node)}), " for node in result.nodes)
    lines.append(f"return Value({known(result.dtype)}, {parts}weak={result.weak})")
    exec("\n    ".join(lines), scope)
    return scope["op"]


def _expression(node: ir.Operation, args: list[str], known: Callable[[Any], str]) -> str:
    op, dtype, given = node.op.removeprefix("wrapping_"), node.dtype, node.args[-1].dtype
    if op in ("floor_divide", "remainder"):
        text = f"divided({op!r}, {', '.join(args)})"
    elif op in _QUICK:
        text = _QUICK[op].format(*args)
    else:
        return f"evaluated({op!r}, {known(dtype)}, {known(given)}, [{', '.join(args)}])"
    if op == "select" or dtype.kind not in "iu":
        return f"single({text})" if dtype == float32 and op != "select" else text
    low, count = int(np.iinfo(dtype).min), 1 << 8 * dtype.itemsize
    return f"(({text}) - {low}) % {count} + {low}"


def _divided(op: str, a: int, b: int) -> int:
    return 0 if b == 0 else a // b if op == "floor_divide" else a % b
