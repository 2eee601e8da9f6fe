"""The terms that run along an axis: reductions, and running sums and products.

| Op | Arguments | Data | Value |
|---|---|---|---|
| `element` | a position, an index that is negative if it does not count, values | | |
| `reduce` | the total's origin, then the elements of one iteration | `Reducing` | a state |
| `finish` | a state | the count and the correction | the reduction's result |
| `part` | a state, or a ``scan`` | a number | that value of it |
| `scan` | the position, the index of its row, then values | `Scanning` | the running totals |

A ``scan`` has a value only inside a loop whose counter is its position.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from crosswire.fusion import indices, terms
from crosswire.fusion.indices import ZERO
from crosswire.fusion.terms import REBUILDERS, Term, made
from crosswire.kernels.totals import Search, Spread, Total
from crosswire.plugin import DType


class Reducing(NamedTuple):
    total: Total
    axes: tuple[Term, ...]
    """Its loops, from the outermost. Without any, the elements are all there."""
    joins: bool = False
    """The values of each element are a state of the same total."""


class Scanning(NamedTuple):
    op: str
    """It is ``add`` or ``multiply``."""
    length: int


def element(*values: Term, position: Term = ZERO, counts: Term = ZERO) -> Term:
    return made("element", None, (position, ZERO if counts.bounds.low >= 0 else counts, *values))


def reduce(how: Reducing, origin: Term, elements: Iterable[Term]) -> Term:
    return made("reduce", None, (origin, *elements), how, binds=how.axes)


def reduction(
    total: Total,
    dtype: DType,
    axes: Sequence[Term],
    value: Term,
    position: Term = ZERO,
    correction: float = 0,
) -> Term:
    """The result of a total of ``value`` over some axes. Only a search needs the ``position``."""
    origin = ZERO
    if isinstance(total, Spread):
        origin = value
        for axis in axes:
            origin = copies([origin], axis, [ZERO])[0].get(origin, origin)
    one = element(value, position=position if isinstance(total, Search) else ZERO)
    count = math.prod([axis.data.size for axis in axes])
    return made(
        "finish", dtype, [reduce(Reducing(total, tuple(axes)), origin, [one])], (count, correction)
    )


def part(state: Term, number: int, dtype: DType) -> Term:
    return made("part", dtype, (state,), number)


def running(how: Scanning, value: Term, position: Term, row: Term) -> Term:
    return part(made("scan", value.dtype, (position, row, value), how), 0, value.dtype)


def copies(roots: Iterable[Term], axis: Term, places: Sequence[Term]) -> list[dict[Term, Term]]:
    """For each place, what becomes of the terms that depend on an axis if that takes its place.

    The places of a scan's own axis are neighbours, and their copies share one scan.
    """
    found: list[dict[Term, Term]] = [{axis: place} for place in places]
    for term in terms.walk(roots, lambda term: axis in term.free and term is not axis):
        if term.op == "scan" and term.args[0] is axis:
            values = [new.get(term.args[2], term.args[2]) for new in found]
            shared = terms.rebuilt(term, [places[0], term.args[1], *values])
            for new in found:
                new[term] = shared
        elif term.op == "part" and term.args[0].op == "scan" and term.args[0].args[0] is axis:
            for k, new in enumerate(found):
                new[term] = part(new[term.args[0]], k, term.dtype)
        else:
            for new in found:
                new[term] = terms.rebuilt(term, [new.get(arg, arg) for arg in term.args])
    return found


def stepped(axis: Term, count: int, spacing: int = 1) -> tuple[Term | None, list[Term]]:
    """The axis that takes ``count`` positions at a time, if it has more, and those positions."""
    size = axis.data.size
    if count == size:
        return None, [indices.linear(k) for k in range(count)]
    step = count if spacing == 1 and size % count == 0 else 1
    new = indices.axis(axis.data._replace(span=1 + (count - 1) * spacing, step=step))
    return new, [indices.moved(new, k * spacing) for k in range(count)]


def unrolled(state: Term, axis: Term, count: int) -> Term:
    """A ``reduce`` that takes ``count`` positions of an axis at a time, which must divide it."""
    how, (origin, *elements) = state.data, state.args
    new, places = stepped(axis, count)
    axes = tuple([a for a in [new if each is axis else each for each in how.axes] if a])
    more = [each.get(old, old) for each in copies(elements, axis, places) for old in elements]
    return reduce(how._replace(axes=axes), origin, more)


REBUILDERS.update(
    reduce=lambda term, args: reduce(term.data, args[0], args[1:]),
    element=lambda term, args: element(*args[2:], position=args[0], counts=args[1]),
)
