"""Does to a layer's weights, once, what the graph does to its results at each run."""

from dataclasses import replace

import numpy as np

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


RULES = (_batch_norm_into_conv, _factor_into_conv, _shift_into_conv, _weight_into_lines)
