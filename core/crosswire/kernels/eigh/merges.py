"""Cuppen's divide and conquer on a tridiagonal matrix, with a root of a merge in each lane.

The method is that of `crosswire.gpu.linalg.eigh.secular`, which explains its steps.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crosswire.kernels.eigh import writer
from crosswire.kernels.eigh.writer import Vectors, Writer, downward

TALL, WIDE = 4, 2
"""A tile of sums, in rows and in vectors. With its operands it fits sixteen registers."""
MOST_ITERATIONS = 200
_LINES = 14


def rows_needed(n: Any, vectors: bool) -> Any:
    """The length of a `Tree`'s workspace, in rows."""
    return n * (4 if vectors else 1) + _LINES


class Tree:
    """Solves the matrix with diagonal ``d`` and subdiagonal ``e``, leaving its values in ``d``.

    Indices are kept in memory as reals.
    """

    def __init__(
        self, code: Writer, n: Any, pitch: Any, d: Any, e: Any, work: Any, vectors: bool
    ) -> None:
        self.code, self.n, self.pitch, self.d, self.e, self.vectors = code, n, pitch, d, e, vectors
        self.zero = code.as_vector(0.0)
        lines = [work + pitch * line for line in range(_LINES)]
        # The ends of each vector; and of one merge: its poles, its roots, and its rotations.
        self.top, self.bottom, self.ranks, self.order = lines[:4]
        self.pole, self.z, self.weight, self.column, self.origin, self.offset = lines[4:10]
        self.cosine, self.sine, self.source, self.target = lines[10:]
        self.bases = work + pitch * _LINES
        self.weights = self.bases + n * pitch * (2 if vectors else 0)

    def solve(self) -> tuple[Any, Any, Any]:
        """Gives the values' order, the vectors as columns, and 2n rows that are free again."""
        code, n, d, e, square = self.code, self.n, self.d, self.e, self.n * self.pitch
        one = code.as_real(1.0)
        with code.loop(0, n) as i:
            self.top[i] = self.bottom[i] = one
            d[i] -= code.where(i > 0, abs(e[i - 1]), 0.0) + abs(e[i])
            if self.vectors:
                self.bases[i * self.pitch + i] = self.bases[square + i * self.pitch + i] = one
        blocks, current = code.variable(code.as_integer(1)), code.variable(code.as_integer(0))
        with code.repeat() as until:
            until(blocks.value * 2 >= n)
            blocks.value *= 2
        with code.repeat() as until:
            halves, merged = self.bases + current.value, self.bases + (square - current.value)
            with code.loop(0, blocks.value) as block:
                start, middle, end = ((block * 2 + k) * n // (blocks.value * 2) for k in range(3))
                with code.when(end - start > 1):
                    self._merge(start, middle - start, end - start)
                    if self.vectors:
                        self._multiply(halves, merged, start, middle, end)
            current.value, blocks.value = square - current.value, blocks.value >> 1
            until(blocks.value < 1)
        self._sort(d, n)
        return self.order, self.bases + current.value, self.weights

    def _merge(self, start: Any, half: Any, size: Any) -> None:
        code, values, coupling = self.code, self.d + start, self.e[start + half - 1]
        self._sort(values, size)
        least, most = (abs(values[code.as_integer(self.order[k])]) for k in (0, size - 1))
        greatest = writer.greater(code, writer.greater(code, least, most), abs(coupling))
        unit = writer.unit_of(code, greatest)
        scale = 1.0 / unit
        rho, sign = abs(coupling) * scale, code.where(coupling < 0.0, code.as_real(-1.0), 1.0)
        with code.loop(0, size) as k:
            i = code.as_integer(self.order[k])
            self.origin[k] = values[i] * scale
            self.offset[k] = code.where(
                i < half, self.bottom[start + i], self.top[start + i] * sign
            )
        tolerance = writer.greater(code, greatest * scale, 1.0) * writer.epsilon(code)
        kept, rotations = self._deflate(size, rho, tolerance)
        with code.loop(0, kept, code.lanes) as j:
            self._find_roots(kept, j, rho)
        with code.loop(0, size) as k:
            values[k] = code.where(k < kept, self.origin[k] + self.offset[k], self.pole[k]) * unit
        with code.when(size < self.n + int(self.vectors)):
            self._make_z_exact(kept)
            with code.loop(0, size, WIDE * code.lanes) as j, code.loop(0, WIDE) as k:
                self._write_columns(j + k * code.lanes, size, kept, rotations)
            self._merge_ends(self.top + start, 0, half, size)
            self._merge_ends(self.bottom + start, half, size, size)

    def _sort(self, values: Any, size: Any) -> None:
        code = self.code
        with code.loop(0, size, code.lanes) as j:
            own, places, rank = code.load(values + j), code.positions(j), code.variable(self.zero)
            with code.loop(0, size) as k:
                before = (own > values[k]) | (own >= values[k]) & (places > code.as_real(k))
                rank.value = code.where(before, rank.value + 1.0, rank.value)
            code.store(self.ranks + j, rank.value)
        with code.loop(0, size) as k:
            self.order[code.as_integer(self.ranks[k])] = code.as_real(k)

    def _deflate(self, size: Any, rho: Any, tolerance: Any) -> tuple[Any, Any]:
        """From the sorted poles in ``origin`` and their z in ``offset``. Counts kept poles, and
        rotations."""
        code = self.code
        kept, rotations, dropped = map(code.variable, (size * 0, size * 0, size))

        def drop(pole: Any, column: Any) -> None:
            dropped.value -= 1
            self.pole[dropped.value], self.column[dropped.value] = pole, column

        with code.loop(0, size) as k:
            pole, z = code.variable(self.origin[k]), code.variable(self.offset[k])
            weighs = rho * abs(z.value) > tolerance
            with code.when(~weighs):
                drop(pole.value, self.order[k])
            with code.when(weighs & (kept.value > 0)):
                last = kept.value - 1
                gap, last_z = pole.value - self.pole[last], self.z[last]
                both = code.fma(z.value, z.value, last_z * last_z)
                with code.when(abs(gap * z.value * last_z) <= tolerance * both):
                    length, turn = code.sqrt(both), rotations.value
                    self.cosine[turn], self.sine[turn] = z.value / length, -last_z / length
                    self.source[turn], self.target[turn] = self.column[last], self.order[k]
                    move = gap * self.sine[turn] * self.sine[turn]
                    drop(self.pole[last] + move, self.column[last])
                    pole.value, z.value = pole.value - move, length
                    kept.value, rotations.value = last, turn + 1
            with code.when(weighs):
                slot = kept.value
                self.pole[slot], self.column[slot] = pole.value, self.order[k]
                self.z[slot], self.weight[slot] = z.value, rho * z.value * z.value
                kept.value = slot + 1
        return kept.value, rotations.value

    def _find_roots(self, count: Any, first: Any, rho: Any) -> None:
        code, where, rounding = self.code, self.code.where, writer.epsilon(self.code)
        places, end = code.positions(first), code.as_real(count - 1)
        last, valid = places >= end, places <= end
        below, here, above = (
            where(valid, code.load(self.pole + (first + k)), 2.0 * k + 8) for k in (-1, 0, 1)
        )
        split, gap = where(last, places, places + 1.0), above - here
        origin, low = code.variable(here), code.variable(self.zero)
        other = code.variable(where(last, where(places > 0.0, below - here, -1.0), gap))
        high = code.variable(where(last, rho * 3.0, gap))
        root, busy = code.variable(high.value * 0.5), code.variable(where(valid, self.zero + 1, 0))
        iteration = code.variable(count * 0)
        with code.repeat() as until:
            left, left_slope, right, right_slope = self._sums(
                count, split, origin.value, root.value
            )
            f = left + right + 1.0
            with code.when(iteration.value < 1):
                upper = (f < 0.0) & ~last
                origin.value, high.value = where(upper, above, here), where(upper, 0.0, high.value)
                for variable in (other, root):
                    variable.value = where(upper, -variable.value, variable.value)
            x, far = root.value, other.value
            low.value, high.value = where(f < 0.0, x, low.value), where(f < 0.0, high.value, x)
            near_slope = where(far > 0.0, left_slope, right_slope) * x
            far_slope = where(far > 0.0, right_slope, left_slope) * (far - x)
            a, b, c = near_slope * x, far_slope * (far - x), f + near_slope - far_slope
            skew, whole = code.fma(c, far, b - a), code.fma(c, far, a + b)
            radical = code.sqrt(code.fma(skew, skew, a * b * 4.0))
            radical = where(last, -radical, radical)
            agree = whole * radical > 0.0
            step = where(agree, a * far * 2.0, whole - radical) / where(
                agree, whole + radical, c + c
            )
            reach = writer.lesser(code, abs(step - x), high.value - low.value)
            done = abs(f) <= (abs(left) + abs(right) + 1.0) * (4 * rounding)
            done |= reach <= abs(x) * (2 * rounding)
            safe = where(done, x, (low.value + high.value) * 0.5)
            inside = (step > low.value) & (step < high.value)
            root.value = where(busy.value > 0.0, where(inside, step, safe), x)
            busy.value = where(done, 0.0, busy.value)
            iteration.value += 1
            until((code.greatest(busy.value) < 1.0) | (iteration.value >= MOST_ITERATIONS))
        code.store(self.origin + first, origin.value)
        code.store(self.offset + first, root.value)

    def _sums(self, count: Any, split: Any, origin: Any, offset: Any) -> list[Any]:
        """The secular equation's sum and its slope, over poles before ``split`` and after."""
        code = self.code
        sums = [code.variable(self.zero) for _ in range(4)]
        with code.loop(0, count) as k:
            inverse = 1.0 / (self.pole[k] - origin - offset)
            term, before = inverse * self.weight[k], split > code.as_real(k)
            for (value, slope), counts in ((sums[:2], before), (sums[2:], ~before)):
                value.value = code.where(counts, value.value + term, value.value)
                slope.value = code.where(counts, code.fma(term, inverse, slope.value), slope.value)
        return [total.value for total in sums]

    def _make_z_exact(self, count: Any) -> None:
        code = self.code
        with code.loop(0, count, code.lanes) as i:
            places, square = code.positions(i), code.variable(self.zero + 1.0)
            poles = code.where(places < code.as_real(count), code.load(self.pole + i), 8.0)
            with code.loop(0, count) as k:
                gap = code.where(places == code.as_real(k), 1.0, self.pole[k] - poles)
                square.value *= (self.origin[k] - poles + self.offset[k]) / gap
            size = code.sqrt(square.value)
            code.store(self.z + i, code.where(code.load(self.z + i) < 0.0, -size, size))

    def _write_columns(self, first: Any, size: Any, kept: Any, rotations: Any) -> None:
        code, rows = self.code, Vectors(self.code, self.weights + first, self.pitch)
        places, length = code.positions(first), code.variable(self.zero)
        solved = code.where(first < kept, kept, 0)
        origin, offset = code.load(self.origin + first), code.load(self.offset + first)
        is_root = places < code.as_real(kept)
        with self._each_row(0, solved) as (k, row):
            rows[row] = x = code.where(is_root, self.z[k] / (self.pole[k] - origin - offset), 0.0)
            length.value = code.fma(x, x, length.value)
        scale = code.where(is_root, 1.0 / code.sqrt(length.value), 0.0)
        with self._each_row(0, solved) as (k, row):
            rows[row] *= scale
        with self._each_row(solved, size) as (k, row):
            rows[row] = code.where(places == code.as_real(k), self.zero + 1.0, 0.0)
        with downward(code, 0, rotations) as k:
            i, j = code.as_integer(self.source[k]), code.as_integer(self.target[k])
            x, y, c, s = rows[i], rows[j], self.cosine[k], self.sine[k]
            rows[i], rows[j] = code.fma(x, c, y * -s), code.fma(x, s, y * c)

    @contextmanager
    def _each_row(self, start: Any, stop: Any) -> Iterator[tuple[Any, Any]]:
        with self.code.loop(start, stop) as k:
            yield k, self.code.as_integer(self.column[k])

    def _merge_ends(self, ends: Any, start: Any, stop: Any, size: Any) -> None:
        code = self.code
        with code.loop(0, size, code.lanes) as j:
            total, rows = code.variable(self.zero), Vectors(code, self.weights + j, self.pitch)
            with code.loop(start, stop) as k:
                total.value = code.fma(rows[k], ends[k], total.value)
            code.store(self.ranks + j, total.value)
        with code.loop(0, size) as k:
            ends[k] = self.ranks[k]

    def _multiply(self, halves: Any, merged: Any, start: Any, middle: Any, end: Any) -> None:
        """A tile may pass the block's last column, where nothing is read."""
        code, pitch = self.code, self.pitch
        offsets = range(0, WIDE * code.lanes, code.lanes)
        with code.loop(0, 2) as side, code.loop(0, end - start, offsets.stop) as j:
            top, bottom = code.where(side > 0, middle, start), code.where(side > 0, end, middle)
            with code.loop(top, bottom, TALL) as r:
                rows = [writer.lesser(code, r + i, bottom - 1) * pitch for i in range(TALL)]
                sums = [[code.variable(self.zero) for _ in offsets] for _ in rows]
                with code.loop(top, bottom) as k:
                    line = self.weights + ((k - start) * pitch + j)
                    weights = [code.load(line + offset) for offset in offsets]
                    for row, totals in zip(rows, sums, strict=True):
                        for total, weight in zip(totals, weights, strict=True):
                            total.value = code.fma(weight, (halves + row)[k], total.value)
                for row, totals in zip(rows, sums, strict=True):
                    for total, offset in zip(totals, offsets, strict=True):
                        code.store(merged + (row + start + j + offset), total.value)
