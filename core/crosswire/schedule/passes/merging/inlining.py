"""Writes the loop program that gives some nodes' outputs, and computes some temporaries in passing.

An element of such a temporary is found from its offset, which takes divisions. Where cutting a loop
in two would remove one, all loops of that length are cut, and the writing starts again.
"""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from crosswire.fusion import indices, programs, steps, terms
from crosswire.fusion.indices import ZERO, Axis
from crosswire.fusion.programs import LoopProgram, Memory, Store
from crosswire.fusion.terms import Term
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Shape, Spec, dtypes
from crosswire.plugin.layout import memory_order
from crosswire.plugin.spec import row_major
from crosswire.schedule.graph import Buffer, Compute, Operand, Ref, Scalar
from crosswire.schedule.passes.cheaper import cheaper, reciprocal
from crosswire.schedule.passes.merging.definitions import Definition, definition
from crosswire.schedule.passes.merging.pieces import Pieces

MOST_READS = 3000
"""Elements of temporaries that one program may ask for. A deep stencil would ask for many more."""
DEEPEST = 80
"""Temporaries that are computed one from another. Each takes several of Python's frames."""


class Output(NamedTuple):
    """One output of a node, or a whole array of ``pieces``, of which the node writes the last."""

    node: Compute
    number: int
    pieces: Pieces | None = None

    @property
    def ref(self) -> Ref:
        own = self.node.outputs[self.number]
        return own.buffer.whole if self.pieces else own

    @property
    def nodes(self) -> list[Compute]:
        return [piece.node for piece in self.pieces.pieces] if self.pieces else [self.node]


class Inlined(NamedTuple):
    program: LoopProgram
    inputs: tuple[Operand, ...]
    readers: dict[Buffer, list[Compute]]
    """For each buffer that it loads from, the nodes on whose behalf it does."""
    nodes: tuple[Compute, ...]
    """All whose work it does."""
    cuts: dict[int, int]
    """By the length of a loop, the length of the inner one of the two that it is cut into."""


class _Cannot(Exception):
    """No loop program can say this."""


class _Cut(Exception):
    """A loop is to be cut."""


def inlined(
    outputs: Sequence[Output],
    temporaries: Container[Buffer],
    sources: Mapping[Buffer, Output],
    cuts: dict[int, int],
) -> Inlined | None:
    """``sources`` says how each of the ``temporaries`` is made. The ``cuts`` are known to help."""
    cuts = dict(cuts)
    while True:
        try:
            return _Inlining(temporaries, sources, cuts).of(outputs)
        except _Cut:
            continue
        except _Cannot:
            return None


class _Inlining:
    def __init__(
        self, temporaries: Container[Buffer], sources: Mapping[Buffer, Output], cuts: dict[int, int]
    ) -> None:
        self._temporaries, self._sources, self._cuts = temporaries, sources, cuts
        self._inputs: dict[Buffer | Scalar, int] = {}
        self._readers: dict[Buffer, list[Compute]] = {}
        self._nodes: dict[Compute, None] = {}
        self._elements: dict[tuple[Buffer, Term], Term] = {}
        self._depth = 0

    def of(self, outputs: Sequence[Output]) -> Inlined:
        loops = [(self._axes(0, (k,), n), least) for k, (n, least) in enumerate(_nest(outputs))]
        found = []
        for output in outputs:
            axes = [a for each, least in loops if output.ref.spec.size >= least for a in each]
            position = _position(axes)
            found.append((axes, self._offset(output, position), self._output(output, position)))
        stores = [
            Store(len(self._inputs) + k, tuple(axes), index, value)
            for k, (axes, index, value) in enumerate(found)
        ]
        specs = [*[x.spec for x in self._inputs], *[output.ref.spec for output in outputs]]
        operands = tuple([Memory(spec.dtype, spec.size, spec.scalar) for spec in specs])
        program = LoopProgram(operands, tuple(stores))
        if any(each.pieces for each in outputs) or any(
            self._sources[b].pieces for b, _ in self._elements
        ):
            program = programs.without_promises(program)
        program, inputs = _narrowed(program, [*self._inputs])
        return Inlined(program, inputs, self._readers, (*self._nodes,), self._cuts)

    def _axes(self, level: int, name: tuple[int, ...], length: int) -> list[Term]:
        if inner := self._cuts.get(length):
            halves = length // inner, inner
            return [a for k, n in enumerate(halves) for a in self._axes(level, (*name, k), n)]
        return [indices.axis(Axis(level, name, length))] if length > 1 else []

    def loops(self, level: int, shape: Shape) -> tuple[list[Term], list[Term]]:
        each = [self._axes(level, (k,), length) for k, length in enumerate(shape)]
        return [axis for axes in each for axis in axes], [*map(_position, each)]

    def _coordinates(self, position: Term, shape: Sequence[int]) -> list[Term]:
        """Of a row-major position."""
        found = []
        for stride in row_major(tuple(shape)):
            found.append(whole := indices.quotient(position, stride))
            for atom, _ in indices.parts(whole)[1]:
                if atom.op == "quotient" and atom.data == stride:
                    self._cut(atom.args[0], stride)
            position = indices.remainder(position, stride)
        return found

    def _cut(self, dividend: Term, divisor: int) -> None:
        for atom, factor in indices.parts(dividend)[1]:
            if atom.op == "axis" and divisor % factor == 0:
                inner, length = divisor // abs(factor), atom.data.size
                if 1 < inner < length and length % inner == 0:
                    self._cuts[length] = inner
                    raise _Cut

    def _point(self, own: Definition, output: int, position: Term) -> tuple[list[Term], list[Term]]:
        """The coordinates of the element that comes at this position in an output's memory."""
        layout, count = own.layout(output), len(own.kept.shape)
        point = [ZERO] * (count + len(own.along.shape))
        for (k, _), found in zip(
            layout, self._coordinates(position, [n for _, n in layout]), strict=True
        ):
            point[k] = found
        return point[:count], point[count:]

    def _offset(self, output: Output, position: Term) -> Term:
        if output.pieces:
            return position
        own = _definition(output.node)
        return own.offset(
            len(output.node.inputs) + output.number, *self._point(own, output.number, position)
        )

    def _output(self, output: Output, position: Term) -> Term:
        if not output.pieces:
            return self._node(output.node, output.number, position)
        shape, rolled = output.ref.spec.shape, output.pieces.rolled
        point = self._coordinates(position, shape)
        if rolled:
            self._nodes.update(dict.fromkeys(output.nodes))
            wrapped = [
                indices.remainder(indices.moved(x, -shift), n) if shift else x
                for x, shift, n in zip(point, rolled.shifts, shape, strict=True)
            ]
            return self.read(rolled.node, rolled.view, indices.dot(wrapped, rolled.strides))
        value = None
        for node, start, lengths in output.pieces.pieces:
            inside = [indices.moved(x, -first) for x, first in zip(point, start, strict=True)]
            tests = [
                *inside,
                *[indices.linear(n - 1, [(x, -1)]) for x, n in zip(inside, lengths, strict=True)],
            ]
            if all(test.bounds.high >= 0 for test in tests):
                inside = [indices.within(x, 0, n - 1) for x, n in zip(inside, lengths, strict=True)]
                own = self._node(node, 0, indices.dot(inside, row_major(lengths)))
                value = own if value is None else terms.choice(tests, own, value)
        if value is None:  # It lies in an arm of a choice that is never taken.
            return terms.constant(0, output.ref.spec.dtype)
        return value

    def _node(self, node: Compute, output: int, position: Term) -> Term:
        own = _definition(node)
        self._nodes[node] = None
        value = own.write(own, _Operands(self, node), *self._point(own, output, position), output)
        return terms.applied("astype", node.outputs[output].spec.dtype, value)

    def read(self, node: Compute, x: Operand, offset: Term) -> Term:
        """The element of an operand at an offset from its first."""
        if type(x) is not Ref:
            return terms.load(self._inputs.setdefault(x, len(self._inputs)), x.spec.dtype, ZERO)  # type: ignore[arg-type]
        buffer, dtype, offset = x.buffer, x.spec.dtype, indices.moved(offset, x.offset)
        if dtype == buffer.spec.dtype:
            return self._element(node, buffer, offset)
        part = indices.remainder(offset, 2)
        if dtypes.real_of(buffer.spec.dtype) != dtype or part.free or part.args:
            raise _Cannot
        whole = self._element(node, buffer, indices.quotient(offset, 2))
        return terms.applied("real" if part is ZERO else "imag", dtype, whole)

    def quotient(self, node: Compute, dividend: Term, divisor: Term) -> Term:
        if (known := self._constant(divisor)) and (parts := reciprocal(known)):
            factors = [self.read(node, part, ZERO) for part in parts]
            return terms.applied("divide_by_product", divisor.dtype, dividend, *factors)
        is_one = (known := self._constant(dividend)) and known.constant == 1
        if is_one and divisor.dtype.kind == "f":
            return terms.applied("reciprocal", divisor.dtype, divisor)
        return steps.divided(dividend, divisor)

    def _constant(self, term: Term) -> Scalar | None:
        """The number that a term is, if that is the same at each call."""
        known = [*self._inputs][term.data] if term.op == "load" else None
        return known if isinstance(known, Scalar) and not known.changes else None

    def _element(self, node: Compute, buffer: Buffer, offset: Term) -> Term:
        if buffer not in self._temporaries:
            self._readers.setdefault(buffer, []).append(node)
            number = self._inputs.setdefault(buffer, len(self._inputs))
            return terms.load(number, buffer.spec.dtype, offset)
        if (value := self._elements.get((buffer, offset))) is None:
            self._depth += 1
            if len(self._elements) > MOST_READS or self._depth > DEEPEST:
                raise _Cannot
            value = self._elements[buffer, offset] = self._output(self._sources[buffer], offset)
            self._depth -= 1
        return value


class _Operands(NamedTuple):
    inlining: _Inlining
    node: Compute

    def read(self, number: int, offset: Term) -> Term:
        return self.inlining.read(self.node, self.node.inputs[number], offset)

    def loops(self, level: int, shape: Shape) -> tuple[list[Term], list[Term]]:
        return self.inlining.loops(level, shape)

    def quotient(self, dividend: Term, divisor: Term) -> Term:
        return self.inlining.quotient(self.node, dividend, divisor)


def _narrowed(
    program: LoopProgram, given: Sequence[Buffer | Scalar]
) -> tuple[LoopProgram, tuple[Operand, ...]]:
    """The program and its inputs, of which each is only the part that it reads, if that is less.

    The turns of a loop over the windows of an array then have one program, and one kernel.
    """
    spans = defaultdict[int, list[int]](list)
    for term in terms.walk(program.roots):
        if term.op == "load":
            spans[term.data] += term.args[0].bounds[:2]
    inputs = [_part(x, spans[k]) if isinstance(x, Buffer) else x for k, x in enumerate(given)]
    starts = {k: x.offset for k, x in enumerate(inputs) if type(x) is Ref and x.offset}

    def moved(term: Term) -> Term:
        if term.op != "load" or term.data not in starts:
            return term
        return terms.load(term.data, term.dtype, indices.moved(term.args[0], -starts[term.data]))

    operands = [Memory(x.spec.dtype, x.spec.size, x.spec.scalar) for x in inputs]
    program = program._replace(operands=(*operands, *program.operands[len(inputs) :]))
    return program.changed(moved) if starts else program, tuple(inputs)


def _part(buffer: Buffer, offsets: list[int]) -> Ref:
    """An aligned run that holds these offsets. Those in an arm of a choice may be out of range."""
    spec = buffer.spec
    if not (offsets and spec.contiguous):
        return buffer.whole
    start = max(min(offsets), 0)
    start -= start % (VECTOR_BYTES // spec.itemsize)
    length = min(max(offsets) + 1, spec.size) - start
    if not 0 < length < spec.size:
        return buffer.whole
    return Ref(buffer, Spec(spec.device, spec.dtype, (length,)), start)


def _nest(outputs: Sequence[Output]) -> list[tuple[int, int]]:
    """Loops over all the outputs: each one's length, and the size of the least that runs along it.

    A smaller output takes the first loops of a larger one, unless it is a reduction of such an
    array along other axes.
    """
    sizes = sorted({output.ref.spec.size for output in outputs})
    if any(size % fewer for fewer, size in pairwise(sizes)):
        raise _Cannot
    for output in outputs if len(sizes) == 2 else ():
        own = _definition(output.node)
        shape = [*own.kept.shape, *own.along.shape]
        if own.kept.size == output.ref.spec.size == sizes[0] and math.prod(shape) == sizes[1]:
            every = [(*a, *b) for a, b in zip(own.kept.strides, own.along.strides, strict=True)]
            order = memory_order(min(every, key=lambda x: x.count(0)), range(len(shape)))
            runs = groupby(order, key=lambda k: sizes[k >= len(own.kept.shape)])
            return [(math.prod([shape[k] for k in run]), least) for least, run in runs]
    return [(size // fewer, size) for fewer, size in pairwise([1, *sizes])]


def _definition(node: Compute) -> Definition:
    found = definition(node.call)
    assert found is not None
    return (
        found._replace(program=simpler)
        if len(node.inputs) == 2 and (simpler := cheaper(node))
        else found
    )


def _position(axes: Sequence[Term]) -> Term:
    return indices.dot(axes, row_major(tuple([axis.data.size for axis in axes])))
