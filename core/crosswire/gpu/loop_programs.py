"""Loop programs on a GPU: a compiled kernel for each of their launches."""

from functools import cache
from typing import Any

from crosswire.fusion import terms, writing
from crosswire.fusion.launches import Member, planned
from crosswire.gpu import compiling, launching
from crosswire.kernels.launches import Run, in_turn
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.lang.render import render
from crosswire.plugin import Call, Device, Handle, Kernel


def kernel(call: Call) -> Kernel:
    backend: Any = call.device.runtime
    name, found, scratch = planned(call, backend.processor(call.device))
    specs = (*call.inputs, *call.outputs)
    arrays, address = [k for k, spec in enumerate(specs) if spec.size > 1], backend.address

    @cache
    def launches(aligned: bool) -> Run:
        return in_turn([_launch(call.device, members, aligned) for members in found])

    usual = launches(True)

    def run(*handles: Handle) -> None:
        bits = 0
        for k in arrays:
            bits |= address(handles[k])
        (launches(False) if bits % VECTOR_BYTES else usual)(*handles)

    roots = [root for program in call.params["programs"] for root in program.roots]
    reports = any(term.op == "picked" for term in terms.walk(roots))
    return Kernel(run, name, capturable=True, scratch=scratch, reports=reports)


def _launch(device: Device, members: list[Member], aligned: bool) -> Run:
    backend: Any = device.runtime
    dialect, processor = backend.dialect(device), backend.processor(device)
    function, arguments = writing.written(
        members, processor, dialect.target, launching.REPORT, aligned
    )
    loaded = compiling.loaded(device, render(function, dialect, False))
    parameters = [arguments.index_dtype if isinstance(x, int) else x for x in arguments.given]
    numbers = [x for x in arguments.given if isinstance(x, int)]
    groups = sum([member.schedule.groups for member in members])
    return launching.bound(device, loaded, parameters).launcher(groups, numbers)
