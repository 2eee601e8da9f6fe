"""Householder's reduction and the QL method, with one matrix in each lane of a vector.

It is for batches of small matrices. No lane's result depends on what the other lanes hold.
"""

from typing import Any

from crosswire.kernels.eigh import jacobi, writer
from crosswire.kernels.eigh.writer import Number, Numbers, Variable, Vectors, Writer, downward
from crosswire.plugin import DType

SWEEPS_PER_VALUE = 30
"""As in LAPACK. A matrix that needs more, which none is known to, gives NaN."""
SUMS = 4
"""How many chains of additions it takes to keep a core busy."""


def layout(dtype: DType, n: Any, vectors: bool) -> tuple[Any, Any, Any]:
    """Where the workspace has the values, and the eigenvectors, and its length, all in vectors.

    The matrix is at the start. Like the eigenvectors it is row-major, with the real and imaginary
    parts of an entry side by side.
    """
    values = n * n * writer.parts_of(dtype)
    output = values + n * (2 + SUMS)
    return values, output, output + values + n * n if vectors else output


def write(code: Writer, dtype: DType, vectors: bool, n: Any, work: Any) -> None:
    """Write the code that solves the matrices in a workspace of that `layout`.

    If ``n`` is a Python integer, the code is `jacobi`'s for that size.
    """
    solver = _Solver(code, dtype, vectors, n, work)
    unit = solver.normalize()
    if isinstance(n, int):
        jacobi.write(code, n, unit, solver.a, solver.d, solver.v if vectors else None)
        return
    solver.reduce()
    unit = code.where(solver.diagonalize(), unit, float("nan"))
    solver.sort()
    with code.loop(0, n) as i:
        solver.d[i] *= unit
    if vectors:
        solver.reflect(unit * 0.0)


class _Solver:
    def __init__(self, code: Writer, dtype: DType, vectors: bool, n: Any, work: Any) -> None:
        self.code, self.n, self.vectors = code, n, vectors
        self.parts = parts = writer.parts_of(dtype)
        self.zero, self.one = code.as_vector(0.0), code.as_vector(1.0)

        def at(start: Any, step: int = 1) -> Vectors:
            return Vectors(code, work + start * code.lanes, step * code.lanes)

        values, output, _ = layout(dtype, n, vectors)
        self.d, self.e, self.z = at(values), at(values + n), at(output + values)
        self.a, self.spare, self.v = (
            Numbers(code, *[at(start + part, parts) for part in range(parts)])
            for start in (0, values + n * 2, output)
        )

    def normalize(self) -> Any:
        """Divide by a power of two, and give it. A bad matrix gives NaN, and becomes zeros."""
        code, n, gauge = self.code, self.n, writer.Gauge(self.code)
        with code.loop(0, n) as r:
            with code.loop(0, r) as c:
                gauge.add(self.a[r * n + c])
            gauge.add(Number(code, writer.on_diagonal(self.a[r * n + r])))
        unit = writer.unit_of(code, gauge.greatest.value)
        finite, scale = gauge.mark.value < 1.0, 1.0 / unit
        with code.loop(0, n) as r, code.loop(r * n, r * n + r + 1) as i:
            self.a[i] = (self.a[i] * scale).only(finite)
        return unit + gauge.mark.value

    def reduce(self) -> None:
        """From the last row up. Row i keeps the ``u`` of its reflector, and then ``t``."""
        code, n, w = self.code, self.n, self.spare
        with downward(code, 1, n) as i:
            u, norm2 = self.a + i * n, code.variable(self.zero)
            self.d[i] = u[i].real
            with code.loop(0, i) as c:
                u[c] = entry = u[c].conj()
                norm2.value = entry.dot(entry, norm2.value)
            self.e[i - 1], u[i - 1], t = writer.reflector(code, u[i - 1], norm2.value)
            u[i] = t
            with code.loop(0, i) as r:
                row, own = self.a + r * n, u[r]
                total = Variable(own * row[r].real)
                with code.loop(0, r) as c:
                    entry = row[c]
                    total.add(entry, u[c])
                    w[c] = w[c].plus(entry.conj(), own)
                w[r] = total.value
            overlap = code.variable(self.zero)
            with code.loop(0, i) as c:
                w[c] = entry = t * w[c]
                overlap.value = entry.dot(t * u[c], overlap.value)
            with code.loop(0, i) as r:
                row, own_u = self.a + r * n, u[r]
                w[r] = own_w = w[r] + own_u * (overlap.value * -0.5)
                with code.loop(0, r + 1) as c:
                    row[c] = row[c].plus(-own_u, w[c].conj()).plus(-own_w, u[c].conj())
        self.d[0] = self.a[0].real

    def diagonalize(self) -> Any:
        """Sweep away the subdiagonal, and say where that worked. Row j of z becomes vector j."""
        code, n = self.code, self.n
        if self.vectors:
            with code.loop(0, n) as j:
                with code.loop(0, n) as r:
                    self.z[j * n + r] = self.zero
                self.z[j * n + j] = self.one
        done, sweeps = (code.variable(code.as_integer(0)) for _ in range(2))
        left = code.variable(self.zero)
        with code.repeat() as until:
            first, last, pivot = self._first_block(done.value)
            left.value, stop = last, code.as_integer(code.greatest(last))
            until((stop < 1) | (sweeps.value > n * SWEEPS_PER_VALUE))
            done.value = code.as_integer(-code.greatest(-first))
            self._sweep(done.value, stop, first, last, pivot)
            sweeps.value += 1
        return left.value < 1.0

    def _first_block(self, start: Any) -> tuple[Any, Any, Any]:
        """Each lane's first unreduced block: its first row, its last (0 if there is none), and
        its last diagonal entry less Wilkinson's shift."""
        code, d, e = self.code, self.d, self.e
        # The floor keeps the square of a product of two couplings from underflowing.
        floor, rounding = writer.tiny(code) ** 0.25 / 4, writer.epsilon(code) / 2
        first, last = code.variable(code.as_vector(self.n)), code.variable(self.zero)
        upper, lower, coupling, corner = (code.variable(self.one) for _ in range(4))
        with downward(code, start, self.n - 1) as i:
            here, below, row = d[i], d[i + 1], code.as_vector(i)
            live = abs(e[i]) > code.fma(abs(here) + abs(below), rounding, floor)
            e[i] = code.where(live, e[i], 0.0)
            opens = live & (first.value > row + 1.0)
            self._update(opens, (last, row + 1.0), (corner, below))
            self._update(live, (first, row), (upper, here), (lower, below), (coupling, e[i]))
        half, square = (lower.value - upper.value) * 0.5, coupling.value * coupling.value
        root = code.sqrt(code.fma(half, half, square))
        move = square / (half + code.where(half < 0.0, -root, root))
        return first.value, last.value, corner.value - upper.value + move

    def _sweep(self, start: Any, stop: Any, first: Any, last: Any, shifted: Any) -> None:
        """Chase the bulge up each lane's block. Outside it a rotation is the identity."""
        code, d, e, z, n = self.code, self.d, self.e, self.z, self.n
        sine, cosine, pivot, moved = map(code.variable, (self.one, self.one, shifted, self.zero))
        with downward(code, start, stop) as i:
            row = code.as_vector(i)
            inside = (row >= first) & (row < last)
            f, b, g = sine.value * e[i], cosine.value * e[i], pivot.value
            square = code.fma(g, g, f * f)
            turns = inside & (square > writer.tiny(code) * writer.epsilon(code))
            length = code.sqrt(square)
            inverse = 1.0 / length
            s, c = code.where(turns, f * inverse, 0.0), code.where(turns, g * inverse, 1.0)
            e[i + 1] = code.where(inside & (row + 1.0 < last), length, e[i + 1])
            below = d[i + 1] - moved.value
            r = code.fma(d[i] - below, s, c * (b + b))
            moved.value = s * r
            d[i + 1] = below + moved.value
            g = code.fma(c, r, -b)
            e[i] = code.where(inside, g, e[i])
            self._update(inside, (sine, s), (cosine, c), (pivot, g))
            if self.vectors:
                with code.loop(i * n, i * n + n) as k:
                    x, y = z[k], z[k + n]
                    z[k], z[k + n] = code.fma(c, x, -s * y), code.fma(s, x, c * y)
        d[start] -= moved.value

    def _update(self, condition: Any, *changes: tuple[Any, Any]) -> None:
        for variable, new in changes:
            variable.value = self.code.where(condition, new, variable.value)

    def sort(self) -> None:
        """A bitonic network, as it is the same for every lane."""
        code, n = self.code, self.n
        block = code.variable(code.as_integer(1))
        with code.repeat() as until:
            until(block.value >= n)
            mask, gap = code.variable(block.value * 2 - 1), code.variable(block.value)
            with code.repeat() as merged:
                with code.loop(0, n) as i:
                    j = i ^ mask.value
                    with code.when((i < j) & (j < n)):
                        swap = self.d[j] < self.d[i]
                        self._exchange(self.d, swap, i, j)
                        if self.vectors:
                            with code.loop(0, n) as r:
                                self._exchange(self.z, swap, i * n + r, j * n + r)
                mask.value = gap.value = gap.value >> 1
                merged(gap.value < 1)
            block.value *= 2

    def _exchange(self, array: Vectors, swap: Any, i: Any, j: Any) -> None:
        x, y = array[i], array[j]
        array[i], array[j] = self.code.where(swap, y, x), self.code.where(swap, x, y)

    def reflect(self, mark: Any) -> None:
        """Turn the vectors back, a few at a time, and add ``mark`` to each part."""
        code, n, count = self.code, self.n, SUMS // self.parts
        work = [self.spare + n * k for k in range(count)]
        with code.loop(0, n, count) as j:
            columns = [writer.lesser(code, j + k, n - 1) for k in range(count)]
            with code.loop(0, n) as r:
                for x, column in zip(work, columns, strict=True):
                    x[r] = Number(code, *[self.z[column * n + r] + mark, mark][: self.parts])
            with code.loop(1, n) as i:
                u = self.a + i * n
                sums = [Variable(Number(code, *[self.zero] * self.parts)) for _ in work]
                with code.loop(0, i) as r:
                    for total, x in zip(sums, work, strict=True):
                        total.add(u[r].conj(), x[r])
                steps = [-u[i] * total.value for total in sums]
                with code.loop(0, i) as r:
                    entry = u[r]
                    for step, x in zip(steps, work, strict=True):
                        x[r] = x[r].plus(step, entry)
            with code.loop(0, n) as r:
                for x, column in zip(work, columns, strict=True):
                    self.v[r * n + column] = x[r]
