"""Reductions of a short vector, planned once for each octave of lengths.

The plan is that of the octave's longest vector, with the true length as an argument. A loop over
``a[:n].sum()`` therefore plans a few times, not once for each ``n``.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from crosswire.plugin import Call, Kernel, Spec
from crosswire.plugin.layout import next_power_of_two

Planner = Callable[[Call], tuple[str, list[Any], tuple[Spec, ...]]]
"""Gives a call's name, stages and scratch."""

_LENGTH = 5
"""Its place among a stage's arguments: after the two operands and the one loop across rows."""


def kernel(call: Call, plan: Planner) -> Kernel:
    from crosswire_cpu.device import launch

    (x,) = call.inputs
    longest = next_power_of_two(x.size)
    name, stages, scratch = plan(replace(call, inputs=(x.with_length(longest),)))
    if name != "along rows":  # The others cut the vector into parts by its length.
        name, stages, scratch = plan(call)
        return launch.native_kernel(name, call, *stages, scratch=scratch)
    (stage,) = stages
    assert stage.args[_LENGTH] == longest
    with_length = launch.varying(stage, _LENGTH, 2)

    def resize(inputs: tuple[Spec, ...], out: Spec) -> Kernel | None:
        (other,) = inputs
        if not longest // 2 < other.size <= longest or other.strides != x.strides:
            return None
        return Kernel(with_length(other.size), name, capturable=True)

    return Kernel(with_length(x.size), name, capturable=True, resize=resize)
