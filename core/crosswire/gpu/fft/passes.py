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
    limit: int | None = None
    period: int = 0
    """If not 0, that of a `Mirror`."""
    factors: Twiddles | Table | None = None
    scale: float = 1
    sign: int = 1


class Digits(NamedTuple):
    """The lengths of the passes along one axis. Digit 0 is the lowest of a frequency."""

    axis: int
    lengths: Shape
    real: Real

    @property
    def extents(self) -> Shape:
        """The values of each digit that are kept between passes."""
        return (self.lengths[0] // 2 + 1, *self.lengths[1:]) if self.real else self.lengths

    def in_signal(self, view: View) -> "Split":
        return self._split(view, row_major(self.lengths))

    def in_spectrum(self, view: View) -> "Split":
        return self._split(view, _rising(self.lengths))

    def in_between(self, view: View) -> "Split":
        """Here positions count only digit 0, whose upper half a real transform leaves out."""
        packed = self._split(View(view.data, view.strides), _rising(self.extents))
        return packed._replace(weights=(1,) + (0,) * len(self.lengths[1:]))

    def _split(self, view: View, weights: Shape) -> "Split":
        return Split(view, tuple([view.strides[self.axis] * each for each in weights]), weights)


class Split(NamedTuple):
    """A view whose axis is taken apart: the stride of each digit, and its weight in a position."""

    view: View
    strides: Shape
    weights: Shape

    def changed(self, **fields: Any) -> "Split":
        return self._replace(view=self.view._replace(**fields))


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
        if not is_smooth(n):
            limit = n // 2 + 1 if real == "source" else n
            self._convolve(shape, axis, source, target._replace(limit=limit))
        else:
            work = None if real or source.data == target.data else target
            self._smooth(shape, axis, source, target, real, work, backwards=real == "target")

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
        signal = source._replace(limit=source.limit or n, factors=Table(chirp.data, plus))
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
        lengths: Shape = (n,)
        if n > longest(self.device, self.dtype, along) * (2 if real and n % 2 == 0 else 1):
            lengths = factored(n, longest(self.device, self.dtype, along=False))
        # An even digit goes first, where it halves the work on real numbers.
        digits = Digits(axis, tuple(sorted(lengths, key=lambda length: length % 2)), real)
        chain = [digits.in_signal(target if backwards else source)]
        if lengths[1:]:
            work = work or self.temporary("work", _with(shape, axis, math.prod(digits.extents)))
            chain += [digits.in_between(work)] * len(lengths[1:])
        chain.append(digits.in_spectrum(source if backwards else target))
        launches = [
            self._pass(batch, digits, digit, chain[digit], chain[digit + 1], backwards)
            for digit in range(len(lengths))
        ]
        self.launches += reversed(launches) if backwards else launches

    def _pass(
        self, batch: Shape, digits: Digits, digit: int, near: Split, far: Split, backwards: bool
    ) -> Run:
        """The pass along one digit. ``near`` is its end on the signal's side."""
        (axis, lengths, real), part = digits, dtypes.real_of(self.dtype)
        length, is_odd = lengths[digit], lengths[0] % 2
        if digit:
            near = near.changed(factors=Twiddles(circle(math.prod(lengths[: digit + 1]), part)))
            if real == "source" and digit == len(lengths) - 1:
                far = far.changed(period=math.prod(lengths))
        elif real == "target":
            far = far.changed(period=length if is_odd else 0)
        elif real and is_odd:
            far = far.changed(limit=digits.extents[0])
        ends = (far, near) if backwards else (near, far)

        # There is a line for each index of the batch and of the other digits.
        shape, unmoved = batch + _with(digits.extents, digit, 1), (0,) * len(batch)
        strides = [end.view.strides + end.strides for end in ends]
        along = tuple([_is_along(shape, own, own[len(batch) + digit]) for own in strides])
        exponents = _rising(lengths)[:digit] + (0,) * len(lengths[digit:])
        others = [unmoved + each for each in (ends[0].weights, ends[1].weights, exponents)]
        loops = fold(shape, strides + others, memory_order(strides[along[0]], range(len(shape))))
        halved = None if digit or is_odd else real
        schedule, group = scheduled(self.device, self.dtype, length, along, halved)

        def argument(end: Split) -> End:
            data, own, limit, period, factors, scale, sign = end.view
            mirror = Mirror(period, own[axis], lengths[0]) if period else None
            steps = end.strides[digit], end.weights[digit]
            return End(data, *steps, limit, mirror, factors, part.type(scale), part.type(sign))

        return gpu.launch(
            self.device,
            stockham,
            ceil_div(loops.size, schedule.lines),
            group,
            *(*map(argument, ends), nest(loops, self.index), loops.size),
            index=self.index,
            contract=True,
            dtype=self.dtype,
            schedule=schedule,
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


def _rising(lengths: Shape) -> Shape:
    return row_major(lengths[::-1])[::-1]
