"""Arithmetic, comparisons, logic and activations."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import crosswire as cw
import crosswire.numpy as cnp
from crosswire_onnx.operators.table import choice, operator
from crosswire_onnx.values import Tensor, cast, is_float, namespace, widened

pointwise = partial(operator, pointwise=True)

_UNARY = {
    "Abs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "BitwiseNot": "bitwise_invert",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "IsNaN": "isnan",
    "Log": "log",
    "Log1p": "log1p",
    "Neg": "negative",
    "Not": "logical_not",
    "Reciprocal": "reciprocal",
    "Round": "round",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "logical_or",
    "Sub": "subtract",
    "Xor": "logical_xor",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: getattr(namespace(x), name)(x)


def _binary(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: getattr(namespace(a, b), name)(a, b)


def _variadic(name: str) -> Callable[..., Tensor]:
    return lambda *tensors: reduce(getattr(namespace(*tensors), name), tensors)


for _op_type, _name in _UNARY.items():
    pointwise(_op_type, runs="anywhere")(_unary(_name))
for _op_type, _name in _BINARY.items():
    pointwise(_op_type, runs="anywhere", numbers=(0, 1))(_binary(_name))
for _op_type, _name in _VARIADIC.items():
    pointwise(_op_type, runs="anywhere")(_variadic(_name))


@pointwise("Mean")
def mean(*tensors: cw.Array) -> cw.Array:
    return cast(reduce(cw.add, map(widened, tensors)) / len(tensors), tensors[0].dtype)


@pointwise("Div", runs="anywhere", numbers=(1,))
def divide(a: Tensor, b: Tensor) -> Tensor:
    """A quotient of integers is rounded toward zero."""
    xp = namespace(a, b)
    if is_float(a.dtype):
        return xp.divide(a, b)
    inexact = (xp.remainder(a, b) != 0) & ((a < 0) != (b < 0))
    return xp.floor_divide(a, b) + xp.astype(inexact, a.dtype)


@pointwise("Mod", runs="anywhere")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    xp = namespace(a, b)
    return (cnp if xp is cw else xp).fmod(a, b) if fmod else xp.remainder(a, b)


@pointwise("Pow", runs="anywhere", numbers=(1,))
def power(x: Tensor, exponent: Tensor) -> Tensor:
    """The result has the type of ``x``, whatever the exponent's."""
    xp = namespace(x, exponent)
    if is_float(x.dtype):
        if isinstance(exponent, int | float):
            return x * x if exponent == 2 else xp.pow(x, exponent)
        wide = widened(x)
        return cast(xp.pow(wide, cast(exponent, wide.dtype)), x.dtype)
    exponent = xp.asarray(exponent)
    if is_float(exponent.dtype):
        return cast(xp.pow(x, widened(exponent)), x.dtype)
    # An integer to a negative power is a fraction, which is 0 unless the integer is 1 or -1.
    whole = xp.pow(x, cast(xp.abs(exponent), x.dtype))
    return xp.where((exponent < 0) & (xp.abs(x) > 1), xp.zeros_like(whole), whole)


@pointwise("BitShift", runs="anywhere")
def shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    xp = namespace(x, count)
    shifts = {"LEFT": xp.bitwise_left_shift, "RIGHT": xp.bitwise_right_shift}
    return choice(shifts, direction, "direction")(x, count)


@pointwise("Where", runs="anywhere")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return namespace(condition, a, b).where(condition, a, b)


@pointwise("Clip", runs="anywhere", numbers=(1, 2))
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Where the bounds cross, the upper one wins."""
    xp = namespace(x)
    x = x if min is None else xp.maximum(x, min)
    return x if max is None else xp.minimum(x, max)


@pointwise("IsInf")
def is_infinite(x: cw.Array, *, detect_negative: int = 1, detect_positive: int = 1) -> cw.Array:
    return cw.isinf(x) & (((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive)))


@pointwise("Angle")
def angle(y: cw.Array, x: cw.Array, *, of_spectrum: bool) -> cw.Array:
    """``atan2`` as PyTorch exports it, but with 0 at the origin, where that form divides 0 by 0.

    Speech models take the phases of silence, of which an exact Fourier transform gives zeros. It
    also gives a real signal's first and last bins no imaginary part. Where those are negative, the
    exported form makes -π of that, but the model was trained with π.
    """
    slope = cw.atan(cw.where((x == 0) & (y == 0), 0, y / x))
    is_above = y >= 0 if of_spectrum else y > 0
    return cw.where(x < 0, cw.where(is_above, slope + cw.pi, slope - cw.pi), slope)


@pointwise("Erf")
def erf(x: cw.Array) -> cw.Array:
    return cast(cw.erf(x), x.dtype)


pointwise("Relu")(cw.nn.relu)
pointwise("Sigmoid")(cw.nn.sigmoid)
pointwise("Gelu")(cw.nn.gelu)


@pointwise("LeakyRelu")
def leaky_relu(x: cw.Array, *, alpha: float) -> cw.Array:
    return cw.nn.leaky_relu(x, alpha)


@pointwise("PRelu", since=7)
def parametric_relu(x: cw.Array, slope: cw.Array) -> cw.Array:
    return cw.where(x < 0, x * slope, x)


@operator("PRelu")
def parametric_relu_by_channel(x: cw.Array, slope: cw.Array) -> cw.Array:
    return parametric_relu(x, cw.reshape(slope, (-1, *[1] * (x.ndim - 2))))


@pointwise("Softplus")
def softplus(x: cw.Array) -> cw.Array:
    """The schema's body overflows."""
    return cw.logaddexp(x, 0)
