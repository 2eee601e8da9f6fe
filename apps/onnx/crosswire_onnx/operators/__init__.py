"""ONNX's operators, by topic. Those that are not here run as their schemas' function bodies."""

from crosswire_onnx.operators import (  # noqa: F401 - each enters its operators in the table
    attention,
    casts,
    detection,
    elementwise,
    indexing,
    layers,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    sampling,
    sequences,
    shapes,
    signal,
    text,
    windows,
)
from crosswire_onnx.operators.control import FUNCTION
from crosswire_onnx.operators.table import find, node

__all__ = ["FUNCTION", "find", "node"]
