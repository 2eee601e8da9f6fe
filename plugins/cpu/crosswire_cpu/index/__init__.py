"""Getting, setting and adding through integer arrays. Every index is checked where it is used."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from crosswire.plugin import Answer, Call, DType, Program, Shape, Unsupported, dtypes
from crosswire.plugin.dtypes import int64, uint64
from crosswire.plugin.failures import out_of_range
from crosswire.plugin.layout import Loops, fold
from crosswire.plugin.program import Builder
from crosswire.plugin.selection import Selection, selection_of
from crosswire_cpu.common.frame import Frame
from crosswire_cpu.common.loops import Offsets, flattened
from crosswire_cpu.common.values import Value, unsigned, where
from crosswire_cpu.device import target
from crosswire_cpu.device.compile import compiled
from crosswire_cpu.device.launch import Operand, Stage, native_kernel, operands
from crosswire_cpu.fused import elementwise
from crosswire_cpu.fused.costs import BYTE_NS

LOOKUP_NS = 1.0
BYTES_PER_OWNER, MOST_OWNERS = 256, 64
"""Every owner reads every index, which pays only where a line is this much longer for each."""

Action = Literal["get", "set", "add", "check"]


class _Form(NamedTuple):
    """The operands: the indexed array, the selection (got, or to be set), and the indices."""

    action: Action
    dtypes: tuple[DType, ...]
    depth: int
    lines: bool
    """The indices stay the same through the innermost loop."""
    contiguous: bool
    shared: bool
    """An item is one of several owners, each of which writes its own lines, in order."""


def kernel(call: Call) -> Answer:
    if call.op.name == "segment_sum":
        return _segment_sum(call)
    args, selection = operands(call), selection_of(call)
    if call.op.name == "gather":
        x, *indices, out = args
        return native_kernel("gather", call, _stage("get", [x, out, *indices], selection))
    # A bad index must be found before anything is written.
    stages = [_stage(action, args, selection) for action in ("check", "set")]
    return native_kernel("scatter", call, *stages)


def _segment_sum(call: Call) -> Answer:
    (x, ids), (out,) = call.inputs, call.outputs
    if x.dtype.kind == "c":
        return Unsupported("complex arithmetic is left to NumPy")
    totals = out.dense(dtypes.float64 if dtypes.kind(out.dtype) == "f" else None)
    rows, indices, result, sums = operands(call, [totals])
    clear, store = Builder([]), Builder([totals.dtype])

    def everywhere(program: Program, *args: Operand) -> Stage:
        return elementwise.stage(program, args, Loops((out.size,), ((1,),) * len(args)))[1]

    stages = (
        everywhere(clear.finish(clear.constant(0, totals.dtype)), sums),
        _stage("add", [sums, rows, indices], Selection(totals, x, (ids,), 0)),
        everywhere(store.finish(store.cast(0, out.dtype)), sums, result),
    )
    return native_kernel("segment sum", call, *stages, scratch=(totals,))


def _stage(action: Action, args: Sequence[Operand], selection: Selection) -> Stage:
    x, selected, indices, _ = selection
    shape, strides = selected.shape, selection.strides()
    lengths, steps = selection.lengths, selection.steps
    kinds = [spec.dtype for spec in (x, selected, *indices)]
    if action != "add":
        # Only the size matters to a copy, and the largest elements move as two halves.
        kinds[:2] = [uint64 if action == "check" or x.dtype.itemsize > 8 else unsigned(x.dtype)] * 2
    if x.dtype.itemsize > 8:
        shape, steps = (*shape, 2), tuple([2 * step for step in steps])
        strides = [(*[2 * s for s in o], 1) if k < 2 else (*o, 0) for k, o in enumerate(strides)]
    loops = fold(shape, strides, selection.picks if action == "check" else None)

    inner = [operand[-1] for operand in loops.strides]
    lines = not any(inner[2:])
    contiguous, writes = lines and inner[:2] == [1, 1], action in ("set", "add")
    owners = min(loops.shape[-1] * x.dtype.itemsize // BYTES_PER_OWNER, MOST_OWNERS)
    shared = writes and contiguous and owners > 1
    form = _Form(action, tuple(kinds), len(loops.shape), lines, contiguous, shared)
    cost = 2 * x.dtype.itemsize * BYTE_NS + LOOKUP_NS / (loops.shape[-1] if contiguous else 1)
    items = owners if shared else loops.size
    return Stage(
        compiled(_write, form),
        [*args, *flattened(loops), *lengths, *steps, items, loops.size],
        items,
        cost * loops.size / items,
        partial(_out_of_range, lengths),
        ordered=writes and not shared,
    )


def _out_of_range(lengths: Shape, index: int) -> None:
    raise out_of_range(index, min(lengths))


def _write(form: _Form, name: str) -> Any:
    frame = Frame(name, form.dtypes)
    code, (array, selection, *indices) = frame.code, frame.pointers
    nest = frame.nest(form.depth, len(form.dtypes))
    lengths, steps = [[frame.word() for _ in indices] for _ in range(2)]
    items, size = frame.word(), frame.word()

    def look_up(offsets: Offsets) -> tuple[Value, Value]:
        found = key = code.number(0)
        for pointer, offset, length, step in zip(indices, offsets[2:], lengths, steps, strict=True):
            given = pointer[offset].to(int64)
            index = where(given < 0, given + length, given)
            with code.when(index.to(uint64) >= length):
                code.leave(given)
            found, key = found + index * step, key + index
        return found, key

    def move(
        line: Offsets, found: Value | None, at: Value, lanes: int, count: Value | None
    ) -> None:
        offsets = [offset + at for offset in line] if form.contiguous else nest.moved(line, at)
        inside = array + (offsets[0] + (look_up(offsets)[0] if found is None else found))
        outside, mask = selection + offsets[1], frame.mask(count, lanes)
        if form.action == "get":
            outside.store(inside.load(lanes, mask), mask)
        elif form.action == "set":
            inside.store(outside.load(lanes, mask), mask)
        elif form.action == "add":
            inside.store(inside.load(lanes, mask) + outside.load(lanes, mask), mask)

    start, stop = (code.number(0), size) if form.shared else (frame.start, frame.stop)
    with nest.runs(start, stop, [code.number(0)] * len(form.dtypes)) as run, code.block() as skip:
        found = None
        if form.lines:
            found, key = look_up(run.offsets)
            if form.shared:
                skip((key % items < frame.start) | (key % items >= frame.stop))
        lanes = target.lanes(array.dtype) if form.contiguous else 1
        frame.sweep(run.first, run.last, lanes, 1, partial(move, run.offsets, found))
    code.leave()
    return frame.module
