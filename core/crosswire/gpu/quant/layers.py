"""The operands of a quantised product, which may have a norm before it and an epilogue after it."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from crosswire import gpu
from crosswire.kernels.launches import Run
from crosswire.plugin import Call, Kernel, Spec
from crosswire.plugin.neighbours import neighbours_of


class Norm(NamedTuple):
    """Without a norm, its ``weight`` is None."""

    weight: Any
    eps: Any


def operands(call: Call, *scratch: Spec) -> tuple[Any, ...]:
    """The tokens, the weights, the `Norm`, the output and the scratch arrays."""
    found, around, count = gpu.operands(call, *scratch), neighbours_of(call), len(call.inputs)
    weight = around.norm and gpu.Operand(count, around.norm.dtype)
    return *found[:2], Norm(weight, np.float32(around.eps)), *found[count:]


def sizes(call: Call) -> tuple[int, int, bool]:
    """The tokens, the results of each, and whether a result is made of two halves of the rows.

    With experts, a token counts once for each of its own.
    """
    (*tokens, rows), parts = call.outputs[0].shape, neighbours_of(call).parts
    return math.prod(tokens), rows // parts, parts == 2


def has_experts(call: Call) -> bool:
    return call.op.name == "expert_linear"


def sharing(call: Call) -> int:
    """How many of those neighbouring tokens are one row of the input."""
    return sizes(call)[0] // math.prod(call.inputs[0].shape[:-1])


def kernel_of(call: Call, name: str, *runs: Run, scratch: tuple[Spec, ...] = ()) -> Kernel:
    """One that has experts checks their numbers."""
    found = gpu.kernel(name, *runs, scratch=scratch)
    return replace(found, name=f"{name}, by expert", reports=True) if has_experts(call) else found
