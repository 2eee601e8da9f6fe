"""The two ends of a pass: how it reads its lines from global memory, and how it writes them.

A *line* is the input or the output of one transform of a pass. It may be a part of a longer
transform, in which its elements have *positions*. Padding, Hermitian symmetry, inverse transforms,
norms and the factors between passes are all applied here, so they cost no pass of their own.

An end moves a *comb* at a time: the elements ``first + i`` of a line, for constants ``i`` that are
evenly spaced from 0. A field that is None is compiled out.
"""

from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.fft.roots import Circle, scaled, times
from crosswire.lang import Value


class Line(NamedTuple):
    """Where a line starts in an operand and in the whole transform, and its twiddles' exponent."""

    offset: Any
    position: Any
    exponent: Any


class Twiddles(NamedTuple):
    """The factors between two passes: element ``i`` has the root for ``i * line.exponent``."""

    circle: Circle

    def of(self, line: Line, first: Value, comb: range, positions: list[Any]) -> Any:
        return self.circle.powers(len(comb), comb.step * line.exponent, first * line.exponent)


class Table(NamedTuple):
    """A factor for each position, from memory. A ``sign`` of -1 conjugates them."""

    data: Any
    sign: Any

    def of(self, line: Line, first: Value, comb: range, positions: list[Any]) -> Any:
        return [scaled(self.data[p], 1, self.sign) for p in positions]


class Mirror(NamedTuple):
    """Position ``period - p`` holds the conjugate of ``p``, and only the lesser is in memory."""

    period: Any
    stride: Any
    """Between two positions, in memory."""
    cycle: Any
    """For a store: a line is its own mirror image if twice its position is a multiple of this."""


class End(NamedTuple):
    data: Any
    """Real or complex."""
    stride: Any
    """Between two elements of a line, in memory."""
    step: Any
    """The same in positions."""
    limit: Any
    """From this position on, a source is zero and a target is not written."""
    mirror: Mirror | None
    factors: Twiddles | Table | None
    scale: Any
    """For a target alone."""
    sign: Any
    """Of the imaginary parts in memory. An inverse transform conjugates at both ends."""

    def load(self, line: Line, first: Value, comb: range) -> list[Any]:
        places = [self._place(line, first, i) for i in comb]
        values = [self._loaded(*place) for place in places]
        return self._multiplied(values, line, first, comb, [p for _, p in places])

    def reflected(self, line: Line, last: int) -> tuple["End", Line]:
        """The same line from element ``last`` backwards, conjugated."""
        backwards = self._replace(stride=-self.stride, step=-self.step, sign=-self.sign)
        return backwards, Line(*self._place(line, 0, last), line.exponent)

    def store(self, line: Line, first: Value, comb: range, values: list[Any]) -> None:
        places = [self._place(line, first, i) for i in comb]
        values = self._multiplied(values, line, first, comb, [p for _, p in places])
        for (offset, position), value in zip(places, values, strict=True):
            z, inside = scaled(value, self.scale, self.scale * self.sign), True
            if self.mirror is not None:
                period, stride, cycle = self.mirror
                if 2 * position > period:
                    z, offset = z.conj(), offset + (period - 2 * position) * stride
                inside = (2 * position <= period) | (2 * line.position % cycle != 0)
            if inside and (self.limit is None or position < self.limit):
                self.data[offset] = z if self.data.dtype.kind == "c" else z.real

    def store_pairs(self, line: Line, first: Value, comb: range, values: list[Any]) -> None:
        """Write each value's parts as two neighbours of a real line."""
        start = self.data + (line.offset + 2 * first * self.stride)
        pairs = [(z.real * self.scale, z.imag * self.scale) for z in values]
        if self.stride == 1 and start.is_aligned(2):
            for i, pair in list(zip(comb, pairs, strict=True)):
                (start + 2 * i).store(pair)
        else:
            for i, pair in list(zip(comb, pairs, strict=True)):
                start[2 * i * self.stride], start[(2 * i + 1) * self.stride] = pair

    def _place(self, line: Line, first: Any, i: int) -> tuple[Any, Any]:
        offset, position = line.offset + first * self.stride, line.position + first * self.step
        return offset + i * self.stride, position + i * self.step

    def _loaded(self, offset: Any, position: Any) -> Any:
        stored, sign, inside = position, self.sign, True
        if self.mirror is not None:
            period, stride, _ = self.mirror
            stored, inside = min(position, period - position), position < period
            offset, sign = (
                offset + (stored - position) * stride,
                lang.where(stored < position, -sign, sign),
            )
        z = lang.make_complex(lang.cast(0, self.sign.dtype), 0)
        if inside & (self.limit is None or stored < self.limit):
            z = lang.cast(self.data[offset], z.dtype)
        if self.data.dtype.kind != "c":
            return lang.make_complex(z.real, 0)
        is_real = self.mirror is not None and (stored == 0) | (2 * stored == period)
        return lang.make_complex(z.real, lang.where(is_real, 0, z.imag * sign))

    def _multiplied(self, values: list[Any], *where: Any) -> list[Any]:
        if self.factors is None:
            return values
        return [times(z, w) for z, w in zip(values, self.factors.of(*where), strict=True)]
