"""How the elements of one iteration change the state of a reduction or of a scan, in a kernel."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from crosswire import lang
from crosswire.fusion import indices
from crosswire.fusion.terms import Term
from crosswire.kernels import scaled
from crosswire.kernels.scaled import Scaled
from crosswire.kernels.totals import Search, Total
from crosswire.lang import cast, trees
from crosswire.lang.teams import chosen
from crosswire.plugin import DType, dtypes

MOST_JOINED_BYTES = 24
"""Of the states that a team joins at once, each of which takes shared memory."""


def taken(term: Term, state: Any, counts: Any, values: Mapping[Term, Any], has_fma: bool) -> Any:
    """The state of a ``reduce`` after its elements, if they count. None is that of no elements."""
    elements = term.args[1:]
    is_uniform = len({each.args[1] for each in elements}) == 1
    for some in [elements] if is_uniform else [(each,) for each in elements]:
        new, test = _extended(term, state, some, values, has_fma), some[0].args[1]
        holds = counts if test is indices.ZERO else counts & (values[test] >= 0)
        state = new if holds is True else chosen(holds, new, state)
    return state


def _extended(
    term: Term, state: Any, elements: Sequence[Term], values: Mapping[Term, Any], has_fma: bool
) -> Any:
    (total, _, joins), firsts = term.data, [each.args[2] for each in elements]
    xs, positions = [values[x] for x in firsts], [values[each.args[0]] for each in elements]
    if joins or (isinstance(total, Search) and not _rises(term)):
        for each, x, position in zip(elements, xs, positions, strict=True):
            parts = iter([values[part] for part in each.args[2:]])
            own = trees.rebuilt(total.empty(), parts) if joins else total.one(x, position)
            state = own if state is None else total.join(state, own)
        return state
    if has_fma and all(_is_summed_product(total, x) for x in firsts):
        for x in firsts:
            a, b = values[x.args[0]], values[x.args[-1]]
            state = (values[x] if state is None else lang.fma(a, b, state[0]),)
        return state
    given = xs, None, positions, values[term.args[0]]
    return total.several(*given) if state is None else total.extended(state, *given)


def _rises(term: Term) -> bool:
    """Whether each element of a search comes after the one before, through its innermost loop."""
    positions = [each.args[0] for each in term.args[1:]]
    for axis in term.data.axes[-1:]:
        step = (indices.slope(positions[0], axis) or 0) * axis.data.span
        positions.append(indices.moved(positions[0], step))
    return all(indices.dot((b, a), (1, -1)).bounds.low > 0 for a, b in pairwise(positions))


def _is_summed_product(total: Total, term: Term) -> bool:
    """A sum may round such a term and its addition once, as its order is not promised either."""
    is_sum = type(total) is Total and total.op == "add" and total.dtype.kind == "f"
    is_product = term.op == "apply" and term.data in ("multiply", "square")
    return is_sum and is_product and term.dtype == total.dtype


def joiner(totals: Sequence[Total]) -> Callable[[Any, Any], Any]:
    """What joins two lists of states of these totals."""
    return lang.compile_time(
        lambda a, b: [t.join(x, y) for t, x, y in zip(totals, a, b, strict=True)]
    )


def joined_in(team: lang.Team, totals: Sequence[Total], states: list[Any]) -> list[Any]:
    """The states of all the members, for each member."""
    if not totals:
        return []
    count, nbytes = 0, 0
    for total in totals:
        nbytes += sum([part.itemsize for part in total.parts])
        count += count == 0 or nbytes <= MOST_JOINED_BYTES
    first = team.reduce(states[:count], joiner(totals[:count]))
    return [*first, *joined_in(team, totals[count:], states[count:])]


def no_carry(scan: Term) -> Any:
    """A carry is the product so far, or else the sum and what rounding has taken off it."""
    return _one(scan.dtype) if scan.data.op == "multiply" else [cast(-0.0, scan.dtype)] * 2


def scanned(xs: list[Any], carry: Any, counts: Any, team: lang.Team | None) -> tuple[Any, Any]:
    """The running totals of one iteration, and the next carry."""
    return (_products if isinstance(carry, Scaled) else _sums)(xs, carry, counts, team)


def _products(xs: list[Any], earlier: Any, counts: Any, team: lang.Team | None) -> tuple[Any, Any]:
    """Each has an exponent of its own, so it is right wherever it can be represented."""
    own: list[Scaled] = []
    for k, x in enumerate(xs):
        factor = scaled.split(lang.where(counts, x, 1))
        own.append((own[-1] if k % 3 else own[-1].normal()).times(factor) if k else factor)
    if not team:
        return [earlier.times(each).value() for each in own], _multiplied(earlier, own[-1])
    before, whole = team.scan(own[-1].normal(), _one(xs[0].dtype), _multiplied)
    start = earlier.times(before)
    return [start.times(each).value() for each in own], _multiplied(earlier, whole)


def _one(dtype: DType) -> Scaled:
    return Scaled(cast(1, dtype), cast(0, dtypes.int32))


def _multiplied(a: Scaled, b: Scaled) -> Scaled:
    return a.times(b).normal()


def _sums(xs: list[Any], carry: Any, counts: Any, team: lang.Team | None) -> tuple[Any, Any]:
    (earlier, error), zero, sums = carry, cast(-0.0, carry[0].dtype), list[Any]()
    for x in xs:
        value = lang.where(counts, x, zero)
        sums.append(_added(sums[-1], value) if sums else value)
    before, added = team.scan(sums[-1], zero, _added) if team else (zero, sums[-1])
    if earlier.dtype.kind in "iu":
        return [_added(_added(earlier, before), x) for x in sums], [_added(earlier, added), error]
    total = earlier + (added := added + error)
    lost = lang.where(lang.apply("isfinite", total), added - (total - earlier), zero)
    return [earlier + (error + before + x) for x in sums], [total, lost]


def _added(a: Any, b: Any) -> Any:
    return lang.apply("add", a, b)
