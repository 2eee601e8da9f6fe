"""Indices: sums of multiples of *atoms*, kept in a form in which bounds remove most divisions.

| Atom | Arguments | Data | Value |
|---|---|---|---|
| `axis` | | `Axis` | the counter of a loop |
| `quotient`, `remainder` | an index that is not negative | the divisor | |
| `least` | an index | a number | the lesser of the two |
| `within` | an index | `Bounds` | the index, which is promised to lie there wherever it is used |
| `picked` | an integer value | a length | the value counted from the front, after a check |

A ``sum`` has atoms as its arguments, and a constant and their factors as its data.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from crosswire.fusion.terms import REBUILDERS, Bounds, Term, made


class Axis(NamedTuple):
    """The outermost axes have ``level`` 0. A loop has a higher one than all the axes around it."""

    level: int
    name: tuple[int, ...]
    size: int
    span: int = 1
    """The counter stands for so many positions from its own on, so it stops that much earlier."""
    step: int = 1
    """It is a multiple of this."""


def axis(facts: Axis) -> Term:
    return made("axis", None, (), facts, Bounds(0, facts.size - facts.span, facts.step))


def level(terms: Iterable[Term]) -> int:
    """The highest level of any axis that these depend on."""
    return max([term.level for term in terms], default=0)


def parts(index: Term) -> tuple[int, list[tuple[Term, int]]]:
    """The constant, and each atom with its factor."""
    if index.op == "sum":
        return index.data[0], [*zip(index.args, index.data[1], strict=True)]
    return 0, [(index, 1)]


def linear(constant: int, scaled: Iterable[tuple[Term, int]] = ()) -> Term:
    """A number plus each of these indices times its factor."""
    factors: dict[Term, int] = {}
    for index, scale in scaled:
        if index.op != "sum":
            factors[index] = factors.get(index, 0) + scale
        elif scale:
            constant += index.data[0] * scale
            for atom, factor in zip(index.args, index.data[1], strict=True):
                factors[atom] = factors.get(atom, 0) + factor * scale
    order = [pair for pair in factors.items() if pair[1]]
    if len(order) > 1:
        # What changes least often comes first, so that the first partial sums leave inner loops.
        order.sort(key=lambda pair: (pair[0].level, -abs(pair[1]), pair[0].rank))
    elif order and not constant and order[0][1] == 1:
        return order[0][0]
    low, high, multiple = constant, constant, abs(constant)
    for atom, factor in order:
        least, most, step = atom.bounds
        low += (least if factor > 0 else most) * factor
        high += (most if factor > 0 else least) * factor
        multiple = math.gcd(multiple, factor * step)
    atoms, scales = zip(*order, strict=True) if order else ((), ())
    return made("sum", None, atoms, (constant, scales), Bounds(low, high, multiple))


ZERO = linear(0)


def moved(index: Term, by: int) -> Term:
    """`linear` for an index plus a number, in a third of its time."""
    if not by or index.op != "sum" or (len(index.args) == 1 and index.data == (-by, (1,))):
        return linear(by, [(index, 1)]) if by else index
    (constant, factors), (low, high, _) = index.data, index.bounds
    steps = [
        atom.bounds.multiple * factor for atom, factor in zip(index.args, factors, strict=True)
    ]
    bounds = Bounds(low + by, high + by, math.gcd(constant + by, *steps))
    return made("sum", None, index.args, (constant + by, factors), bounds)


def dot(coordinates: Iterable[Term], strides: Iterable[int], offset: int = 0) -> Term:
    return linear(offset, zip(coordinates, strides, strict=True))


@lru_cache(maxsize=4096)
def _divided(index: Term, divisor: int) -> tuple[Term, Term]:
    """``index`` is the first times the divisor, plus the second, whose least value is below it."""
    constant, atoms = parts(index)
    wholes, rests = [], []
    for atom, factor in atoms:
        whole = abs(factor) // divisor * (1 if factor > 0 else -1)
        wholes.append((atom, whole))
        rests.append((atom, factor - whole * divisor))
    rest = linear(constant, rests)
    taken = rest.bounds.low // divisor
    return linear(taken, wholes), moved(rest, -taken * divisor)


def quotient(index: Term, divisor: int) -> Term:
    """Rounded down."""
    whole, rest = _divided(index, divisor)
    if rest.bounds.high < divisor:
        return whole
    atom = made("quotient", None, (rest,), divisor, Bounds(0, rest.bounds.high // divisor))
    return linear(0, [(whole, 1), (atom, 1)])


def remainder(index: Term, divisor: int) -> Term:
    constant, atoms = parts(index)
    rest = _divided(index, divisor)[1]
    if rest.bounds.high < divisor:
        return rest
    unwrapped = [
        (atom.args[0] if atom.op == "remainder" and atom.data == divisor else atom, factor)
        for atom, factor in atoms
    ]
    rest = _divided(linear(constant, unwrapped), divisor)[1]
    if rest.bounds.high < divisor:
        return rest
    step = math.gcd(rest.bounds.multiple, divisor)
    return made("remainder", None, (rest,), divisor, Bounds(0, divisor - step, step))


def least(index: Term, most: int) -> Term:
    low, high, multiple = index.bounds
    if high <= most:
        return index
    return made(
        "least", None, (index,), most, Bounds(min(low, most), most, math.gcd(multiple, most))
    )


def within(index: Term, low: int, high: int) -> Term:
    """The index, with narrower bounds that hold in one arm of a choice."""
    own = index.bounds
    if low <= own.low and own.high <= high:
        return index
    return (
        linear(low)
        if low == high
        else made("within", None, (index,), (low, high), Bounds(low, high))
    )


def picked(value: Term, length: int) -> Term:
    return made("picked", None, (value,), length, Bounds(0, length - 1))


def slope(index: Term, along: Term) -> int | None:
    """How much an index mostly grows with an axis, or None if it jumps about."""
    total = 0
    for atom, factor in parts(index)[1]:
        if along not in atom.free:
            continue
        own = 1 if atom is along else None if atom.op == "picked" else slope(atom.args[0], along)
        if own is None or (atom.op == "quotient" and abs(own) >= atom.data):
            return None
        total += 0 if atom.op == "quotient" else own * factor
    return total


REBUILDERS.update(
    sum=lambda term, args: linear(term.data[0], zip(args, term.data[1], strict=True)),
    quotient=lambda term, args: quotient(args[0], term.data),
    remainder=lambda term, args: remainder(args[0], term.data),
    least=lambda term, args: least(args[0], term.data),
    within=lambda term, args: within(args[0], *term.data),
    picked=lambda term, args: picked(args[0], term.data),
)
