"""Writes the steps of a `Program` as OpenCL C, in terms of ``prelude.cl``.

Value ``n`` is the variable ``v<n>``. Booleans are ``u8``. The 16-bit floats are stored as ``u16``
and computed as ``f32``, rounded after every step. ``c64`` and ``c128`` are structs of ``re`` and
``im``. Compile without contraction to fused multiply-adds, so that a fused chain gives what its
ops give one by one.
"""

import math
from functools import cache, lru_cache

import numpy as np

from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import DType, largest_within
from crosswire.plugin.program import Program, Step

_HALVES = {dtypes.float16: "f16", dtypes.bfloat16: "bf16"}
_TRANSCENDENTAL = (
    "sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh "
    "atanh"
)

# {T} is the arguments' type, and {U} the unsigned type in which integer arithmetic wraps.
_ANY = {
    **dict.fromkeys(["positive", "conj"], "{0}"),
    **{name: f"{name}_{{T}}({{0}}, {{1}})" for name in ("maximum", "minimum", "remainder")},
    "floor_divide": "floor_divide_{T}({0}, {1})",
    "clip": "minimum_{T}(maximum_{T}({0}, {1}), {2})",
    "sign": "sign_{T}({0})",
    "where": "{0} ? {1} : {2}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_xor": "{0} ^ {1}",
    "logical_not": "!{0}",
}
_FLOATING = _ANY | {
    **{name: f"{name}({{0}})" for name in f"{_TRANSCENDENTAL} ceil floor trunc".split()},
    **{name: f"{name}({{0}}, {{1}})" for name in ("pow", "atan2", "copysign")},
    **{name: f"{name}({{0}}) != 0" for name in ("isnan", "isinf", "isfinite", "signbit")},
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "square": "{0} * {0}",
    "reciprocal": "({T})1 / {0}",
    "abs": "fabs({0})",
    "round": "rint({0})",
    "hypot": "hypot_{T}({0}, {1})",
    "logaddexp": "logaddexp_{T}({0}, {1})",
    "nextafter": "nextafter({0}, {1})",
}
_UNSIGNED = _ANY | {
    **dict.fromkeys(["abs", "ceil", "floor", "trunc", "round"], "{0}"),
    "add": "({U}){0} + ({U}){1}",
    "subtract": "({U}){0} - ({U}){1}",
    "multiply": "({U}){0} * ({U}){1}",
    "negative": "0 - ({U}){0}",
    "square": "({U}){0} * ({U}){0}",
    "pow": "pow_{T}({0}, {1})",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_invert": "~{0}",
    "bitwise_left_shift": "shift_left_{T}({0}, {1})",
    "bitwise_right_shift": "shift_right_{T}({0}, {1})",
    "isnan": "0",
    "isinf": "0",
    "isfinite": "1",
}
_COMPLEX = {
    **{name: f"{name}_{{T}}({{0}})" for name in ("negative", "conj", "sign", "round", "abs")},
    **{name: f"{name}_{{T}}({{0}}, {{1}})" for name in ("add", "subtract", "multiply", "divide")},
    "positive": "{0}",
    "where": "{0} ? {1} : {2}",
    "square": "multiply_{T}({0}, {0})",
    "reciprocal": "divide_{T}(make_{T}(1, 0), {0})",
    "equal": "{0}.re == {1}.re && {0}.im == {1}.im",
    "not_equal": "{0}.re != {1}.re || {0}.im != {1}.im",
    "isnan": "isnan({0}.re) || isnan({0}.im)",
    "isinf": "isinf({0}.re) || isinf({0}.im)",
    "isfinite": "isfinite({0}.re) && isfinite({0}.im)",
}
_NOT_IN_PRELUDE = {*_TRANSCENDENTAL.split(), "pow"}
_BY_KIND = {
    "c": _COMPLEX,
    "f": _FLOATING,
    "u": _UNSIGNED,
    "i": _UNSIGNED | {"abs": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}"},
    "b": _UNSIGNED | {"add": "{0} | {1}", "bitwise_invert": "!{0}"},
}
_COMBINED_BY = {"sum": "add", "mean": "add", "prod": "multiply", "min": "minimum", "max": "maximum"}


@lru_cache(maxsize=4096)
def can_write(program: Program) -> bool:
    """False where a step is a transcendental function of complex numbers."""
    return not any(
        step.op in _NOT_IN_PRELUDE
        for step in program.steps
        if step.args and program.dtypes[step.args[-1]].kind == "c"
    )


@cache
def ctype(dtype: DType) -> str:
    """The type of a variable."""
    wide = dtypes.widened(dtype)
    return f"{'u' if wide == dtypes.bool_ else wide.kind}{8 * wide.itemsize}"


def storage(dtype: DType) -> str:
    """The type of an element in memory."""
    return "u16" if dtype in _HALVES else ctype(dtype)


def load(dtype: DType, element: str) -> str:
    """The value of a stored element."""
    return f"load_{_HALVES[dtype]}({element})" if dtype in _HALVES else element


def store(dtype: DType, value: str) -> str:
    """The element that stores a value."""
    return f"store_{_HALVES[dtype]}({value})" if dtype in _HALVES else value


def cast(source: DType, target: DType, value: str) -> str:
    """A value converted as `astype` converts it."""
    if source == target:
        return value
    parts = [f"({value}).re", f"({value}).im"] if source.kind == "c" else [value]
    if target == dtypes.bool_:
        return f"(u8)({' || '.join(f'({part}) != 0' for part in parts)})"
    if target.kind == "c":
        return f"make_{ctype(target)}({parts[0]}, {parts[1] if source.kind == 'c' else 0})"
    if source == dtypes.float64 and target == dtypes.float16:
        value = f"narrow_f64({value})"
    elif dtypes.kind(source) == "f" and target.kind in "iu":
        return _saturated(dtypes.widened(source), target, f"({value})")
    return load(target, store(target, f"({ctype(target)})({value})"))


def _saturated(source: DType, target: DType, x: str) -> str:
    """C leaves the cast of a NaN, or of a float out of range, to the device."""
    low, high = np.iinfo(target).min, np.iinfo(target).max
    top = largest_within(source, target)
    inside = f"castable_{ctype(source)}({x}, {literal(source, low)}, {literal(source, top)})"
    whole = f"({ctype(target)}){inside}"
    if top < high:
        whole = f"{whole} | ({x} > {literal(source, top)} ? {literal(target, high)} : 0)"
    return _typed(target, whole)


def literal(dtype: DType, value: complex) -> str:
    """A constant, exactly as the dtype holds it."""
    if dtype.kind == "c":
        re, im = (literal(dtypes.real_of(dtype), part) for part in (value.real, value.imag))
        return f"make_{ctype(dtype)}({re}, {im})"
    if dtypes.kind(dtype) != "f":
        return f"({ctype(dtype)}){int(value.real) % 2**64:#x}ul"
    rounded = float(dtype.type(value.real))
    if not math.isfinite(rounded):
        text = "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"
    else:
        text = rounded.hex() + ("" if dtype == dtypes.float64 else "f")
    return f"({ctype(dtype)})({text})"


def operation(op: str, dtype: DType, *args: str) -> str:
    """An elementwise op on variables of ``dtype``, not yet rounded."""
    if op == "nextafter" and dtype in _HALVES:
        return f"nextafter_{_HALVES[dtype]}({', '.join(args)})"
    wraps = "u64" if dtype.itemsize == 8 else "u32"
    return _BY_KIND[dtypes.kind(dtype)][op].format(*args, T=ctype(dtype), U=wraps)


def expression(program: Program, step: Step, index: str) -> str:
    """The value of a step that is no reduction. ``index`` names the element's position."""
    if step.op == "constant":
        return literal(step.dtype, step.value)
    if step.op == "index":
        return _typed(step.dtype, index)
    given, args = program.dtypes[step.args[-1]], [f"v{arg}" for arg in step.args]
    if step.op == "astype":
        return cast(given, step.dtype, args[0])
    exact = _typed(step.dtype, operation(step.op, given, *args))
    return load(step.dtype, store(step.dtype, exact))


def identity(reduction: str, dtype: DType) -> str:
    """What a ``sum``, ``mean``, ``prod``, ``min`` or ``max`` starts from."""
    if reduction not in ("min", "max"):
        return literal(dtype, reduction == "prod")
    if dtypes.kind(dtype) == "f":
        return literal(dtype, math.inf if reduction == "min" else -math.inf)
    if dtype == dtypes.bool_:
        return literal(dtype, reduction == "min")
    return literal(dtype, np.iinfo(dtype).max if reduction == "min" else np.iinfo(dtype).min)


def combine(reduction: str, dtype: DType, a: str, b: str) -> str:
    """Two partial results of such a reduction, joined."""
    return _typed(dtype, operation(_COMBINED_BY[reduction], dtype, a, b))


def finish(reduction: str, dtype: DType, total: str, count: str) -> str:
    """The result of such a reduction over ``count`` elements."""
    if reduction != "mean":
        return total
    if dtype.kind == "c":
        return f"shrink_{ctype(dtype)}({total}, {count})"
    return f"({total}) / ({ctype(dtype)})({count})"


def _typed(dtype: DType, value: str) -> str:
    return f"({value})" if dtype.kind == "c" else f"({ctype(dtype)})({value})"
