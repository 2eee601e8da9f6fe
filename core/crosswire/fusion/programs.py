"""A whole loop program, and the changes that keep its results: unrolling, and cutting into parts.

A program that is not ``in_place`` reads nothing that it stores. So a store may be made twice, and
where a tile or a part would reach past the end of an axis, it is moved back to overlap another.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from crosswire.fusion import indices, reductions, terms
from crosswire.fusion.indices import Axis
from crosswire.fusion.reductions import Reducing
from crosswire.fusion.terms import Term
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import DType
from crosswire.plugin.abilities import Processor
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.spec import row_major

_PART = (1 << 20,)
"""The name of the axis that counts parts."""
FEWEST_USES, MOST_COPIED_BYTES = 32, 16 << 20
"""The limits on what a program copies into another order before it starts."""


class Store(NamedTuple):
    """``operand[offset] = value`` at every point of some axes, of which the last runs fastest."""

    operand: int
    axes: tuple[Term, ...]
    offset: Term
    value: Term

    @property
    def roots(self) -> tuple[Term, Term]:
        return self.value, self.offset

    @property
    def height(self) -> int:
        return max(self.value.height, self.offset.height)

    def replaced(self, new: Mapping[Term, Term]) -> "Store":
        return self._replace(
            offset=new.get(self.offset, self.offset), value=new.get(self.value, self.value)
        )


class Memory(NamedTuple):
    """What a program knows of an operand."""

    dtype: DType
    size: int
    scalar: bool = False


class LoopProgram(NamedTuple):
    """Its operands are a call's inputs, then its outputs, and then any scratch arrays."""

    operands: tuple[Memory, ...]
    stores: tuple[Store, ...]
    in_place: bool = False
    """It is elementwise, and some stores replace the elements that they load. None may repeat."""

    @property
    def inputs(self) -> int:
        return min([store.operand for store in self.stores])

    @property
    def roots(self) -> list[Term]:
        return [term for store in self.stores for term in store.roots]

    @property
    def common_axes(self) -> list[Term]:
        """Those that every store has."""
        return [a for a in self.stores[0].axes if all(a in store.axes for store in self.stores)]

    def __repr__(self) -> str:
        return f"<loop program of {len(self.stores)} stores>"

    def changed(self, change: Callable[[Term], Term]) -> "LoopProgram":
        """With a change applied to each term, from the leaves up."""
        new = terms.rewritten(self.roots, change)
        return self._replace(stores=tuple([store.replaced(new) for store in self.stores]))

    def tiled(self, axis: Term, count: int, spacing: int = 1) -> tuple["LoopProgram", Term | None]:
        """With ``count`` positions of one of the stores' axes at a time, and the axis of those."""
        if count == 1:
            return self, axis
        new, places = reductions.stepped(axis, count, spacing)
        found, stores = reductions.copies(self.roots, axis, places), []
        for store in self.stores:
            left = tuple([a for a in [new if each is axis else each for each in store.axes] if a])
            for each in found if axis in store.axes else found[:1]:
                stores.append(store.replaced(each)._replace(axes=left))
        return self._replace(stores=tuple(stores)), new


def without_promises(program: LoopProgram) -> LoopProgram:
    """Once all its indices are simplified, ``within`` would only keep equal ones apart."""
    return program.changed(lambda term: term.args[0] if term.op == "within" else term)


def loops_in(found: Iterable[Term]) -> list[Term]:
    """The reductions that have a loop."""
    return [term for term in found if term.op == "reduce" and term.data.axes]


def accesses(program: LoopProgram, found: list[Term]) -> list[tuple[int, Term]]:
    """The operand and the index of each load among some terms, and of each store."""
    loads = [(term.data, term.args[0]) for term in found if term.op == "load"]
    every = [*loads, *[(store.operand, store.offset) for store in program.stores]]
    return [each for each in every if not program.operands[each[0]].scalar]


def runs(
    found: Iterable[tuple[int, Term]], operands: Sequence[Memory], processor: Processor
) -> dict[tuple[int, Term], list[Term]]:
    """For each operand's index that can be part of one wider access, all the indices of that."""
    rows: defaultdict[tuple[Any, ...], dict[int, Term]] = defaultdict(dict)
    for operand, index in found:
        constant, atoms = indices.parts(index)
        rows[operand, *atoms][constant] = index
    joined: dict[tuple[int, Term], list[Term]] = {}
    for (operand, *atoms), row in rows.items():
        dtype = operands[operand].dtype
        if processor.in_vectors:
            spans = _neighbours({*row}, processor.lanes >> (dtype.kind == "c"))
        else:
            multiple = math.gcd(*[atom.bounds.multiple * factor for atom, factor in atoms])
            spans = _aligned({*row}, VECTOR_BYTES // dtype.itemsize, multiple)
        for span in spans:
            run = [row[constant] for constant in span]
            joined |= {(operand, index): run for index in run}
    return joined


def _neighbours(numbers: set[int], most: int) -> Iterator[range]:
    for start in sorted(numbers):
        length = next((k for k in range(most) if start + k not in numbers), most)
        numbers.difference_update(span := range(start, start + length))
        yield from [span] * (length > 1)


def _aligned(numbers: set[int], width: int, multiple: int) -> Iterator[range]:
    """Powers of two, from ``width`` down. The numbers are added to multiples of ``multiple``."""
    while width > 1 and len(numbers) > 1:
        for start in [each for each in numbers if each % width == 0 == multiple % width]:
            if numbers.issuperset(span := range(start, start + width)):
                numbers.difference_update(span)
                yield span
        width //= 2


def short_axes_unrolled(program: LoopProgram, stored: int, reduced: int, most: int) -> LoopProgram:
    """Without stores' and reductions' axes of up to these lengths, within ``most`` terms."""
    found = terms.walk(program.roots)
    scanned = {term.args[0] for term in found if term.op == "scan"}
    outer = {a: None for s in program.stores for a in s.axes if a.data.size <= stored}
    inner = {a for each in loops_in(found) for a in each.data.axes if a.data.size <= reduced}
    short = (outer.keys() | inner) - scanned
    counts = Counter([term.free & short for term in found])
    copies = sum([n * math.prod([a.data.size for a in own]) for own, n in counts.items()])
    if not short or copies > most:
        return program

    def unroll(term: Term) -> Term:
        for axis in term.data.axes[::-1] if term.op == "reduce" else ():
            if axis in short:
                term = reductions.unrolled(term, axis, axis.data.size)
        return term

    program = program.changed(unroll) if inner else program
    for axis in filter(short.__contains__, outer):
        program = program.tiled(axis, axis.data.size)[0]
    return program


def stacks_unrolled(program: LoopProgram, longest: int, most: int) -> LoopProgram:
    """Without the short axes that alone decide choices, whose arms can then share their work."""
    found = terms.walk(program.roots)
    tests = [test for term in found if term.op == "choice" for test in term.args[2:]]
    for axis in dict.fromkeys([a for test in tests if len(test.free) == 1 for a in test.free]):
        is_stored = any(axis in store.axes for store in program.stores)
        is_scanned = any(term.op == "scan" and term.args[0] is axis for term in found)
        if axis.data.size <= longest and is_stored and not is_scanned:
            unrolled = program.tiled(axis, axis.data.size)[0]
            program = unrolled if len(terms.walk(unrolled.roots)) <= most else program
    return program


def in_rows(program: LoopProgram, shortest: int) -> LoopProgram:
    """With its last axis cut into rows, if it is a stencil whose loads lie whole rows apart.

    A tile of several rows can then share those loads.
    """
    found, axes = terms.walk(program.roots), program.stores[0].axes
    if not axes or loops_in(found) or any(store.axes != axes for store in program.stores):
        return program
    (*others, whole), starts = axes, defaultdict[Any, list[int]](list)
    for operand, index in accesses(program, found):
        constant, atoms = indices.parts(index)
        if (whole, 1) in atoms:
            starts[operand, *atoms].append(constant)
    length = math.gcd(*[start - each[0] for each in starts.values() for start in each])
    level, name, size = whole.data[:3]
    if not shortest <= length < size or size % length or any(x.op == "scan" for x in found):
        return program
    row, column = [
        indices.axis(Axis(level, (*name, k), n)) for k, n in enumerate((size // length, length))
    ]
    (new,) = reductions.copies(program.roots, whole, [indices.dot((row, column), (length, 1))])
    stores = [store.replaced(new)._replace(axes=(*others, row, column)) for store in program.stores]
    return program._replace(stores=tuple(stores))


def stores_in_loops(program: LoopProgram) -> LoopProgram:
    """Each store that has loops like a reduction's, and need not wait for it, takes its axes.

    The two then run in one loop, and what they have in common is computed once.
    """
    outer, stores = frozenset(program.common_axes), []
    if all(len(store.axes) == len(outer) for store in program.stores):
        return program
    certain = terms.walk(program.roots, into_arms=False)
    states = [each for each in loops_in(certain) if each.free <= outer]
    for store in program.stores:
        own = [axis for axis in store.axes if axis not in outer]
        alike = [
            each.data.axes
            for each in states
            if each.height > store.height and _lengths(each.data.axes) == _lengths(own)
        ]
        # A reduction inside the store's loop may have the very axes that the store would take.
        if alike and not loops_in(terms.walk(store.roots, lambda term: term.free - outer)):
            store = _renamed(store, dict(zip(own, alike[0], strict=True)))
        stores.append(store)
    return program._replace(stores=tuple(stores))


def _renamed(store: Store, axes: dict[Term, Term]) -> Store:
    for old, new in axes.items():
        (found,) = reductions.copies(store.roots, old, [new])
        store = store.replaced(found)
    return store._replace(axes=tuple([axes.get(axis, axis) for axis in store.axes]))


def _lengths(axes: Iterable[Term]) -> list[tuple[int, int]]:
    return [(axis.data.size, axis.data.span) for axis in axes]


def scans_run(program: LoopProgram, outer: Sequence[Term]) -> bool:
    """Whether each scan is computed in order, by the one loop of a reduction or of some stores."""
    found, certain = terms.walk(program.roots), set(terms.walk(program.roots, into_arms=False))
    if not (scans := {term for term in found if term.op == "scan"}):
        return True
    loops: list[tuple[Sequence[Term], Sequence[Term], bool]] = [
        *[([a for a in s.axes if a not in outer], [s.value], True) for s in program.stores],
        *[(each.data.axes, each.args[1:], each in certain) for each in loops_in(found)],
    ]
    for axes, roots, always_runs in loops:
        direct = terms.walk(roots, lambda term: not loops_in([term]), into_arms=False)
        for scan in scans.intersection(terms.walk(roots)):
            position, row = scan.args[:2]
            is_run = always_runs and len(axes) == 1 and scan in direct and position not in row.free
            if position in axes and not is_run:
                return False
    counters = {axis for axes, *_ in loops for axis in axes}
    return all(s.args[0] in counters and s.args[0].data.size == s.data.length for s in scans)


def separable(program: LoopProgram) -> list[Term]:
    """The reductions of a program that `in_parts` can cut, or nothing.

    They share their loops, none needs another, and each result is stored in them or after them.
    """
    outer, found = frozenset(program.common_axes), terms.walk(program.roots)
    states = [each for each in loops_in(found) if each.free <= outer]
    certain = terms.walk(program.roots, into_arms=False)
    fits = (
        len({(each.data.axes, each.height) for each in states}) == 1
        and all({*s.axes} - outer in (set(), {*states[0].data.axes}) for s in program.stores)
        and all(len(s.axes) == len(outer) or s.height < states[0].height for s in program.stores)
        and all(each in certain and not each.data.joins for each in states)
        and not any(term.op == "scan" for term in found)
    )
    return states if fits else []


def in_parts(
    program: LoopProgram, states: list[Term], cuts: Mapping[Term, int]
) -> tuple[LoopProgram, LoopProgram]:
    """A program that reduces parts of the loops, and one that joins them.

    ``cuts`` says into about how many parts some of the loops' axes are cut. All but one of these
    are cut into single positions.
    """
    outer, axes, counts = program.common_axes, states[0].data.axes, indices.ZERO
    early = [store for store in program.stores if axes[0] in store.axes]
    roots = [*[e for each in states for e in each.args[1:]], *[x for s in early for x in s.roots]]
    new, numbers = dict(zip(roots, roots, strict=True)), list[Term]()
    for whole, count in cuts.items():
        size, length = whole.data.size, _part_length(whole.data.size, count)
        number = place = indices.axis(Axis(0, (*_PART, len(numbers)), ceil_div(size, length)))
        inside = [indices.axis(whole.data._replace(size=length))] if length > 1 else []
        if inside:
            start = indices.least(indices.linear(0, [(number, length)]), size - length)
            place = indices.linear(0, [(start, 1), (inside[0], 1)])
            counts = indices.linear(0, [(place, 1), (number, -length)])
        (found,) = reductions.copies(new.values(), whole, [place])
        new = {old: found.get(term, term) for old, term in new.items()}
        axes = tuple([each for axis in axes for each in (inside if axis is whole else [axis])])
        numbers.append(number)
    count, sizes, outer_now = _count(numbers), [a.data.size for a in outer], (*numbers, *outer)
    joining, strides = indices.axis(Axis(1, _PART, count)), row_major((count, *sizes))
    steps = row_major(tuple([axis.data.size for axis in outer_now]))
    scratch: dict[DType, int] = {}
    stores, joined = [s.replaced(new)._replace(axes=(*outer_now, *axes)) for s in early], {}
    for state in states:
        elements = [
            reductions.element(*each.args[2:], position=each.args[0], counts=counts)
            for each in [new.get(old, old) for old in state.args[1:]]
        ]
        partial = reductions.reduce(state.data._replace(axes=axes), state.args[0], elements)
        loads = []
        for k, dtype in enumerate(state.data.total.parts):
            offset = scratch.setdefault(dtype, 0)
            scratch[dtype] += count * strides[0]
            operand = len(program.operands) + list(scratch).index(dtype)
            at = indices.dot(outer_now, steps, offset)
            stores.append(Store(operand, outer_now, at, reductions.part(partial, k, dtype)))
            loads.append(
                terms.load(operand, dtype, indices.dot((joining, *outer), strides, offset))
            )
        joins = Reducing(state.data.total, (joining,), joins=True)
        joined[state] = reductions.reduce(joins, indices.ZERO, [reductions.element(*loads)])
    operands = (*program.operands, *[Memory(dtype, n) for dtype, n in scratch.items()])
    second = LoopProgram(operands, tuple([s for s in program.stores if s not in early]))
    return LoopProgram(operands, tuple(stores)), second.changed(lambda t: joined.get(t, t))


def transposing(program: LoopProgram, lane: Term) -> list[LoopProgram]:
    """Programs that copy what is loaded many times from places far apart along an axis, and then
    one that loads the copies, in which those places are neighbours. Nothing, if there is none."""
    found = terms.walk(program.roots)
    most = max([_count(term.free) for term in found])
    loads = [
        term
        for term in terms.walk(program.roots, into_arms=False)
        if term.op == "load"
        and indices.slope(term.args[0], lane) not in (-1, 0, 1)
        and _count(term.free) * FEWEST_USES <= most
    ]
    scratch: dict[DType, int] = {}
    stores, copied = defaultdict[tuple[Term, ...], list[Store]](list), {}
    for load in loads:
        axes = (*sorted(load.free - {lane}, key=lambda axis: axis.data[:2]), lane)
        start = scratch.setdefault(load.dtype, 0)
        scratch[load.dtype] += _count(axes)
        operand = len(program.operands) + list(scratch).index(load.dtype)
        at = indices.dot(axes, row_major(tuple([axis.data.size for axis in axes])), start)
        stores[axes].append(Store(operand, axes, at, load))
        copied[load] = terms.load(operand, load.dtype, at)
    if not 0 < sum([n * dtype.itemsize for dtype, n in scratch.items()]) <= MOST_COPIED_BYTES:
        return []
    operands = (*program.operands, *[Memory(dtype, n) for dtype, n in scratch.items()])
    last = program.changed(lambda term: copied.get(term, term))._replace(operands=operands)
    return [*[LoopProgram(operands, tuple(each)) for each in stores.values()], last]


def _count(axes: Iterable[Term]) -> int:
    return math.prod([axis.data.size for axis in axes])


def _part_length(size: int, count: int) -> int:
    """A round number, so that vectors and teams fit it."""
    length = ceil_div(size, count)
    grain = max(1, 1 << length.bit_length() - 1 >> 2)
    return min(ceil_div(length, grain) * grain, size - 1)
