"""One merge of Cuppen's divide and conquer: the eigenproblem of ``D + rho z z'``.

``D`` holds the eigenvalues of a block's two halves, and ``z`` the inner ends of their vectors. Each
position of the block has a work-item, which runs the `STEPS` in turn. All of them must finish a
step before any starts the next, so the `Slots` are in shared memory with barriers in between
(`divide`), or in global memory with a launch for each step (`merges`).
"""

import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.linalg.eigh import numbers
from crosswire.lang import Pointer, Value, approximate_reciprocal, where
from crosswire.plugin import DType

MOST_ITERATIONS = {4: 100, 8: 200}
"""By the bytes of a real."""
SLOT_REALS, SLOT_INTEGERS = 14, 6


@dataclass(frozen=True)
class Pairs:
    """An array of pairs, each of which is read or written in one access."""

    pointer: Pointer

    def __add__(self, offset: Any) -> "Pairs":
        return Pairs(self.pointer + 2 * offset)

    def __getitem__(self, index: Any) -> Any:
        return (self + index).pointer.load(2)

    def __setitem__(self, index: Any, pair: Any) -> None:
        (self + index).pointer.store(pair)


@dataclass(frozen=True)
class Slots:
    """What is known at each position of a matrix."""

    ends: Pairs
    """The first and last entries of the eigenvector."""
    ordered: Pairs
    """The poles in ascending order, each with its entry of z."""
    terms: Pairs
    """The poles and weights of the secular equation, with the deflated poles last."""
    roots: Pairs
    """A pole, and the root's distance from it."""
    rotations: Pairs
    """The cosine and sine that deflate one of the ``rotated`` columns into the other."""
    value: Pointer
    edge: Pointer
    """The outer end of the vector in its half."""
    z: Pointer
    unit: Pointer
    """The power of two by which the merge's numbers are divided."""
    rotated: Pairs
    counts: Pairs
    """At a block's first position: the poles that are kept, and the rotations."""
    ordered_column: Pointer
    column: Pointer

    def __add__(self, offset: Any) -> "Slots":
        return Slots(*[getattr(self, field.name) + offset for field in fields(self)])


@lang.compile_time
def slots_in(reals: Pointer, integers: Pointer, length: Any) -> Slots:
    """For ``length`` positions, in `SLOT_REALS` and `SLOT_INTEGERS` elements for each."""
    arrays: list[Any] = []
    for pointer, pairs, total in (reals, 5, SLOT_REALS), (integers, 2, SLOT_INTEGERS):
        arrays += [Pairs(pointer + 2 * k * length) for k in range(pairs)]
        arrays += [pointer + k * length for k in range(2 * pairs, total)]
    return Slots(*arrays)


def slot_bytes(real: DType) -> int:
    """The memory of one position."""
    return SLOT_REALS * real.itemsize + SLOT_INTEGERS * 4


def boundary(block: Any, level: Any, n: Any) -> Any:
    """Where a block starts, of the 2^level blocks of nearly one size."""
    return block * n >> level


class Merge(NamedTuple):
    """A block of ``size`` positions from ``start``, of which this work-item has number ``j``."""

    start: Any
    half: Any
    """The size of its first half."""
    size: Any
    j: Any
    coupling: Any
    """The entry of the subdiagonal between the halves."""


def merge_at(position: Value, level: Value, n: Value, couplings: Pointer) -> Merge:
    """The merge of a level that a position lies in."""
    block = ((position + 1 << level) - 1) // n
    start, middle = boundary(block, level, n), boundary(2 * block + 1, level + 1, n)
    size = boundary(block + 1, level, n) - start
    coupling = couplings[middle - 1] if size > 1 else lang.cast(0, couplings.dtype)
    return Merge(start, middle - start, size, position - start, coupling)


# In the steps, ``slots`` begin at the start of the block.


def order_poles(slots: Slots, merge: Merge) -> None:
    """Scale the halves' eigenvalues, and sort them."""
    j, coupling = merge.j, merge.coupling
    value, rank, greatest = slots.value[j], 0, abs(coupling)
    for k in lang.loop(0, merge.size, unroll=4):
        other = slots.value[k]
        rank += numbers.sorts_before(other, k, value, j)
        greatest = max(greatest, abs(other))
    slots.unit[j] = unit = numbers.unit_of(greatest)
    (top, bottom), in_first = slots.ends[j], j < merge.half
    z = where(in_first, bottom, where(coupling < 0, -top, top))
    slots.ordered[rank] = value * numbers.inverse_of(unit), z
    slots.ordered_column[rank], slots.edge[j] = j, where(in_first, top, bottom)


def _rho(slots: Slots, merge: Merge) -> Any:
    return abs(merge.coupling) * numbers.inverse_of(slots.unit[merge.j])


def deflate(slots: Slots, merge: Merge) -> None:
    """Drop the poles that are eigenvalues already: those of no weight, and one of a close pair."""
    if merge.j != 0:
        return
    rho, size = _rho(slots, merge), merge.size
    greatest = max(rho, -slots.ordered[0][0], slots.ordered[size - 1][0], 0.5)
    tolerance = greatest * numbers.epsilon(rho.dtype)
    kept, dropped, rotations = 0, size, 0
    last_pole = last_z = lang.cast(0, rho.dtype)
    last_column = lang.cast(0, slots.column.dtype)
    for k in lang.loop(0, size, unroll=1):
        (pole, z), column = slots.ordered[k], slots.ordered_column[k]
        if rho * abs(z) <= tolerance:
            dropped -= 1
            slots.terms[dropped], slots.column[dropped] = (pole, 0), column
            continue
        gap, both = pole - last_pole, z * z + last_z * last_z
        if (kept > 0) & (abs(gap * z * last_z) <= tolerance * both):
            length = math.sqrt(both)
            sine = -last_z / length
            slots.rotations[rotations] = z / length, sine
            slots.rotated[rotations] = last_column, column
            rotations, dropped, kept = rotations + 1, dropped - 1, kept - 1
            slots.terms[dropped] = last_pole + gap * sine * sine, 0
            slots.column[dropped] = last_column
            pole, z = pole - gap * sine * sine, length
        slots.terms[kept], slots.z[kept], slots.column[kept] = (pole, rho * z * z), z, column
        last_pole, last_z, last_column, kept = pole, z, column, kept + 1
    slots.counts[0] = kept, rotations


def find_value(slots: Slots, merge: Merge) -> None:
    """The position's new eigenvalue: a root, or a deflated pole."""
    j, kept = merge.j, slots.counts[0][0]
    value = slots.terms[j][0]
    if j < kept:
        slots.roots[j] = origin, offset = _root(slots.terms, kept, j, _rho(slots, merge))
        value = origin + offset
    slots.value[j] = value * slots.unit[j]


def _root(terms: Pairs, count: Value, j: Value, rho: Value) -> tuple[Any, Any]:
    """Root j of ``1 + sum(weight / (pole - x))``, as the nearer pole and the distance from it.

    Each iteration fits the two nearest poles to the value and the slopes on either side, and
    bisects where that leaves the bracket.
    """
    last, zero, epsilon = j == count - 1, lang.cast(0, rho.dtype), numbers.epsilon(rho.dtype)
    split, origin = where(last, j, j + 1), terms[j][0]
    neighbour = terms[where(last, max(j - 1, 0), j + 1)][0]
    other = where(count == 1, -1, neighbour - origin)
    # The weights sum to 2 rho at most, and so does the last root's distance from its pole.
    low, high = zero, where(last, 3 * rho, other)
    x = high * 0.5
    for iteration in lang.loop(0, MOST_ITERATIONS[rho.dtype.itemsize], unroll=1):
        left = left_slope = right = right_slope = zero
        for k in lang.loop(0, count, unroll=4):
            inverse = approximate_reciprocal((terms[k][0] - origin) - x)
            # With the load in each arm this stays a branch, which costs less than four selects.
            if k < split:
                term = terms[k][1] * inverse
                left, left_slope = left + term, lang.fma(term, inverse, left_slope)
            else:
                term = terms[k][1] * inverse
                right, right_slope = right + term, lang.fma(term, inverse, right_slope)
        f = 1 + left + right
        if (iteration == 0) & ~last & (f < 0):
            origin, other, x, high = neighbour, -other, -x, zero
        low, high = where(f < 0, x, low), where(f < 0, high, x)
        near_slope = where(other > 0, left_slope, right_slope)
        far_slope, far = where(other > 0, right_slope, left_slope), other - x
        a, b = x * near_slope * x, far * far_slope * far
        c = f + x * near_slope - far * far_slope
        skew, total = c * other + b - a, c * other + a + b
        root = math.sqrt(skew * skew + 4 * a * b)
        root = where(last, -root, root)
        agree = total * root > 0
        fitted = where(agree, 2 * a * other, total - root)
        fitted *= approximate_reciprocal(where(agree, total + root, 2 * c))
        done = abs(f) <= 4 * epsilon * (1 + abs(left) + abs(right))
        done |= min(high - low, abs(fitted - x)) <= 2 * epsilon * abs(x)
        x = where((fitted > low) & (fitted < high), fitted, where(done, x, (low + high) * 0.5))
        if done:
            break
    return origin, x


def correct_z(slots: Slots, merge: Merge) -> None:
    """Gu and Eisenstat's z, for which the roots are exact, so that the vectors are orthogonal."""
    j, kept = merge.j, slots.counts[0][0]
    if j < kept:
        pole, square = slots.terms[j][0], lang.cast(1, slots.z.dtype)
        for k in lang.loop(0, kept, unroll=4):
            (origin, offset), gap = slots.roots[k], slots.terms.pointer[2 * k] - pole
            square *= numbers.quotient((origin - pole) + offset, where(k == j, 1, gap))
        # It takes the place of the weight, while others still read the pole beside it.
        slots.terms.pointer[2 * j + 1] = math.copysign(math.sqrt(square), slots.z[j])


STEPS = order_poles, deflate, find_value, correct_z
"""`write_vector` follows them."""


def write_vector(slots: Slots, merge: Merge, weights: Pointer, pitch: Any, ends: Any) -> None:
    """Eigenvector j, as a column of ``weights`` for the halves' vectors, and maybe its ends."""
    j, size, (kept, rotations) = merge.j, merge.size, slots.counts[0]
    column, solved = weights + (merge.start * pitch + merge.start + j), where(j < kept, kept, 0)
    zero = lang.cast(0, weights.dtype)
    if j < kept:
        (origin, offset), length = slots.roots[j], zero

        def entry(k: Value) -> Any:
            pole, z = slots.terms[k]
            return z * approximate_reciprocal((pole - origin) - offset)

        for k in lang.loop(0, kept, unroll=4):
            x = entry(k)
            length = lang.fma(x, x, length)
        scale = 1 / math.sqrt(length)
        for k in lang.loop(0, kept, unroll=4):
            column[slots.column[k] * pitch] = entry(k) * scale
    for k in lang.loop(solved, size, unroll=4):
        column[slots.column[k] * pitch] = where(k == j, 1, zero)
    for k in lang.loop(rotations - 1, -1, -1, unroll=1):
        (cosine, sine), (source, target) = slots.rotations[k], slots.rotated[k]
        x, y = column[source * pitch], column[target * pitch]
        column[source * pitch], column[target * pitch] = (
            cosine * x - sine * y,
            sine * x + cosine * y,
        )
    if ends & (size > 1):
        top = bottom = zero
        for k in lang.loop(0, size, unroll=8):
            term = slots.edge[k] * column[k * pitch]
            if k < merge.half:
                top += term
            else:
                bottom += term
        slots.ends[j] = top, bottom


def place_value(slots: Slots, position: Value, n: Value, values: Pointer, unit: Value) -> None:
    """After the last merge, write an eigenvalue in order, and note its vector's ``column``."""
    value, rank = slots.value[position], 0
    for k in lang.loop(0, n, unroll=4):
        rank += numbers.sorts_before(slots.value[k], k, value, position)
    values[rank], slots.column[rank] = value * unit, position
