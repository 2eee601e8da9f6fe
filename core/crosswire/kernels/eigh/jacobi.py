"""Jacobi's method, unrolled for one size, with one matrix in each lane of a vector."""

import math
from itertools import combinations
from typing import Any

from crosswire.kernels.eigh import writer
from crosswire.kernels.eigh.writer import Number, Numbers, Variable, Vectors, Writer

MOST_SWEEPS = 128


def write(code: Writer, n: int, unit: Any, a: Numbers, d: Vectors, v: Numbers | None) -> None:
    """Solve ``a``, which was divided by ``unit``, into the values ``d`` and the vectors ``v``."""
    zero = a[0].map(lambda _: code.as_vector(0.0))
    one = Number(code, zero.real + 1.0, *zero.parts[1:])
    diagonal = [code.variable(a[i * n + i].real) for i in range(n)]
    lower = {(j, i): Variable(a[j * n + i]) for i, j in combinations(range(n), 2)}
    columns = [[Variable(one if i == j else zero) for i in range(n) if v] for j in range(n)]

    def off_diagonal() -> Any:
        total = zero.real
        for entry in lower.values():
            total = entry.value.dot(entry.value, total)
        return total

    def get(i: int, j: int) -> Number:
        return lower[i, j].value if i > j else lower[j, i].value.conj()

    def put(i: int, j: int, entry: Number) -> None:
        lower[max(i, j), min(i, j)].value = entry if i > j else entry.conj()

    norm2 = sum([x.value * x.value for x in diagonal], off_diagonal())
    enough, sweeps = norm2 * (writer.epsilon(code) / 4) ** 2, code.variable(code.as_integer(0))
    with code.repeat() as until:
        excess = off_diagonal() - enough
        until((code.greatest(excess) <= 0.0) | (sweeps.value >= MOST_SWEEPS))
        # A turn for an entry at rounding level, between equal values, undoes the turns before it.
        negligible = code.where(excess > 0.0, enough * 0.25, math.inf)
        # In this order, neighbouring rotations seldom wait for each other.
        for q, p in sorted(lower, key=lambda pair: sum(pair) % n):
            c, s = _rotation(code, diagonal[p], diagonal[q], get(p, q), negligible)
            put(p, q, zero)
            for k in sorted({*range(n)} - {p, q}):
                for j, entry in zip((p, q), _rotated(get(k, p), get(k, q), c, s), strict=True):
                    put(k, j, entry)
            for x, y in zip(columns[p], columns[q], strict=True):
                x.value, y.value = _rotated(x.value, y.value, c, s)
        sweeps.value += 1

    solved = [
        [Number(code, value.value), *[entry.value for entry in column]]
        for value, column in zip(diagonal, columns, strict=True)
    ]
    for i, j in combinations(range(n), 2):
        solved[i], solved[j] = _in_order(code, solved[i], solved[j])
    for j, (value, *column) in enumerate(solved):
        d[j] = value.real * unit
        if v:
            # Each cosine is off by a rounding, which adds up in the length alone.
            length2 = unit * 0.0
            for entry in column:
                length2 = entry.dot(entry, length2)
            for i, entry in enumerate(column):
                v[i * n + j] = entry * code.fma(length2, -0.5, 1.5)


def _rotation(
    code: Writer, first: Any, second: Any, b: Number, negligible: Any
) -> tuple[Any, Number]:
    """The cosine and sine that clear ``b``, if its square counts. Updates the diagonal."""
    half, b2 = (second.value - first.value) * 0.5, b.dot(b, 0.0)
    radius, turns = code.sqrt(code.fma(half, half, b2)), b2 > negligible
    pivot = abs(half) + radius
    inverse = 1.0 / code.sqrt(code.fma(pivot, pivot, b2))
    signed = code.where(turns, code.where(half < 0.0, -inverse, inverse), 0.0)
    shift = code.where(turns, b2 * signed * (inverse * (radius + radius)), 0.0)
    first.value, second.value = first.value - shift, second.value + shift
    return code.where(turns, pivot * inverse, 1.0), b * signed


def _rotated(x: Number, y: Number, c: Any, s: Number) -> tuple[Number, Number]:
    return (x * c).plus(-s.conj(), y), (y * c).plus(s, x)


def _in_order(code: Writer, a: list[Number], b: list[Number]) -> list[list[Number]]:
    """Two lists, exchanged in the lanes where their first numbers are out of order."""
    swap = b[0].real < a[0].real
    return [
        [
            x.map(lambda kept, new: code.where(swap, new, kept), y)
            for x, y in zip(*pair, strict=True)
        ]
        for pair in ((a, b), (b, a))
    ]
