"""The launches that run a call of one or more loop programs.

The programs of one call are independent. So each launch takes the next schedule of every program
that has one left, and gives each a range of its groups.
"""

from itertools import zip_longest
from typing import NamedTuple

from crosswire.fusion import schedules
from crosswire.fusion.programs import LoopProgram
from crosswire.fusion.timing import Schedule
from crosswire.lang.signature import Operand
from crosswire.plugin import Call, Spec
from crosswire.plugin.abilities import Processor


class Member(NamedTuple):
    """One program's share of a launch."""

    schedule: Schedule
    operands: tuple[Operand, ...]
    """For each of the program's operands, the argument of the call's kernel that it is."""


class Launches(NamedTuple):
    name: str
    """What ``explain`` and ``profile`` call the kernel."""
    members: list[list[Member]]
    """Those of each launch, in the order of the launches."""
    scratch: tuple[Spec, ...]


def planned(call: Call, processor: Processor) -> Launches:
    """The call's outputs are those of its ``programs``, one after another.

    They may share inputs: ``reads`` has the number of each one that each program takes.
    """
    programs: tuple[LoopProgram, ...] = call.params["programs"]
    given = [Operand(k, x.dtype, x.scalar) for k, x in enumerate((*call.inputs, *call.outputs))]
    inputs, outputs = (given[k] for k in call.params["reads"]), iter(given[len(call.inputs) :])
    scratch, members = list[Spec](), []
    for program in programs:
        found = schedules.quickest(program, processor).schedules
        own = [
            next(inputs if k < program.inputs else outputs) for k in range(len(program.operands))
        ]
        for memory in found[0].program.operands[len(own) :]:
            own.append(Operand(len(given) + len(scratch), memory.dtype))
            scratch.append(Spec(call.device, memory.dtype, (memory.size,)))
        members.append([Member(schedule, tuple(own)) for schedule in found])
    name = f"loops, bundle of {len(programs)}" if programs[1:] else schedules.name(found)
    return Launches(name, [[*filter(None, each)] for each in zip_longest(*members)], tuple(scratch))
