"""Does to a layer's weights, once, what the graph does to its results at each run."""

from dataclasses import replace

import numpy as np

from crosswire_onnx.graph import Node
from crosswire_onnx.rewrites.patterns import Match, op, rule

_STATISTICS = ("gain", "shift", "mean", "variance")
_CONV = [op("Conv", "x", "weight", name="conv"), op("Conv", "x", "weight", "bias", name="conv")]


@rule(op("BatchNormalization", _CONV, *_STATISTICS))
def _batch_norm_into_conv(match: Match) -> list[Node] | None:
    context, norm = match.context, match.root
    names = [match[name] for name in ("weight", *_STATISTICS, "bias") if match[name]]
    is_fixed = all(name in context.constants for name in names)
    if not is_fixed or not match.is_private("conv") or norm.attributes.get("training_mode"):
        return None
    weight, *vectors = (context.constants[name] for name in names)
    if any(each.shape != weight.shape[:1] for each in vectors) or len(norm.outputs) > 1:
        return None
    gain, shift, mean, variance, *bias = (each.astype(np.float64) for each in vectors)
    with np.errstate(all="ignore"):
        factor = gain / np.sqrt(variance + norm.attributes["epsilon"])
        folded = (weight.T * factor).T, (sum(bias) - mean) * factor + shift
        operands = [context.constant(x.astype(weight.dtype), match["weight"]) for x in folded]
    return [replace(match["conv"], inputs=(match["x"], *operands), outputs=norm.outputs)]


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


RULES = (_batch_norm_into_conv, _weight_into_lines)
