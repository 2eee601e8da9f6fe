"""What the kernels for quantised weights are told of a call."""

from typing import NamedTuple

import numpy as np

from crosswire.kernels import cgen
from crosswire.plugin import Call
from crosswire.plugin.quant import Layout
from crosswire_cuda.device.compile import Function, function, source


def compiled(call: Call, name: str, **defines: str | int) -> Function:
    """The kernel in the ``.cu`` file of this name, with the macros that ``quant.cuh`` needs."""
    layout: Layout = call.params["layout"]
    return function(
        call.device,
        source(f"quant/{name}.cu"),
        f"quant_{name}",
        contract=True,
        follows=True,
        INDEX="i64",
        BITS=layout.coding.bits,
        SPAN=layout.coding.span,
        OFFSETS=layout.coding.offsets,
        ZERO=layout.coding.zero,
        COLS=layout.cols,
        HIGH=layout.high,
        FACTORS=layout.factors,
        SCALES=layout.scales,
        ROW_WORDS=layout.words,
        **defines,
    )


class Neighbours(NamedTuple):
    """What a ``quant_layer`` does besides its product. A ``quant_linear`` does none of it."""

    norm: int
    residual: int
    """The positions of those inputs. For one that is absent it is 0, and ``x`` stands in."""
    eps: np.float32
    gated: bool
    before: dict[str, str | int]
    after: dict[str, str | int]
    """The macros for what comes before the product, and after it."""


def neighbours(call: Call) -> Neighbours:
    eps, gated = call.params.get("eps"), call.params.get("gated", False)
    norm = 0 if eps is None else 2
    residual = len(call.inputs) - 1 if call.params.get("added") else 0
    given = cgen.accessors(X=call.inputs[0].dtype, NORM=call.inputs[norm].dtype)
    made = cgen.accessors(RESIDUAL=call.inputs[residual].dtype, Y=call.outputs[0].dtype)
    return Neighbours(
        norm,
        residual,
        np.float32(eps or 0),
        gated,
        {**given, "NORMED": norm > 0},
        {**made, "GATED": gated, "ADDED": residual > 0},
    )
