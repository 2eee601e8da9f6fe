"""Running sums and products, added in order: one row at a time, or a band of rows side by side."""

from functools import partial

from crosswire.plugin import Answer, Call, Program, Spec, Step, Unsupported
from crosswire.plugin.dtypes import int64
from crosswire.plugin.layout import ceil_div, fold
from crosswire_cpu.common.accumulators import accumulator
from crosswire_cpu.common.code import Variable
from crosswire_cpu.common.loops import Offsets, flattened, lane_strides
from crosswire_cpu.common.operations import cast
from crosswire_cpu.common.values import Value, minimum, where
from crosswire_cpu.device.launch import Operand, Stage, Workspace, native_kernel, operands
from crosswire_cpu.fused.form import Form
from crosswire_cpu.fused.rowcode import BLOCK
from crosswire_cpu.fused.rows import LONGEST_ITEM_NS
from crosswire_cpu.fused.writer import Writer

BAND = 1024
ALONE_NS, IN_A_BAND_NS = 0.6, 0.15
"""An element's time: alone, it waits for the one before."""
SEGMENT = 4096


def kernel(call: Call) -> Answer:
    (x,), (out,), axis = call.inputs, call.outputs, call.params["axis"]
    if "c" in (x.dtype.kind, out.dtype.kind):
        return Unsupported("complex arithmetic is left to NumPy")
    strides = [x.strides, out.strides]
    across = fold(x.shape, strides, [other for other in range(x.ndim) if other != axis])
    along = fold(x.shape, strides, [axis])
    width = min(across.shape[-1], BAND) if across.strides[1][-1] == 1 else 1
    units = across.size // across.shape[-1] * ceil_div(across.shape[-1], width)
    unit_ns = along.size * max(ALONE_NS, width * IN_A_BAND_NS)
    # Only so that Ctrl-C is heard: the segments must run in order.
    split = unit_ns > LONGEST_ITEM_NS
    length = SEGMENT if split else along.size
    segments = ceil_div(along.size, length)

    step = Step(call.op.name.removeprefix("cumulative_"), (0,), out.dtype)
    program = Program((x.dtype,), (step,), (1,))
    strided = lane_strides(across) if width > 1 else (1, 1)
    form = Form(program, len(across.shape), 1, strided, (False, False), split)
    scratch = (Spec(call.device, int64, (2 * BAND,)),) if split else ()
    carries = Operand(2, int64) if split else Workspace(int64, width + 64)
    args = [*operands(call), *flattened(across), *flattened(along), carries, width, length]
    stage = Stage(
        (Bands if width > 1 else Scan).function(form),
        args,
        units * segments,
        unit_ns / segments,
        ordered=split,
    )
    return native_kernel("scan", call, stage, scratch=scratch)


class Scan(Writer):
    """An item is a band of rows, or a segment of one."""

    def write(self) -> None:
        code, banded = self.code, isinstance(self, Bands)
        self._running = accumulator(code, self.program, 1)
        (total,) = self._running.total
        self._carries = self.pointer(total) if self.form.split else self.workspace(total)
        width, length = self.word(), self.word()
        count = self.along.shape[0]
        lanes, block = (self.lanes, code.number(BLOCK)) if banded else (1, length)
        with code.loop(self.start, self.stop) as item:
            unit, first = item, code.number(0)
            if self.form.split:
                segments = (count - 1) // length + 1
                unit, first = item // segments, item % segments * length
            last = minimum(first + length, count)
            if banded:
                offsets, columns = self.band(unit, width)
            else:
                offsets, columns = self.across.at(unit, self.origin), code.number(1)
            with code.loop(first, last, block) as top:
                body = partial(self._block, offsets, top, minimum(top + block, last))
                self.sweep(code.number(0), columns, lanes, 1, body)

    def _block(
        self,
        offsets: Offsets,
        top: Value,
        bottom: Value,
        column: Value,
        lanes: int,
        count: Value | None,
    ) -> None:
        running, saved = self._running, self._carries + column
        (start,) = running.start(running.total, lanes)
        carry = Variable(where(top == 0, start, saved.load(lanes)))
        with self.code.loop(top, bottom) as index:
            place = self.place(self.across, self.along.moved(offsets, index), column, lanes, count)
            x = place.read(0).splat(lanes)
            x = x if start.dtype.kind == "f" else cast(x, start.dtype)
            (carry.value,) = running.join((carry.value,), (x,))
            place.store({1: 1}, {1: cast(carry.value, running.step.dtype)})
        saved.store(carry.value)


class Bands(Scan): ...
