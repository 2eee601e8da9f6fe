"""Does to a layer's weights, once, what the graph does to its results at each run."""

import math
from dataclasses import replace

import numpy as np

from crosswire_onnx import operators
from crosswire_onnx.graph import Node
from crosswire_onnx.rewrites.patterns import Match, op, rule
from crosswire_onnx.values import Host, is_float

_STATISTICS = ("gain", "shift", "mean", "variance")
_CONV = [op("Conv", "x", "weight", name="conv"), op("Conv", "x", "weight", "bias", name="conv")]


def _by_filter(match: Match, *names: str, trailing: bool) -> list[Host] | None:
    """Constants with a number for each filter, if the convolution can take them in.

    With ``trailing``, they must broadcast along its channels.
    """
    constants, needed = match.context.constants, filter(None, [match["weight"], match["bias"]])
    if not (match.is_private("conv") and all(x in constants for x in needed)):
        return None
    weight, found = constants[match["weight"]], [constants.get(match[name]) for name in names]
    shape = (*weight.shape[:1], *[1] * (weight.ndim - 2) * trailing)
    vectors = [x for x in found if x is not None and x.shape in ((), shape, (1, *shape))]
    if len(vectors) < len(names) or not is_float(weight.dtype) or weight.ndim < 3:
        return None
    if match["bias"] and constants[match["bias"]].shape != weight.shape[:1]:
        return None
    return [np.broadcast_to(x.astype(np.float64).ravel(), len(weight)) for x in vectors]


def _affine(match: Match, factor: Host | None, shift: Host | float) -> list[Node] | None:
    """The convolution whose results are those of the match's, times a factor, plus a shift."""
    context, name = match.context, match["weight"]
    weight, bias = context.constants[name], context.constants.get(match["bias"], np.zeros(1))
    with np.errstate(all="ignore"):
        scaled = weight if factor is None else (weight.T * factor).T.astype(weight.dtype)
        bias = (bias.astype(np.float64) * (1 if factor is None else factor) + shift).astype(
            weight.dtype
        )
    if not (np.isfinite(scaled).all() and np.isfinite(bias).all()):
        return None
    operands = [context.constant(x, name) for x in (scaled, bias)]
    return [replace(match["conv"], inputs=(match["x"], *operands), outputs=match.root.outputs)]


@rule(op("BatchNormalization", _CONV, *_STATISTICS))
def _batch_norm_into_conv(match: Match) -> list[Node] | None:
    norm, vectors = match.root, _by_filter(match, *_STATISTICS, trailing=False)
    if not vectors or norm.attributes.get("training_mode") or len(norm.outputs) > 1:
        return None
    gain, shift, mean, variance = vectors
    with np.errstate(all="ignore"):
        factor = gain / np.sqrt(variance + norm.attributes["epsilon"])
        return _affine(match, factor, shift - mean * factor)


@rule(op("Mul", _CONV, "factor"))
def _factor_into_conv(match: Match) -> list[Node] | None:
    """With the next rule, it takes in a frozen batch norm."""
    vectors = _by_filter(match, "factor", trailing=True)
    return _affine(match, vectors[0], 0) if vectors else None


@rule(op("Add", _CONV, "shift"))
def _shift_into_conv(match: Match) -> list[Node] | None:
    vectors = _by_filter(match, "shift", trailing=True)
    return _affine(match, None, vectors[0]) if vectors else None


@rule([op("ConvTranspose", *("x", "weight", "bias")[:count]) for count in (2, 3)])
def _transposed_into_phases(match: Match) -> list[Node] | None:
    """Where the strides divide the window, each position within a stride has filters of its own."""
    context, root, given = match.context, match.root, match.root.attributes
    weight, bias = (context.constants.get(match[name]) for name in ("weight", "bias"))
    if weight is None or not 3 <= weight.ndim <= 5 or (match["bias"] and bias is None):
        return None
    (channels, filters, *window), rank = weight.shape, weight.ndim - 2
    strides, pads = given.get("strides") or [1] * rank, given.get("pads") or [0] * 2 * rank
    extras = given.get("output_padding") or [0] * rank
    is_plain = given["group"] == 1 and given["auto_pad"] == "NOTSET" and "output_shape" not in given
    fits = len(strides) == len(extras) == rank == len(pads) / 2 and min(strides) > 0 <= min(extras)
    if not (is_plain and fits and weight.size) or set(given.get("dilations", ())) - {1}:
        return None
    crops = [(pads[axis], pads[rank + axis] - extras[axis]) for axis in range(rank)]
    taps, rests = zip(*map(divmod, window, strides), strict=True)
    if any(rests) or min(map(min, crops)) < 0:
        return None
    split = weight.reshape(channels, filters, *np.ravel([taps, strides], "F"))
    tap_axes = tuple(range(2, split.ndim, 2))
    moved = np.flip(split, tap_axes).transpose(*range(3, split.ndim, 2), 1, 0, *tap_axes)
    operands = [moved.reshape(-1, channels, *taps)]
    operands += [] if bias is None else [np.tile(bias, math.prod(strides))]
    names, phases = (
        [context.constant(x, match["weight"]) for x in operands],
        f"{root.outputs[0]} phases",
    )
    how = {"group": 1, "auto_pad": "NOTSET", "pads": [n - 1 for n in taps] * 2}
    conv = operators.node("Conv", [match["x"], *names], [phases], root.label, **how)
    return [conv, *match.becomes("Interleave", phases, strides=strides, crops=crops)]


@rule(op("Add", op("MatMul", "x", "weight", name="product"), "bias"))
def bias_into_product(match: Match) -> list[Node] | None:
    weight, bias = (match.context.constants.get(match[name]) for name in ("weight", "bias"))
    if weight is None or bias is None or weight.ndim != 2 or bias.shape != weight.shape[1:]:
        return None
    if not match.is_private("product"):
        return None
    how = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    inputs = match["x"], match["weight"], match["bias"]
    return [operators.node("Gemm", inputs, match.root.outputs, match["product"].label, **how)]


_OPERANDS = ("a", "weight", "a_zero", "zero")


@rule([op("MatMulInteger", *_OPERANDS[:count]) for count in (2, 3, 4)])
def _weight_into_lines(match: Match) -> list[Node] | None:
    context, name = match.context, match["weight"]
    weight = context.constants.get(name)
    zero = context.constants.get(match["zero"]) if match["zero"] else np.zeros(1)
    if weight is None or zero is None or weight.ndim != 2 or zero.size not in (1, weight.shape[1]):
        return None
    if weight.dtype not in (np.int8, np.uint8):
        return None
    shift = 0x80 * (weight.dtype == np.uint8)
    lines = np.ascontiguousarray((weight ^ shift).view(np.int8).T)
    zero = zero.astype(np.int32).ravel() - np.int32(shift)
    totals = lines.sum(axis=1, dtype=np.int32) - len(weight) * zero
    operands = [context.constant(x, name) for x in (lines, totals)]
    b_zero = context.constant(zero, name) if zero.any() else ""
    return match.becomes("ByteLinear", match["a"], *operands, match["a_zero"], b_zero)


RULES = (
    _batch_norm_into_conv,
    _factor_into_conv,
    _shift_into_conv,
    _transposed_into_phases,
    _weight_into_lines,
)
