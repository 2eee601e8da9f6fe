"""The expressions of loop programs. Equal terms are one object, so equal work is done once.

A term is a value, which has a dtype, an *index*, which is an integer with known bounds, or the
state of a reduction. `indices` and `reductions` make the last two kinds. These are the values:

| Op | Arguments | Data | Value |
|---|---|---|---|
| `load` | an index | an operand's number | that element of the operand, or a scalar operand |
| `constant` | | the number and its ``repr`` | |
| `position` | an index | | the index |
| `apply` | values | an elementwise op, ``astype``, ``real`` or ``imag`` | its result |
| `choice` | two values, then indices | | the first value if no index is negative, else the second |

The op ``divide_by_product`` takes a dividend, and the high and low parts of a divisor's reciprocal.
Only the chosen arm of a ``choice`` is computed, as the other may load out of bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from crosswire.plugin import DType

NOTHING: frozenset[Term] = frozenset()


class Bounds(NamedTuple):
    """An index lies between two numbers, and is a multiple of a third, which is 0 if it is 0."""

    low: int
    high: int
    multiple: int = 1


class Term:
    """Make one with `made`. ``free`` has the axes that it depends on, and ``height`` is the number
    of loops that must run one after another to compute it."""

    __slots__ = (
        "__weakref__",
        "args",
        "bounds",
        "data",
        "dtype",
        "free",
        "height",
        "level",
        "op",
        "rank",
    )
    op: str
    dtype: Any
    args: tuple[Term, ...]
    data: Any
    bounds: Bounds
    free: frozenset[Term]
    height: int
    level: int
    """The highest level of any axis in ``free``."""
    rank: int
    """Orders the parts of an index in the same way in every process."""

    def __repr__(self) -> str:
        details = [repr(self.data)] * (self.data is not None)
        return f"{self.op}({', '.join([*details, *map(repr, self.args)])})"


_TERMS: WeakValueDictionary[tuple[Any, ...], Term] = WeakValueDictionary()
REBUILDERS: dict[str, Callable[[Term, Sequence[Term]], Term]] = {}
"""By op: what makes a like term of other arguments, for the ops that may then be simplified."""


def made(
    op: str,
    dtype: DType | None,
    args: Iterable[Term] = (),
    data: Any = None,
    bounds: Bounds | None = None,
    binds: Sequence[Term] = (),
) -> Term:
    """The one term with these parts. ``binds`` has the axes that it loops over."""
    key = op, dtype, tuple(args), data
    if (known := _TERMS.get(key)) is not None:
        return known
    term = Term()
    term.op, term.dtype, term.args, term.data = key
    free, height, level, rank = NOTHING, 0, 0, len(op)
    for arg in term.args:
        free = free if arg.free <= free else arg.free if free <= arg.free else free | arg.free
        height = arg.height if arg.height > height else height
        level, rank = arg.level if arg.level > level else level, hash((rank, arg.rank))
    if op == "axis":
        free, level, rank = frozenset([term]), data.level, hash(data[:2])
    elif op == "load":
        rank += data
    if binds:
        free, height = free.difference(binds), height + 1
        level = max([axis.level for axis in free], default=0)
    term.free, term.height, term.level, term.rank = free, height, level, rank
    if bounds:
        term.bounds = bounds
    return _TERMS.setdefault(key, term)


def load(operand: int, dtype: DType, index: Term) -> Term:
    return made("load", dtype, (index,), operand)


def constant(value: float, dtype: DType) -> Term:
    return made("constant", dtype, (), (value, repr(value)))


def applied(name: str, dtype: DType, *args: Term) -> Term:
    """An elementwise op, rounded to ``dtype``."""
    is_needless = name == "astype" and args[0].dtype == dtype
    return args[0] if is_needless else made("apply", dtype, args, name)


def choice(tests: Iterable[Term], chosen: Term, otherwise: Term) -> Term:
    """``chosen`` where none of the indices ``tests`` is negative."""
    open_ = [test for test in tests if test.bounds.low < 0]
    if any(test.bounds.high < 0 for test in open_):
        return otherwise
    if not open_ or chosen is otherwise:
        return chosen
    return made("choice", chosen.dtype, (chosen, otherwise, *open_))


REBUILDERS["choice"] = lambda term, args: choice(args[2:], *args[:2])


def rebuilt(term: Term, args: Sequence[Term]) -> Term:
    """A term like this one, with other arguments."""
    if tuple(args) == term.args:
        return term
    if rebuilder := REBUILDERS.get(term.op):
        return rebuilder(term, args)
    return made(term.op, term.dtype, args, term.data)


def walk(
    roots: Iterable[Term],
    enters: Callable[[Term], object] | None = None,
    into_arms: bool = True,
) -> list[Term]:
    """Each term that these need, after its arguments, but for those that ``enters`` refuses."""
    found: list[Term] = []
    seen: set[Term] = set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        term, is_ready = pending.pop()
        if is_ready:
            found.append(term)
        elif term not in seen and (enters is None or enters(term)):
            seen.add(term)
            pending.append((term, True))
            args = term.args if into_arms or term.op != "choice" else term.args[2:]
            pending += [(arg, False) for arg in reversed(args) if arg not in seen]
    return found


def rewritten(roots: Iterable[Term], change: Callable[[Term], Term]) -> dict[Term, Term]:
    """What becomes of each term, when ``change`` is applied from the leaves up."""
    new: dict[Term, Term] = {}
    for term in walk(roots):
        new[term] = change(rebuilt(term, [new[arg] for arg in term.args]))
    return new
