"""Turns a transform along one axis into passes over memory.

A smooth length that is too long for a work-group is a product of shorter ones. A position is then a
number with one *digit* for each, and each pass transforms along one digit, with twiddles between
the passes. The first pass reverses the order of the digits, and the others work in place. A real
transform keeps only half of its first digit. *Backwards*, the same passes run in reverse order.

Any other length is a convolution with a chirp (Bluestein's algorithm), by transforms of 2^k or
3 * 2^k elements. So all those lengths share a few kernels.
"""

import math
from typing import Any, NamedTuple

from crosswire import gpu
from crosswire.gpu.common.nests import nest
from crosswire.gpu.fft import chirps
from crosswire.gpu.fft.butterflies import factored, is_smooth
from crosswire.gpu.fft.ends import End, Mirror, Table, Twiddles
from crosswire.gpu.fft.roots import circle
from crosswire.gpu.fft.stockham import Real, longest, scheduled, stockham
from crosswire.kernels.launches import Run
from crosswire.plugin import Device, DType, Shape, dtypes
from crosswire.plugin.layout import ceil_div, fold, memory_order, next_power_of_two
from crosswire.plugin.spec import row_major


class View(NamedTuple):
    """An operand with its strides, and what an `End` does to its elements."""

    data: gpu.Operand
    strides: Shape
    count: int | None = None
    period: int = 0
    """If not 0, that of a `Mirror`."""
    factors: Twiddles | Table | None = None
    scale: float = 1
    sign: int = 1


class Digits(NamedTuple):
    """A view whose axis is taken apart: the stride of each digit, and its weight in a position."""

    view: View
    strides: Shape
    weights: Shape


class Passes:
    """Collects the launches of one call, and the scratch arrays that they need."""

    def __init__(self, device: Device, dtype: DType, index: DType) -> None:
        self.device, self.dtype, self.index = device, dtype, index
        self.launches: list[Run] = []
        self.scratch: dict[str, int] = {}
        """The elements of each scratch array by its role, in the order of their operands."""

    def temporary(self, role: str, shape: Shape) -> View:
        self.scratch[role] = max(self.scratch.get(role, 0), math.prod(shape))
        return View(gpu.Operand(2 + list(self.scratch).index(role), self.dtype), row_major(shape))

    def transform(self, shape: Shape, axis: int, source: View, target: View, real: Real) -> None:
        """Add the forward transform along an axis. ``shape`` has its whole length there."""
        n = shape[axis]
        if real == "target":
            source = source._replace(period=n)
        if is_smooth(n):
            apart = not real and source.data != target.data
            self._smooth(
                shape, axis, source, target, real, target if apart else None, real == "target"
            )
        else:
            half = target._replace(count=n // 2 + 1) if real == "source" else None
            self._convolve(shape, axis, source, half or target._replace(count=n))

    def _convolve(self, shape: Shape, axis: int, source: View, target: View) -> None:
        n, part = shape[axis], dtypes.real_of(self.dtype)
        length, plus = padded_length(n), part.type(1)
        chirp, table = self.temporary("chirp", (length,)), self.temporary("table", (length,))
        self.launches.append(chirps.launch(self.device, chirp.data, n, length, self.index))
        # As the chirp is symmetric, this is the transform of its conjugate.
        self._smooth((length,), 0, chirp, table._replace(scale=1 / length, sign=-1), None, table)
        shape = _with(shape, axis, length)
        padded = self.temporary("work", shape)
        # The inverse transform is a forward one of the conjugates.
        signal = source._replace(count=source.count or n, factors=Table(chirp.data, plus))
        product = padded._replace(factors=Table(table.data, plus), sign=-1)
        self._smooth(shape, axis, signal, product, None, padded)
        result = target._replace(factors=Table(chirp.data, -plus), sign=-target.sign)
        self._smooth(shape, axis, padded, result, None, padded, backwards=True)

    def _smooth(
        self,
        shape: Shape,
        axis: int,
        source: View,
        target: View,
        real: Real,
        work: View | None,
        backwards: bool = False,
    ) -> None:
        """``work`` may hold what lies between the passes, if it is given."""
        n, batch = shape[axis], _with(shape, axis, 1)
        along = all(_is_along(batch, x.strides, x.strides[axis]) for x in (source, target))
        lengths = [n]
        if n > longest(self.device, self.dtype, along) * (2 if real and n % 2 == 0 else 1):
            lengths = sorted(
                factored(n, longest(self.device, self.dtype, False)), key=lambda n: n % 2
            )
        extents = (lengths[0] // 2 + 1 if real else lengths[0], *lengths[1:])
        rising, falling = row_major(tuple(lengths[::-1]))[::-1], row_major(tuple(lengths))
        first, last = [
            Digits(x, tuple([x.strides[axis] * weight for weight in weights]), weights)
            for x, weights in zip(
                (source, target), (rising, falling) if backwards else (falling, rising), strict=True
            )
        ]
        if lengths[1:]:
            data, strides, *_ = work or self.temporary(
                "work", _with(shape, axis, math.prod(extents))
            )
            packed = [strides[axis] * weight for weight in row_major(extents[::-1])[::-1]]
            between = Digits(View(data, strides), tuple(packed), (1,) + (0,) * len(lengths[1:]))
        order = range(len(lengths))[:: -1 if backwards else 1]
        for digit in order:
            ends = [
                first if digit == order[0] else between,
                last if digit == order[-1] else between,
            ]
            if digit:
                twiddles = Twiddles(
                    circle(rising[digit] * lengths[digit], dtypes.real_of(self.dtype))
                )
                ends[backwards] = _changed(ends[backwards], factors=twiddles)
                if real == "source" and digit == order[-1]:
                    ends[1] = _changed(ends[1], period=n)
            elif real == "target":
                ends[0] = _changed(ends[0], period=lengths[0] if lengths[0] % 2 else 0)
            elif real and lengths[0] % 2:
                ends[1] = _changed(ends[1], count=extents[0])
            halved = real if digit == 0 and lengths[0] % 2 == 0 else None
            exponents = rising[:digit] + (0,) * len(lengths[digit:])
            self._add(
                batch, axis, _with(extents, digit, 1), digit, lengths, ends, exponents, halved
            )

    def _add(
        self,
        batch: Shape,
        axis: int,
        extents: Shape,
        digit: int,
        lengths: list[int],
        ends: list[Digits],
        exponents: Shape,
        real: Real,
    ) -> None:
        """Add the pass along one digit, with a line for each index of the batch and the rest."""
        shape, unmoved = batch + extents, (0,) * len(batch)
        strides = [x.view.strides + x.strides for x in ends]
        along = tuple([_is_along(shape, own, own[len(batch) + digit]) for own in strides])
        order = memory_order(strides[along[0]], range(len(shape)))
        others = [unmoved + each for each in (ends[0].weights, ends[1].weights, exponents)]
        loops, part = fold(shape, strides + others, order), dtypes.real_of(self.dtype)
        schedule, group = scheduled(self.device, self.dtype, lengths[digit], along, real)

        def end(view: View, strides: Shape, weights: Shape) -> Any:
            data, own, count, period, factors, scale, sign = view
            mirror = Mirror(period, own[axis], lengths[0]) if period else None
            steps = strides[digit], weights[digit]
            return End(data, *steps, count, mirror, factors, part.type(scale), part.type(sign))

        self.launches.append(
            gpu.launch(
                self.device,
                stockham,
                ceil_div(loops.size, schedule.lines),
                group,
                *(end(*ends[0]), end(*ends[1]), nest(loops, self.index), loops.size),
                index=self.index,
                contract=True,
                dtype=self.dtype,
                schedule=schedule,
            )
        )


def padded_length(n: int) -> int:
    """The length of the transforms that one of ``n`` elements is made of."""
    if is_smooth(n):
        return n
    return min(odd * next_power_of_two(ceil_div(2 * n - 1, odd)) for odd in (1, 3))


def _is_along(shape: Shape, strides: Shape, stride: int) -> bool:
    """Whether the elements of a line lie closer together than any two lines that differ."""
    return all(abs(stride) <= abs(s) for n, s in zip(shape, strides, strict=True) if n > 1 and s)


def _with(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _changed(digits: Digits, **fields: Any) -> Digits:
    return digits._replace(view=digits.view._replace(**fields))
