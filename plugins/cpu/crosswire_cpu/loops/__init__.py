"""Users' kernels. The iterations of a parallel loop are cut into parts, which threads share.

The parts follow from the call's sizes alone, and their totals are joined in order. So a reduction
has the same bits on any number of threads.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.lang import ir
from crosswire.lang.loops import running
from crosswire.lang.loops.running import Job, Launch
from crosswire.lang.signature import Operand as Given
from crosswire.plugin import Answer, Call, HostArray, dtypes, failures
from crosswire_cpu.device import compile
from crosswire_cpu.device.launch import CHUNK_NS, Operand, Stage, Workspace, runner
from crosswire_cpu.loops import layout, stages
from crosswire_cpu.loops.layout import Layout

MOST_PARTS = 256
UNKNOWN_ITERATIONS = 1 << 16
"""What is assumed of a loop whose extents depend on the data."""
OPERATION_NS = 0.3
"""Of one core, without vectors."""
OPEN_ENDED_PARTS, OPEN_ENDED_NS = 32, 3 * CHUNK_NS
"""The least that is assumed where an iteration may take any time: it releases the GIL."""
LONGEST_NS = 1e12
"""An estimate for nested loops of unknown lengths is cut to this, so that it fits in a word."""
UPDATES_PER_ELEMENT = 4
"""A part with this many for each element of an array adds them up in a copy of its own."""
FEWEST_COPIES = 8
"""Fewer parts would leave threads idle."""


def kernel(call: Call) -> Answer:
    return running.kernel(call, partial(_launch, call), MOST_PARTS)


def _launch(call: Call, job: Job, count: int) -> Launch:
    phase, report = job.phase, np.zeros(2, np.int64)
    args: list[Any] = [
        Operand(each.number, each.dtype) if isinstance(each, Given) else int(each)
        for each in job.arguments
    ]
    args += [report, Operand(job.partials.number, dtypes.uint64) if job.partials else 0]
    least = OPEN_ENDED_NS * job.open_ended
    shaped, parts, cost = layout.of(job), 1, min(job.work * OPERATION_NS, LONGEST_NS)
    writers: list[tuple[Callable[..., Any], Layout, list[Any], int, float]] = []
    if phase.loop:
        iterations = UNKNOWN_ITERATIONS if job.extents is None else running.iterations(job.extents)
        cost *= iterations / (shaped.lanes if shaped.lanes == 1 else shaped.lanes / 2)
        if job.open_ended:
            cost = max(cost, min(iterations // shaped.lanes, OPEN_ENDED_PARTS) * CHUNK_NS)
        cost = min(cost, LONGEST_NS)
        parts = max(1, min(int(cost / CHUNK_NS), MOST_PARTS))
        copies = _copies(call, job, iterations)
        parts = min(
            [parts, *[iterations // (size * UPDATES_PER_ELEMENT) for size in copies.values()]]
        )
        shaped = shaped._replace(copied=tuple(copies))
        room = [x for k, size in copies.items() for x in (Workspace(args[k].dtype, size), size)]
        each = max(cost, least) / parts
        writers.append((stages.parallel, shaped, [*args, parts, *room], parts, each))
    if phase.epilogue:
        writers.append(
            (stages.serial, shaped, [*args, parts], 1, 0 if phase.loop else max(cost, least))
        )
    fail = partial(out_of_range, report)
    every = [
        Stage(compile.compiled(write, how), given, items, each, fail)
        for write, how, given, items, each in writers
    ]

    def source() -> str:
        return "\n".join([compile.listing(write(how, phase.name)) for write, how, *_ in writers])

    return Launch(runner(every, count), source)


def _copies(call: Call, job: Job, iterations: int) -> dict[int, int]:
    """The small arrays that the loop only adds to: their places as parameters, and lengths."""
    assert job.phase.loop is not None
    copies = {}
    for base in layout.only_added_to(job.phase.loop):
        place = job.phase.parameters.index(base) if isinstance(base, ir.Parameter) else None
        given = None if place is None else job.arguments[place]
        if place is not None and isinstance(given, Given) and given.number < len(call.inputs):
            spec = call.inputs[given.number]
            if (
                spec.contiguous
                and 0 < spec.size * FEWEST_COPIES * UPDATES_PER_ELEMENT <= iterations
            ):
                copies[place] = spec.nbytes // base.dtype.itemsize
    return copies


def out_of_range(report: HostArray, status: int) -> None:
    raise failures.error(*report.tolist())
