"""Products with their neighbours: which of those the shared kernels take in."""

from crosswire.gpu import quant
from crosswire.kernels import windows
from crosswire.lang.folding import COMPARISONS
from crosswire.plugin import Call, dtypes
from crosswire.plugin.layout import fits_int32
from crosswire.plugin.neighbours import neighbours_of, product_of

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
    steps = around.epilogue.steps if around.epilogue else ()
    ops = [step.op for step in steps if step.args]
    rest = [op for op in ops if op not in _ARITHMETIC]
    is_light = (
        len(ops) <= MOST_STEPS and len(rest) <= MOST_FUNCTIONS and _FUNCTIONS.issuperset(rest)
    )
    if not (is_light and fits_int32(call) and fits_int32(product)):
        return False
    if product.op.family == "quant":
        return quant.takes(product)
    if product.op.family == "panels":
        return False
    if around.norm or around.parts > 1 or product.inputs[0].dtype not in dtypes.FLOATS:
        return False
    return product.outputs[0].ndim > 0 if name == "matmul" else not windows.obstacle(product)
