"""One matrix at a time, with vectors along its rows: Householder's reduction, and back.

It is for matrices too large or too few to have a lane each. `merges` solves the tridiagonal one.
"""

from collections.abc import Iterator
from typing import Any

from crosswire.kernels.eigh import merges, writer
from crosswire.kernels.eigh.merges import TALL, WIDE
from crosswire.kernels.eigh.writer import Number, Numbers, Variable, Vectors, Writer, downward
from crosswire.plugin import DType


def layout(dtype: DType, n: Any, vectors: bool, lanes: int) -> tuple[Any, Any, Any]:
    """The reals from one row to the next, the rows ahead of those of `merges`, and all the reals.

    A row has room for a tile past its end. It is an odd number of vectors, so that the rows of a
    column fall into different sets of the cache.
    """
    pitch = (n // lanes + WIDE + 1 | 1) * lanes
    own = (n + TALL + 3) * writer.parts_of(dtype) + 2
    return pitch, own, (own + merges.rows_needed(n, vectors)) * pitch


def write(code: Writer, dtype: DType, n: Any, work: Any, x: Any, *outputs: Any) -> None:
    """Write the code that solves the matrix at ``x``, in a workspace of that `layout`."""
    vectors = len(outputs) == 2
    pitch, own, _ = layout(dtype, n, vectors, code.lanes)
    solver = _Solver(code, writer.parts_of(dtype), n, pitch, work)
    with code.loop(0, own * pitch, code.lanes) as i:
        code.store(work + i, code.as_vector(0.0))
    unit = solver.read(x)
    solver.reduce()
    tree = merges.Tree(code, n, pitch, solver.d, solver.e, work + own * pitch, vectors)
    order, basis, spare = tree.solve()
    with code.loop(0, n) as j:
        outputs[0][j] = solver.d[code.as_integer(order[j])] * unit
    if vectors:
        solver.reflect(order, basis, spare, unit * 0.0, outputs[1])


class _Solver:
    """``a`` is the part under the diagonal, with zeros elsewhere and in a few further rows."""

    def __init__(self, code: Writer, parts: int, n: Any, pitch: Any, work: Any) -> None:
        self.code, self.parts, self.n, self.pitch = code, parts, n, pitch
        self.zero = Number(code, *[code.as_vector(0.0)] * parts)
        self.d, self.e = work, work + pitch
        planes = [work + (2 + (n + TALL + 3) * part) * pitch for part in range(parts)]
        self.t, self.w, self.product, self.a = (
            Numbers(code, *[plane + pitch * row for plane in planes]) for row in range(4)
        )

    def read(self, x: Any) -> Any:
        """Copy a matrix in, and give what it was divided by. A bad one gives NaN, and is zeros."""
        code, n, gauge = self.code, self.n, writer.Gauge(self.code)

        def entry(index: Any) -> Number:
            return Number(code, *[x[index * self.parts + part] for part in range(self.parts)])

        with code.loop(0, n) as r:
            row = self._row(r)
            with code.loop(0, r) as c:
                row[c] = entry(r * n + c)
            self.d[r] = writer.on_diagonal(entry(r * n + r))
        for row, c in self._each_vector():
            gauge.add(row[c])
        unit = writer.unit_of(code, code.greatest(gauge.greatest.value))
        mark, scale = code.total(gauge.mark.value), 1.0 / unit
        for row, c in self._each_vector():
            row[c] = (row[c] * scale).only(mark < 1.0)
        return unit + mark

    def _each_vector(self) -> Iterator[tuple[Numbers, Any]]:
        """Opens a loop over the rows of ``a``, and then one over the diagonal."""
        code = self.code
        with code.loop(0, self.n) as r, code.loop(0, r, code.lanes) as c:
            yield self._row(r).vectors, c
        with code.loop(0, self.n, code.lanes) as c:
            yield Numbers(code, self.d).vectors, c

    def reduce(self) -> None:
        """From the last row up. Row i keeps the ``u`` of its reflector.

        A step's update, ``a -= u w* + w u*``, waits for the next step's pass over the matrix.
        """
        code, d = self.code, Vectors(self.code, self.d)
        w, product = self.w.vectors, self.product.vectors
        with downward(code, 0, self.n) as i:
            row, last = self._row(i), self._row(i + 1)
            x, u, norm2 = row.vectors, last.vectors, code.variable(self.zero.real)
            own_u, own_w = last[i], self.w[i]
            with code.loop(0, i + 1, code.lanes) as c:
                entry = _updated(x[c], own_u, own_w, u[c], w[c])
                x[c] = entry = entry.conj().only(code.positions(c) < code.as_real(i))
                norm2.value = entry.dot(entry, norm2.value)
                d[c] = (u[c] * -2.0).dot(w[c], d[c])
                product[c] = entry * d[c]
            with code.when(i > 0):
                beta, head, t = writer.reflector(code, row[i - 1], code.total(norm2.value))
                self.e[i - 1], row[i - 1], self.t[i] = beta, head, t
                self.product[i - 1] = head * self.d[i - 1]
                with code.loop(0, i, TALL // self.parts) as r:
                    self._update_and_multiply(r, i, last, row)
                overlap = code.variable(self.zero.real)
                with code.loop(0, i, code.lanes) as c:
                    w[c] = entry = (t * product[c]).only(code.positions(c) < code.as_real(i))
                    overlap.value = entry.dot(t * x[c], overlap.value)
                shift = code.total(overlap.value) * -0.5
                with code.loop(0, i, code.lanes) as c:
                    w[c] = w[c] + x[c] * shift

    def _update_and_multiply(self, first: Any, size: Any, u: Numbers, x: Numbers) -> None:
        """Update a few rows, and add their part of the whole matrix times ``x`` to ``product``."""
        code, product = self.code, self.product.vectors
        rows = [first + k for k in range(TALL // self.parts)]
        owns = [(u[r].only(r < size), self.w[r].only(r < size), x[r]) for r in rows]
        lines, sums = [self._row(r).vectors for r in rows], [Variable(self.zero) for _ in rows]

        def visit(c: Any, on_diagonal: bool) -> None:
            total, across = product[c], (u.vectors[c], self.w.vectors[c])
            factor = x.vectors[c]
            for r, line, own, along in zip(rows, lines, owns, sums, strict=True):
                entry = _updated(line[c], own[0], own[1], *across)
                if on_diagonal:
                    entry = entry.only(code.positions(c) < code.as_real(r))
                line[c] = entry
                along.add(entry, factor)
                total = total.plus(entry.conj(), own[2])
            product[c] = total

        whole = first & -code.lanes
        with code.loop(0, whole, code.lanes) as c:
            visit(c, False)
        visit(whole, True)
        for r, along in zip(rows, sums, strict=True):
            self.product[r] += along.value.map(code.total)

    def reflect(self, order: Any, basis: Any, spare: Any, mark: Any, output: Any) -> None:
        """Turn the columns of ``basis`` back, a strip at a time, and add ``mark`` to each part."""
        code, n, parts, width = self.code, self.n, self.parts, WIDE * self.code.lanes
        step = width * parts
        starts = [spare + lane for lane in range(0, width, code.lanes)]
        strips = [
            Numbers(code, *[Vectors(code, start + part * width, step) for part in range(parts)])
            for start in starts
        ]
        with code.loop(0, n, width) as first:
            count = writer.lesser(code, n - first, width)
            with code.loop(0, n) as r:
                for strip in strips:
                    strip[r] = self.zero
                with code.loop(0, count) as j:
                    spare[r * step + j] = basis[r * self.pitch + code.as_integer(order[first + j])]
            with code.loop(1, n, TALL // parts) as i:
                self._reflect_few(i, strips)
            with code.loop(0, n) as r, code.loop(0, count) as j:
                for part in range(parts):
                    value = spare[r * step + part * width + j] + mark
                    output[(r * n + first + j) * parts + part] = value

    def _reflect_few(self, first: Any, strips: list[Numbers]) -> None:
        """Several reflectors in two passes. Their overlaps stand in for the passes between."""
        code, count = self.code, TALL // self.parts
        us = [self._row(first + k) for k in range(count)]
        length = writer.lesser(code, first + count - 1, self.n)
        overlaps = {(k, j): Variable(self.zero) for k in range(count) for j in range(k)}
        with code.loop(0, length, code.lanes) as c:
            for (k, j), overlap in overlaps.items():
                overlap.add(us[k].vectors[c].conj(), us[j].vectors[c])
        sums = [[Variable(self.zero) for _ in us] for _ in strips]
        with code.loop(0, length) as r:
            for strip, totals in zip(strips, sums, strict=True):
                for total, u in zip(totals, us, strict=True):
                    total.add(u[r].conj(), strip[r])
        steps: list[list[Number]] = [[] for _ in strips]
        for k in range(count):
            weights = [overlaps[k, j].value.map(code.total) for j in range(k)]
            for totals, earlier in zip(sums, steps, strict=True):
                earlier.append(-self.t[first + k] * _combined(totals[k].value, weights, earlier))
        with code.loop(0, length) as r:
            weights = [u[r] for u in us]
            for strip, terms in zip(strips, steps, strict=True):
                strip[r] = _combined(strip[r], weights, terms)

    def _row(self, index: Any) -> Numbers:
        return self.a + index * self.pitch


def _updated(entry: Number, own_u: Number, own_w: Number, u: Number, w: Number) -> Number:
    return entry.plus(-own_u, w.conj()).plus(-own_w, u.conj())


def _combined(total: Number, weights: list[Number], terms: list[Number]) -> Number:
    for weight, term in zip(weights, terms, strict=True):
        total = total.plus(weight, term)
    return total
