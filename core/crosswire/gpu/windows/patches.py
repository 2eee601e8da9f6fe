"""The operands of a convolution as matrices, and the copy that makes them easy to read.

The copy has the zeros of the padding, and keeps a run of channels together: it is (image, group,
run, *lengths, channel in the run). So a patch consists of aligned vectors, each at the sum of an
offset for its position and one for its channel and tap, and it needs no masks.
"""

import math
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest, nest
from crosswire.gpu.common.vectors import as_stored, packed
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.kernels.launches import Run
from crosswire.kernels.windows import Axis
from crosswire.lang import Pointer
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Device, DType
from crosswire.plugin.layout import Loops, ceil_div
from crosswire.plugin.spec import row_major

GROUP = 256


class Strided(NamedTuple):
    """A matrix of each group, as an argument of a launch."""

    data: Any
    group_step: Any
    rows: Any
    lines: Nest
    """The offset of each row."""
    inner: Nest
    """That of each column, or of each run of columns."""


class Patches(NamedTuple):
    """A `Strided` from some element on, as the kernels of matrix products read a `Matrix`.

    A row past the last stands for the first, so that all can be read. ``width`` columns lie
    together.
    """

    data: Pointer
    whole: Strided
    width: int
    row: Any
    column: Any

    def at(self, row: Any, column: Any) -> "Patches":
        return Patches(self.data, self.whole, self.width, self.row + row, self.column + column)

    @property
    @lang.function
    def offset(self) -> Any:
        _, _, rows, lines, inner = self.whole
        start = lines.offset(0, lang.where(self.row < rows, self.row, 0))
        run = self.column >> self.width.bit_length() - 1
        return start + inner.offset(0, run) + (self.column & self.width - 1)

    def in_vectors(self, width: int, along_inner: bool) -> Any:
        """The strides are known to allow them."""
        return self.width > 1 or self.data.is_aligned(width)


class Source(NamedTuple):
    """An array as images of groups of ``channels``, with the axes that a window slides along."""

    images: int
    groups: int
    channels: int
    image_step: int
    channel_step: int
    axes: list[Axis]

    def copied(self, width: int) -> tuple[int, ...]:
        """The shape of the copy. Along an axis with one tap, it has only what that tap reads."""
        lengths = [axis.reach if axis.taps > 1 else axis.outputs for axis in self.axes]
        return self.images, self.groups, ceil_div(self.channels, width), *lengths, width

    def patches(self, copy: gpu.Operand, width: int, index: DType) -> Strided:
        """The copy as a matrix with a row for each position of the window in each image."""
        shape = self.copied(width)
        image, group, run, *steps, _ = row_major(shape)
        pairs = list(zip(self.axes, steps, strict=True))
        lines = [(a.outputs, step * (a.stride if a.taps > 1 else 1)) for a, step in pairs]
        inner = [(a.taps, step * a.dilation) for a, step in pairs]
        return strided(
            copy, group, [(self.images, image), *lines], [(shape[2], run), *inner], index
        )


def strided(data: gpu.Operand, group_step: int, lines: Any, inner: Any, index: DType) -> Strided:
    """From the length and the stride of each loop of the rows, and of the columns."""
    columns = [zip(*each, strict=True) for each in (lines, inner)]
    loops = [Loops(shape, (strides,)) for shape, strides in columns]
    return Strided(data, group_step, loops[0].size, *[nest(each, index) for each in loops])


class _Copy(NamedTuple):
    source: Any
    target: Any
    count: Any
    """Of vectors."""
    lengths: tuple[tuple[Divisor, Any, Any, Any, Any], ...]
    """From the last axis on: the copy's length, then the stride, padding, length and step."""
    runs: Divisor
    groups: Divisor
    channels: Any
    image_step: Any
    channel_step: Any


def copy_operands(images: _Copy, filters: _Copy, *, width: int, vector: int) -> None:
    """Each work-item makes one vector of a run of ``width`` channels."""
    item = lang.group_id().astype(images.count.dtype) * lang.group_size() + lang.local_id()
    if item < filters.count:
        _copy_vector(filters, item, width, vector)
    elif item - filters.count < images.count:
        _copy_vector(images, item - filters.count, width, vector)


def _copy_vector(copy: _Copy, item: Any, width: int, vector: int) -> None:
    source, inside, rest = as_stored(copy.source), True, item // (width // vector)
    for count, stride, before, length, step in copy.lengths:
        at = (rest - count.quotient(rest) * count.length) * stride - before
        source, inside = source + at * step, inside & (at >= 0) & (at < length)
        rest = count.quotient(rest)
    outer = copy.runs.quotient(rest)
    first, image = (rest - outer * copy.runs.length) * width, copy.groups.quotient(outer)
    first += item % (width // vector) * vector
    channel = (outer - image * copy.groups.length) * copy.channels + first
    source += image * copy.image_step + channel * copy.channel_step
    values = [lang.cast(0, source.dtype)] * vector
    for i in lang.unrolled(vector):
        if inside & (first + i < copy.channels):
            values[i] = source[i * copy.channel_step]
    parts = packed(values)
    (copy.target + item * vector).view(parts[0].dtype).store(parts)


def copying(
    device: Device, jobs: list[tuple[Source, gpu.Operand, gpu.Operand]], width: int, index: DType
) -> Run:
    """The launch that copies the input and the weight, each from an operand to another."""
    copies, vector = [], min(width, VECTOR_BYTES // jobs[0][1].dtype.itemsize)
    for each, source, target in jobs:
        _, groups, runs, *lengths, _ = shape = each.copied(width)
        axes = [
            (divisor(n, index), 1 if a.taps > 1 else a.stride, a.before, a.length, a.step)
            for n, a in zip(lengths, each.axes, strict=True)
        ]
        counts = divisor(runs, index), divisor(groups, index)
        copies.append(
            _Copy(
                source, target, math.prod(shape) // vector, tuple(axes[::-1]), *counts, *each[2:5]
            )
        )
    group = min(GROUP, gpu.limits(device).group)
    groups = ceil_div(sum(copy.count for copy in copies), group)
    return gpu.launch(
        device, copy_operands, groups, group, *copies, index=index, width=width, vector=vector
    )
