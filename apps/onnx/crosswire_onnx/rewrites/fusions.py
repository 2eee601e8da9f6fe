"""Puts together the layers that exporters take apart."""

import math
from dataclasses import replace
from functools import partial

from crosswire_onnx.graph import Node
from crosswire_onnx.rewrites.patterns import Context, Match, Pattern, op, rule


def _halved_product(gate: Pattern) -> Pattern:
    """``x * (1 + gate) / 2``, in any order."""
    factor = op("Add", gate, 1.0)
    return [
        op("Mul", op("Mul", "x", factor), 0.5),
        op("Mul", op("Mul", "x", 0.5), factor),
        op("Mul", "x", op("Mul", factor, 0.5)),
    ]


@rule(_halved_product(op("Erf", [op("Div", "x", 2**0.5), op("Mul", "x", 0.5**0.5)])))
def _gelu(match: Match) -> list[Node]:
    return match.becomes("Gelu", match["x"], approximate="none")


_CUBE = [op("Pow", "x", 3.0), op("Mul", "x", op("Mul", "x", "x"))]
_CUBIC = op("Mul", op("Add", "x", op("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi))


@rule(_halved_product(op("Tanh", _CUBIC)))
def _gelu_by_tanh(match: Match) -> list[Node]:
    return match.becomes("Gelu", match["x"], approximate="tanh")


def _reduced(op_type: str, x: Pattern, name: str) -> Pattern:
    return [op(op_type, x, name=name), op(op_type, x, f"axes of {name}", name=name)]


_mean = partial(_reduced, "ReduceMean")


def _axes(node: Node, context: Context) -> tuple[int, ...]:
    """The axes of a reduction that keeps them, if they are constant."""
    given = context.constants.get(node.inputs[1]) if len(node.inputs) > 1 else None
    axes = node.attributes.get("axes", ()) if given is None else given.ravel().tolist()
    return tuple(axes) if node.attributes["keepdims"] else ()


_SHIFTED = op("Sub", "x", _reduced("ReduceMax", "x", "peak"))


@rule(op("Sub", _SHIFTED, op("Log", _reduced("ReduceSum", op("Exp", _SHIFTED), "total"))))
def _log_softmax(match: Match) -> list[Node] | None:
    axes = _axes(match["peak"], match.context)
    if len(axes) != 1 or _axes(match["total"], match.context) != axes:
        return None
    return match.becomes("LogSoftmax", match["x"], axis=axes[0])


def _over_its_root_mean_square(x: Pattern) -> Pattern:
    square = [op("Pow", x, 2.0), op("Mul", x, x)]
    root = op("Sqrt", op("Add", _mean(square, "variance"), "epsilon"))
    return [op("Div", x, root), op("Mul", x, [op("Reciprocal", root), op("Div", 1.0, root)])]


@rule([_over_its_root_mean_square(x) for x in (op("Sub", "x", _mean("x", "mean")), "x")])
def _norm(match: Match) -> list[Node] | None:
    axes, epsilon = _axes(match["variance"], match.context), match.context.number(match["epsilon"])
    if not axes or epsilon is None or epsilon < 0:
        return None
    if match["mean"] and _axes(match["mean"], match.context) != axes:
        return None
    centred = bool(match["mean"])
    return match.becomes("Normalize", match["x"], axes=axes, epsilon=epsilon, centred=centred)


def _takes_operand(match: Match) -> list[Node] | None:
    norm = match["norm"]
    if match["operand"] not in match.context.constants or not match.is_private("norm"):
        return None
    return [replace(norm, inputs=(*norm.inputs, match["operand"]), outputs=match.root.outputs)]


_norm_weight = rule(op("Mul", op("Normalize", "x", name="norm"), "operand"))(_takes_operand)
_norm_bias = rule(op("Add", op("Normalize", "x", "w", name="norm"), "operand"))(_takes_operand)


def _perhaps_scaled(x: Pattern, name: str) -> Pattern:
    return [op("Mul", x, f"factor of {name}"), op("Div", x, f"divisor of {name}"), x]


_PRODUCTS = op("MatMul", _perhaps_scaled("q", "q"), _perhaps_scaled("k", "k"), name="products")
_SCORES = _perhaps_scaled(_PRODUCTS, "scores")
_WEIGHTS = op("Softmax", [op("Add", _SCORES, "mask"), _SCORES], name="softmax")
_CLEARED = op("Where", op("IsNaN", _WEIGHTS), "zero", _WEIGHTS, name="cleared")


@rule(op("MatMul", [_CLEARED, _WEIGHTS], "v"))
def _attention(match: Match) -> list[Node] | None:
    context, softmax, scale = match.context, match["softmax"], 1.0
    for name, value in match.found.items():
        if name.startswith(("factor", "divisor")):
            if not (number := context.number(value, rank=1)) or not math.isfinite(number):
                return None
            scale *= number if name.startswith("factor") else 1 / number
    clears_nan = bool(match["cleared"])
    if clears_nan and context.number(match["zero"], rank=1) != 0:
        return None
    if (
        not match.is_private("products", "cleared")
        or context.uses[softmax.outputs[0]] > 1 + clears_nan
    ):
        return None
    return match.becomes(
        "ScaledDotProduct",
        *(match[name] for name in ("q", "k", "v", "mask")),
        scale=scale,
        axis=softmax.attributes["axis"],
        softmax=softmax.operator.function,
        clears_nan=clears_nan,
    )


@rule(
    op("ScaledDotProduct", "q", "k", "v", op("Where", op("Expand", "seen", "shape"), 0.0, "hidden"))
)
def _mask_that_hides_nothing(match: Match) -> list[Node] | None:
    seen = match.context.constants.get(match["seen"])
    if seen is None or not seen.all():
        return None
    return [replace(match.root, attributes=match.root.attributes | {"adds_zeros": True})]


_STACKED = op("Transpose", op("Reshape", "x", "stack", name="first"), name="transpose")


@rule(op("Reshape", _STACKED, "shape"))
def _transposed_stack(match: Match) -> list[Node] | None:
    """It is how PyTorch exports the keys of attention."""
    if tuple(match["transpose"].attributes.get("perm", ())) != (0, 2, 1):
        return None
    allowzero = [node.attributes.get("allowzero", 0) for node in (match["first"], match.root)]
    inputs = (match[name] for name in ("x", "stack", "shape"))
    return match.becomes("TransposeStack", *inputs, allowzero=allowzero)


_SLOPE = op("Atan", op("Div", "y", "x"))
_OPPOSITE = op(
    "Where", op("Greater", "y", 0.0), op("Add", _SLOPE, math.pi), op("Sub", _SLOPE, math.pi)
)


@rule(op("Where", op("Less", "x", 0.0), _OPPOSITE, _SLOPE))
def _angle(match: Match) -> list[Node]:
    source = match.context.makers.get(match["y"])
    while source and source.operator.narrow == "moves":
        source = match.context.makers.get(source.inputs[0])
    of_spectrum = source is not None and source.op_type in ("STFT", "DFT")
    return match.becomes("Angle", match["y"], match["x"], of_spectrum=of_spectrum)


RULES = (
    _angle,
    _gelu,
    _gelu_by_tanh,
    _log_softmax,
    _norm,
    _norm_weight,
    _norm_bias,
    _attention,
    _mask_that_hides_nothing,
    _transposed_stack,
)
