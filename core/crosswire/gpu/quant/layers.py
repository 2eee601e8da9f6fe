"""The operands of a quantised product, which may have a norm before it and an epilogue after it."""

from typing import Any, NamedTuple

import numpy as np

from crosswire import gpu
from crosswire.plugin import Call, Spec
from crosswire.plugin.neighbours import neighbours_of


class Norm(NamedTuple):
    """Without a norm, its ``weight`` is None."""

    weight: Any
    eps: Any


def operands(call: Call, *scratch: Spec) -> tuple[Any, ...]:
    """The tokens, the weights, the `Norm`, the output and the scratch arrays."""
    (x, words, *rest), around = gpu.operands(call, *scratch), neighbours_of(call)
    weight = around.norm and gpu.Operand(len(call.inputs), around.norm.dtype)
    return x, words, Norm(weight, np.float32(around.eps)), *rest


def sizes(call: Call) -> tuple[int, int, bool]:
    """The tokens, the results of each, and whether a result is made of two halves of the rows."""
    (tokens, rows), parts = call.outputs[0].shape, neighbours_of(call).parts
    return tokens, rows // parts, parts == 2
