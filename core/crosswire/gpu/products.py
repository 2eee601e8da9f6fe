"""Products with their neighbours: which of those the shared kernels take in."""

from crosswire.gpu import quant, windows
from crosswire.lang.folding import COMPARISONS
from crosswire.plugin import Call, dtypes
from crosswire.plugin.layout import fits_int32
from crosswire.plugin.neighbours import Neighbours, neighbours_of, product_of

MOST_STEPS, MOST_FUNCTIONS = 40, 3
"""Of an epilogue. A tile's kernel has up to 128 copies of it, which must compile in a second."""
_ARITHMETIC = frozenset(
    [
        *["add", "subtract", "multiply", "square", "negative", "abs", "astype", "copysign"],
        *["maximum", "minimum", "clip", "where", *COMPARISONS],
    ]
)
_FUNCTIONS = frozenset(["divide", "reciprocal", "sqrt", "exp", "log", "tanh"])


def takes(call: Call) -> bool:
    """Whether a ``fused_product`` gets a kernel. It compiles nothing."""
    product = product_of(call)
    around, name = neighbours_of(product), product.op.name
    if not (is_light(around) and fits_int32(call) and fits_int32(product)):
        return False
    if product.op.family == "quant":
        return quant.takes(product)
    if product.op.family == "panels":
        return False
    if around.norm or around.parts > 1 or product.inputs[0].dtype not in dtypes.FLOATS:
        return False
    if name == "matmul":
        return product.outputs[0].ndim > 0
    return name == "conv" and not windows.obstacle(product)


def is_light(around: Neighbours, most_steps: int = MOST_STEPS) -> bool:
    """Whether the epilogue is short, and needs no function that would take many registers."""
    ops = [step.op for step in around.epilogue.steps if step.args] if around.epilogue else []
    rest = [op for op in ops if op not in _ARITHMETIC]
    return len(ops) <= most_steps and len(rest) <= MOST_FUNCTIONS and _FUNCTIONS.issuperset(rest)
