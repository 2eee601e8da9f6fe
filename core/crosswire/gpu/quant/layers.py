"""What a ``quant_layer`` does besides its product."""

from typing import Any, NamedTuple

import numpy as np

from crosswire import gpu, lang
from crosswire.lang import Value
from crosswire.plugin import Call, Spec


class Neighbours(NamedTuple):
    """An absent array is None."""

    norm: Any
    eps: Any
    residual: Any


def operands(call: Call, *scratch: Spec) -> tuple[Any, ...]:
    """The tokens, the weights, their `Neighbours`, the output and the scratch arrays."""
    given, count, eps = gpu.operands(call, *scratch), len(call.inputs), call.params.get("eps")
    residual = given[count - 1] if call.params.get("added") else None
    around = Neighbours(None if eps is None else given[2], np.float32(eps or 0), residual)
    return *given[:2], around, *given[count:]


def silu(gate: Value) -> Any:
    return gate * lang.approximate_reciprocal(1 + lang.apply("exp", -gate))
