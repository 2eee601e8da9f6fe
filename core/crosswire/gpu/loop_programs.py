"""Loop programs on a GPU: one launch for each of their schedules."""

from functools import cache
from typing import Any

from crosswire.fusion import schedules, terms, writing
from crosswire.fusion.timing import Schedule
from crosswire.gpu import compiling, launching
from crosswire.kernels.launches import Run, in_turn
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.lang.render import render
from crosswire.plugin import Call, Handle, Kernel, Spec


def kernel(call: Call) -> Kernel:
    backend: Any = call.device.runtime
    found = schedules.quickest(call.params["program"], backend.processor(call.device)).schedules
    specs = (*call.inputs, *call.outputs)
    scratch = [
        Spec(call.device, x.dtype, (x.size,)) for x in found[0].program.operands[len(specs) :]
    ]
    arrays, address = [k for k, spec in enumerate(specs) if spec.size > 1], backend.address

    @cache
    def launches(aligned: bool) -> Run:
        return in_turn([_launch(call, schedule, aligned) for schedule in found])

    usual = launches(True)

    def run(*handles: Handle) -> None:
        bits = 0
        for k in arrays:
            bits |= address(handles[k])
        (launches(False) if bits % VECTOR_BYTES else usual)(*handles)

    reports = any(term.op == "picked" for term in terms.walk(call.params["program"].roots))
    name = schedules.name(found)
    return Kernel(run, name, capturable=True, scratch=tuple(scratch), reports=reports)


def _launch(call: Call, schedule: Schedule, aligned: bool) -> Run:
    device = call.device
    backend: Any = device.runtime
    dialect, processor = backend.dialect(device), backend.processor(device)
    function, arguments = writing.written(
        call, schedule, processor, dialect.target, launching.REPORT, aligned
    )
    loaded = compiling.loaded(device, render(function, dialect, False))
    parameters = [arguments.index_dtype if isinstance(x, int) else x for x in arguments.given]
    numbers = [x for x in arguments.given if isinstance(x, int)]
    return launching.bound(device, loaded, parameters).launcher(schedule.groups, numbers)
