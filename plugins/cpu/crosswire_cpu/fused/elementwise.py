"""Kernels for programs without reductions, whatever their operands' strides."""

from collections.abc import Sequence
from functools import lru_cache, partial

from crosswire.plugin import Call, Kernel, Program
from crosswire.plugin.dtypes import HALVES
from crosswire.plugin.layout import Loops, ceil_div, fold_program
from crosswire_cpu.common.loops import Offsets, flattened, lane_strides, reordered
from crosswire_cpu.common.operations import Values, call_numpy, calls_numpy
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, minimum, transposed, unsigned
from crosswire_cpu.device import target
from crosswire_cpu.device.launch import Argument, Operand, Stage, Workspace, native_kernel, operands
from crosswire_cpu.fused import COPIES, packed
from crosswire_cpu.fused.costs import CHOICES_KEPT, LINE_NS, element_ns, sketch
from crosswire_cpu.fused.form import MOST_GATHERED, Form, constant_operands, scattered
from crosswire_cpu.fused.writer import Distances, Writer

TILE_ROWS, TILE_COLUMNS = 64, 128
"""What is transposed at a time. It stays in the first-level cache."""
SQUARES = (16, 8)
"""The sides of what is turned in registers, the quickest first."""
TRANSPOSING = 2
"""How much longer an element of a tile takes."""
CHUNK_ELEMENTS = 256
"""Chunks start at multiples of this, so that only the last has vectors that are partly used."""


def kernel(call: Call, program: Program) -> Kernel:
    name, only = stage(program, operands(call), fold_program(call)[0])
    return native_kernel(name, call, only)


def copy(source: Operand, destination: Operand, loops: Loops) -> Stage:
    """The stage that copies elements, over loops in the order of the destination."""
    return stage(COPIES[source.dtype.itemsize], [source, destination], loops)[1]


def stage(program: Program, args: Sequence[Argument], loops: Loops) -> tuple[str, Stage]:
    """The stage that runs a program over loops in its output's order, and a name for it."""
    depth, length = len(loops.shape), loops.shape[-1]
    if depth > 1 and length <= packed.LONGEST_ROW:
        across, along = reordered(loops, range(depth - 1)), reordered(loops, [depth - 1])
        if short_rows := packed.stage(program, args, across, along):
            return "short rows", short_rows
    form = _choice(program, sketch(loops))[0]
    if scattered(form.strides) and (tiled := _tiled(form, args, loops)):
        return "tiles", tiled
    return "elements", in_order(program, args, loops)


def in_order(program: Program, args: Sequence[Argument], loops: Loops) -> Stage:
    """The stage whose items are the elements, in the order of the loops. It has no workspace."""
    form, writer, cost = _choice(program, sketch(loops))
    args = [*args, *flattened(loops)]
    return Stage(writer.function(form), args, loops.size, cost, multiple=CHUNK_ELEMENTS)


@lru_cache(maxsize=CHOICES_KEPT)
def _choice(program: Program, loops: Loops) -> tuple[Form, type[Writer], float]:
    form = Form(program, 0, len(loops.shape), lane_strides(loops), constant_operands(loops))
    length, cost = loops.shape[-1], element_ns(form, loops)
    writer: type[Writer] = Borrowed if _is_one_loop(form) else Elements
    if scattered(form.strides) and length < MOST_GATHERED:
        writer, cost = Numbers, cost * length / MOST_GATHERED
    return form, writer, cost + LINE_NS / length


def _is_one_loop(form: Form) -> bool:
    """Whether the program is just one of NumPy's loops, which then needs no buffers."""
    program, inputs = form.program, tuple(range(len(form.program.inputs)))
    if len(program.steps) != 1 or program.outputs != (len(inputs),):
        return False
    (step,) = program.steps
    has_short_cut = step.op == "pow" and form.strides[step.args[1]] == 0
    return (
        calls_numpy(step) and step.args == inputs and step.dtype not in HALVES and not has_short_cut
    )


def _tiled(form: Form, args: Sequence[Argument], loops: Loops) -> Stage | None:
    """For inputs that are contiguous in another loop than the output is."""
    last, inputs = len(loops.shape) - 1, range(len(form.program.inputs))
    gathered = [operand for operand in inputs if scattered([form.strides[operand]])]
    axes = [k for o in gathered for k in range(last) if loops.strides[o][k] == 1]
    shorter = min(loops.shape[axes[0]], loops.shape[-1]) if axes else 0
    side = next((side for side in SQUARES if side <= shorter), None)
    if side is None:
        return None
    loops = reordered(loops, [*[k for k in range(last) if k != axes[0]], axes[0], last])
    crossing = tuple([operand for operand in gathered if loops.strides[operand][-2] == 1])
    strides = tuple([1 if o in crossing else stride for o, stride in enumerate(form.strides)])
    form = form._replace(strides=strides, crossing=crossing, side=side)
    rows, columns = loops.shape[-2:]
    tiles = ceil_div(rows, TILE_ROWS) * ceil_div(columns, TILE_COLUMNS)
    tiles *= loops.size // (rows * columns)
    buffers = [Workspace(form.dtypes[operand], TILE_ROWS * TILE_COLUMNS) for operand in crossing]
    cost = TRANSPOSING * element_ns(form, Loops((columns,), ((1,),))) * loops.size / tiles
    return Stage(Tiles.function(form), [*args, *flattened(loops), *buffers], tiles, cost)


class Elements(Writer):
    """An item is one element."""

    def write(self) -> None:
        known, ahead = self._constants(), self.ahead() if self.lanes > 1 else {}
        with self.along.runs(self.start, self.stop, self.origin) as run:
            body = partial(self._vector, known, ahead, run.offsets)
            self.sweep(run.first, run.last, self.lanes, self.unroll, body)

    def _constants(self) -> Values:
        return self.point(self.origin).hoisted(self.program.outputs, {})

    def _vector(
        self,
        known: Values,
        ahead: Distances,
        offsets: Offsets,
        index: Value,
        lanes: int,
        count: Value | None,
    ) -> None:
        place = self.place(self.along, offsets, index, lanes, count)
        place.prefetch(ahead)
        outputs = dict(enumerate(self.program.outputs, len(self.program.inputs)))
        place.store(outputs, place.evaluate(self.program.outputs, known))


class Borrowed(Writer):
    """Hands each line to NumPy's loop."""

    def write(self) -> None:
        with self.along.runs(self.start, self.stop, self.origin) as run:
            offsets = self.along.moved(run.offsets, run.first)
            each = zip(self.pointers, offsets, self.along.strides, strict=True)
            lines = [(pointer + offset, strides[-1]) for pointer, offset, strides in each]
            call_numpy(self.code, self.program.steps[0].op, run.last - run.first, lines)


class Numbers(Elements):
    """Without vectors, for short lines that would have to be gathered."""

    def write(self) -> None:
        self.lanes = self.unroll = 1
        super().write()


class Tiles(Elements):
    """An item is a tile of the two innermost loops. The crossing inputs are transposed first."""

    def write(self) -> None:
        code, nest, known = self.code, self.along, self._constants()
        sources = {operand: self.pointers[operand] for operand in self.form.crossing}
        for operand, source in sources.items():
            self.pointers[operand] = self.workspace(source.dtype)
        rows, columns = nest.shape[-2:]
        down, over = (rows - 1) // TILE_ROWS + 1, (columns - 1) // TILE_COLUMNS + 1
        with code.loop(self.start, self.stop) as tile:
            top, left = tile // over % down * TILE_ROWS, tile % over * TILE_COLUMNS
            bottom, right = minimum(top + TILE_ROWS, rows), minimum(left + TILE_COLUMNS, columns)
            # A tile at an edge loads from further back, so that it has whole squares to transpose.
            row_0 = minimum(top, rows - self.form.side)
            column_0 = minimum(left, columns - self.form.side)
            offsets = nest.outer(2).at(tile // (over * down), self.origin)
            corner = nest.moved(nest.moved(offsets, row_0, -2), column_0)
            for operand, source in sources.items():
                self._transpose(operand, source + corner[operand], bottom - row_0, right - column_0)
            with code.loop(top, bottom) as row:
                line = nest.moved(offsets, row, -2)
                for operand in sources:
                    line[operand] = (row - row_0) * TILE_COLUMNS - column_0
                body = partial(self._vector, known, {}, line)
                self.sweep(left, right, self.lanes, self.unroll, body)

    def _transpose(self, operand: int, corner: Pointer, rows: Value, columns: Value) -> None:
        bits, stride = unsigned(corner.dtype), self.along.strides[operand][-1]
        source, buffer = corner.view(bits), self.pointers[operand].view(bits)
        side = min(target.lanes(bits), self.form.side)
        with self.code.loop(0, columns, side) as j, self.code.loop(0, rows, side) as i:
            row, column = minimum(i, rows - side), minimum(j, columns - side)
            square = [(source + ((column + k) * stride + row)).load(side) for k in range(side)]
            for k, line in enumerate(transposed(square)):
                (buffer + ((row + k) * TILE_COLUMNS + column)).store(line)
