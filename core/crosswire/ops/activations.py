"""The error function, the sigmoid and GELU, each as an elementwise program.

They are written out in steps that every backend has, so they need no kernel and they fuse. The
polynomials interpolate at Chebyshev's nodes. Their coefficients start with the highest power.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

from crosswire.ops import checks
from crosswire.plugin import Call, Device, DType, Op, Program, Spec
from crosswire.plugin.dtypes import bool_, float16, float32, float64, widened
from crosswire.plugin.program import Builder

# fmt: off
_NEAR_ZERO = {
    float32: (
        7.87587506e-05, -8.01686429e-04, 5.18908742e-03, -2.68542120e-02, 1.12835947e-01,
        -3.76126267e-01, 1.28379166e-01,
    ),
    float64: (
        -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
        1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
        -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777, 0.11283791670945006,
        -0.37612638903183543, 0.12837916709551256,
    ),
}
"""``erf(x) / x - 1`` as a polynomial in ``x²``, up to 1."""
_TAIL = {
    float32: (
        -3.33150355e-04, -4.97142238e-04, 3.07963215e-03, -1.21720932e-03, -2.68374257e-02,
        1.19527078e-01, -3.10466518e-01, 5.90228447e-01, -8.83394464e-01, 1.07400691,
    ),
    float64: (
        -2.9391522307354264e-09, -1.2381049793803848e-09, 3.705023927592719e-08,
        4.2208982479564325e-08, -2.1590408605413273e-07, -4.006618189420616e-07,
        9.85208502070279e-07, 2.7590369870948086e-06, -4.742481475850924e-06,
        -1.746740098281298e-05, 3.0396012123801005e-05, 0.00010756053261749611,
        -0.0002767774064044229, -0.0005483095187659175, 0.00303406194586419,
        -0.0012124166450899108, -0.026827234620560303, 0.11952776128822296, -0.3104672619006979,
        0.5902283571040831, -0.8833944531698823, 1.0740069070883398,
    ),
}
"""``erfc(t) exp(t²) (t + 3)`` as a polynomial in ``(t - 3) / (t + 3)``, until ``erfc`` is 0."""
_ROOT_OF_TAIL = (
    -1.20055247e-05, 2.40445224e-04, -8.68737232e-04, -9.45362262e-03, -2.43861545e-02,
    9.78570998e-01,
)
"""The 32nd root of ``erfc(t / sqrt(2)) / 2``, up to `_FAR_IN_FLOAT16`. It is a minimax fit, which
puts GELU within 0.07 units of a float16 before that is rounded."""
# fmt: on
_FAR = 40
"""From here on, the tail of each of these functions is 0 in every dtype."""
_FAR_IN_FLOAT16 = 6


def _with(f: Builder, op: str, x: int, number: float, dtype: DType | None = None) -> int:
    return f(op, x, f.constant(number, f.dtype(x)), dtype=dtype)


def _polynomial(f: Builder, x: int, coefficients: Sequence[float]) -> int:
    total = f.constant(coefficients[0], f.dtype(x))
    for coefficient in coefficients[1:]:
        total = _with(f, "add", f("multiply", total, x), coefficient)
    return total


def _tail(f: Builder, size: int, variance: float, factor: float) -> tuple[int, int]:
    """Two factors of ``factor * erfc(size / sqrt(2 * variance))``, for a size from 0 to `_FAR`."""
    unit = math.sqrt(2 * variance)
    inverse = f("reciprocal", _with(f, "add", size, 3 * unit))
    mapped = f("multiply", _with(f, "subtract", size, 3 * unit), inverse)
    smooth = _polynomial(f, mapped, [c * factor * unit for c in _TAIL[f.dtype(size)]])
    bell = f("exp", _with(f, "multiply", f("square", size), -0.5 / variance))
    return f("multiply", smooth, inverse), bell


def _erf(f: Builder, x: int) -> int:
    size = _with(f, "minimum", f("abs", x), 6)  # Further out, subnormal numbers would be slow.
    series = _polynomial(f, f("square", size), _NEAR_ZERO[f.dtype(x)])
    near = f("add", f("multiply", size, series), size)
    far = f("multiply", *_tail(f, size, 0.5, -1))
    is_near = _with(f, "less", size, 1, bool_)
    return f("copysign", f("where", is_near, near, _with(f, "add", far, 1)), x)


def _sigmoid(f: Builder, x: int) -> int:
    small, one = f("exp", f("negative", f("abs", x))), f.constant(1, f.dtype(x))
    above = f("where", _with(f, "less", x, 0, bool_), small, one)
    return f("divide", above, f("add", small, one))


def _gelu(f: Builder, x: int, subnormals: bool = True) -> int:
    """``1 + erf`` would cancel for negative values, so it starts from the tail."""
    size = f("abs", x)
    size = f("where", _with(f, "greater", size, _FAR, bool_), f.constant(_FAR, f.dtype(x)), size)
    positive = f("where", _with(f, "less", x, 0, bool_), f.constant(0, f.dtype(x)), x)
    smooth, bell = _tail(f, size, 1, 0.5)
    first, last = (bell, size) if subnormals else (size, bell)
    return f("subtract", positive, f("multiply", last, f("multiply", smooth, first)))


def _gelu_of_float16(f: Builder, x: int) -> int:
    """It has few steps and no function, so that it can keep up with a product on tensor cores."""
    size = _with(f, "minimum", f("abs", x), _FAR_IN_FLOAT16)
    tail = _polynomial(f, size, _ROOT_OF_TAIL)
    for _ in range(5):
        tail = f("square", tail)
    return f("subtract", _with(f, "maximum", x, 0), f("multiply", size, tail))


def _gelu_by_tanh(f: Builder, x: int, subnormals: bool = True) -> int:
    """``(1 + tanh(u)) / 2`` is the sigmoid of ``2 * u``."""
    x, slope = _with(f, "maximum", x, -_FAR), math.sqrt(8 / math.pi)
    doubled = f("multiply", x, _polynomial(f, f("square", x), (0.044715 * slope, slope)))
    if subnormals:
        return f("multiply", x, _sigmoid(f, doubled))
    root, one = f("exp", _with(f, "multiply", f("abs", doubled), -0.5)), f.constant(1, f.dtype(x))
    above = f("where", _with(f, "less", x, 0, bool_), root, one)
    below = f("add", f("square", root), one)
    return f("multiply", f("divide", f("multiply", x, above), below), above)


_WITHOUT_SUBNORMALS: dict[object, Callable[[Builder, int], int]] = {
    formula: partial(formula, subnormals=False) for formula in (_gelu, _gelu_by_tanh)
}
"""These multiply in an order in which no factor of a normal result is subnormal."""


@cache
def _program(formula: Callable[[Builder, int], int], given: DType, dtype: DType) -> Program:
    f = Builder([given])
    return f.finish(f.cast(formula(f, f.cast(0, widened(dtype))), dtype))


def _rule(formula: Callable[[Builder, int], int], op: Op, device: Device, x: Spec) -> Call:
    checks.require_arrays(op, x)
    checks.require_kind(op, x.dtype, "biuf")
    dtype = checks.floating(device, x.dtype)
    if formula is _gelu and dtype == float16:
        formula = _gelu_of_float16
    elif not device.info.subnormals:
        formula = _WITHOUT_SUBNORMALS.get(formula, formula)
    program = _program(formula, x.dtype, dtype)
    operations = x.size * len(program.steps)
    return Call(op, device, (x,), (x.dense(dtype),), {}, program, x.shape, operations)


@cache
def _leaky_program(given: DType, dtype: DType) -> Program:
    f = Builder([given, widened(dtype)])
    x = f.cast(0, widened(dtype))
    below = f("where", _with(f, "less", x, 0, bool_), f("multiply", x, 1), x)
    return f.finish(f.cast(below, dtype))


def _leaky_rule(op: Op, device: Device, x: Spec, slope: Spec) -> Call:
    checks.require_arrays(op, x)
    checks.require_kind(op, x.dtype, "biuf")
    dtype = checks.floating(device, x.dtype)
    inputs, program = (x, slope.dense(widened(dtype))), _leaky_program(x.dtype, dtype)
    return Call(op, device, inputs, (x.dense(dtype),), {}, program, x.shape, 3 * x.size)


LEAKY_RELU = Op("leaky_relu", "nn", _leaky_rule)
ERF = Op("erf", "nn", partial(_rule, _erf))
SIGMOID = Op("sigmoid", "nn", partial(_rule, _sigmoid))
GELU = Op("gelu", "nn", partial(_rule, _gelu))
GELU_BY_TANH = Op("gelu_by_tanh", "nn", partial(_rule, _gelu_by_tanh))
