"""Loop programs. Each group of their schedule is the lanes of one vector, and a thread's item."""

from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from crosswire.fusion import costs, terms, timing, writing
from crosswire.fusion.costs import CACHED_BYTES
from crosswire.fusion.launches import Member, planned
from crosswire.lang import ir
from crosswire.lang.signature import Operand as Given
from crosswire.lang.signature import passed_as
from crosswire.lang.text import described
from crosswire.plugin import Call, Kernel
from crosswire.plugin.dtypes import int64
from crosswire_cpu.common.frame import Frame
from crosswire_cpu.device import compile
from crosswire_cpu.device.launch import Operand, Stage, native_kernel
from crosswire_cpu.device.target import NOMINAL_CORES, PROCESSOR
from crosswire_cpu.loops import out_of_range
from crosswire_cpu.loops.divergence import Divergence
from crosswire_cpu.loops.patience import Patience
from crosswire_cpu.loops.writer import Writer

_TARGET = ir.Target(
    sub_group=PROCESSOR.lanes,
    optional=frozenset(["maximum", "minimum"]),
    fast_float64=True,
    any_run=True,
)


class _Code(NamedTuple):
    """A kernel, as a key of the cache of machine code."""

    text: str
    by_address: tuple[bool, ...]
    is_large: tuple[bool, ...]
    function: ir.Function

    def __repr__(self) -> str:
        return repr(self[:3])

    def __hash__(self) -> int:
        return hash(self[:3])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self[:3] == other[:3]


def kernel(call: Call) -> Kernel:
    """A processor gets no bundles, so the call has one program."""
    name, launches, scratch = planned(call, PROCESSOR)
    return native_kernel(name, call, *[_stage(member) for (member,) in launches], scratch=scratch)


def _stage(member: Member) -> Stage:
    schedule, program = member.schedule, member.schedule.program
    function, arguments = writing.written([member], PROCESSOR, _TARGET, aligned=True)
    args: list[Any] = []
    for each in arguments.given:
        if not isinstance(each, Given):
            args.append(each)
        elif each.scalar:
            step = each.dtype.itemsize // (parts := len(passed_as(each.dtype)))
            args += [Operand(each.number, each.dtype, k * step) for k in range(parts)]
        else:
            args.append(Operand(each.number, each.dtype))
    given = [isinstance(x, Operand) for x in args]
    nbytes = costs.traffic(program, found := terms.walk(program.roots))
    picked = {term.data for term in found if costs.is_picked(term)}
    streams = {number for number, count in nbytes.items() if count > CACHED_BYTES} - picked
    large = [isinstance(x, Operand) and x.number in streams for x in args]
    text = described(function.parameters, function.body)
    code = _Code(text, tuple(given), tuple(large), function)
    busy = PROCESSOR._replace(items=1, launch_us=0)
    each_ns = 1000 * NOMINAL_CORES * timing.microseconds(schedule, busy, nbytes) / schedule.groups
    report = np.zeros(2, np.int64)
    function_address = compile.compiled(_write, code)
    return Stage(
        function_address, [*args, report], schedule.groups, each_ns, partial(out_of_range, report)
    )


def _write(kernel: _Code, name: str) -> Any:
    frame, function, lanes = Frame(name, ()), kernel.function, PROCESSOR.lanes
    code, values = frame.code, dict[ir.Node, Any]()
    for node, by_address in zip(function.parameters, kernel.by_address, strict=True):
        given: Any = frame.pointer(node.dtype) if by_address else frame.word().to(node.dtype)
        values[node] = given.load() if by_address and not node.space else given
    report, found = frame.pointer(int64), [*ir.walk(function.body)]
    ids = {s.op: s for s in found if isinstance(s, ir.Operation) and s.op.endswith("_id")}
    local = ids.get("local_id", ir.Node(int64))
    written = {s.args[0] for s in found if isinstance(s, ir.Operation) and s.op == "store"}
    patience = Patience(code, frame.words, False)
    with code.loop(frame.start, frame.stop) as group:
        divergence = Divergence(function.body, local, [])
        writer = Writer(code, report, patience, set(values) - written, values, lanes, divergence)
        writer.streams.update(compress(function.parameters, kernel.is_large))
        writer.values[local] = code.counting(lanes, local.dtype)
        writer.firsts[local] = code.number(0)
        if number := ids.get("group_id"):
            writer.values[number] = group.to(number.dtype)
        writer.body([s for s in function.body if s not in ids.values()])
    code.leave()
    return frame.module
