"""Shapes and strides, reduced to the fewest loops that a kernel must run."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from crosswire.plugin.call import Call, Convert
from crosswire.plugin.failures import out_of_range
from crosswire.plugin.spec import Shape, Spec, row_major

NARROW_REACH = 2**30
"""Below this many elements, 32-bit indices have room for a loop to step past the end."""


class Loops(NamedTuple):
    """Nested loops, outermost first and at least one, with each operand's stride in each."""

    shape: Shape
    strides: tuple[Shape, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def broadcast_strides(spec: Spec, shape: Shape) -> Shape:
    """The strides with which ``spec`` is read as an array of ``shape``."""
    if spec.shape == shape and 1 not in shape:
        return spec.strides
    own = [s if n != 1 else 0 for n, s in zip(spec.shape, spec.strides, strict=True)]
    return (0,) * (len(shape) - len(own)) + tuple(own)


def fold(shape: Shape, strides: Sequence[Shape], axes: Sequence[int] | None = None) -> Loops:
    """Loops over ``axes`` in that order, with those merged that every operand walks as one."""
    if axes is not None and len(axes) == 1 and (length := shape[axes[0]]) != 1:
        return Loops((length,), tuple([(each[axes[0]],) for each in strides]))
    lengths: list[int] = []
    steps: list[Shape] = []
    by_axis = [*zip(*strides, strict=True)] or [()] * len(shape)
    for axis in range(len(shape)) if axes is None else axes:
        length, step = shape[axis], by_axis[axis]
        if length == 1:
            continue
        if steps and steps[-1] == tuple([s * length for s in step]):
            lengths[-1] *= length
            steps[-1] = step
        else:
            lengths.append(length)
            steps.append(step)
    if not lengths:
        return Loops((1,), ((0,),) * len(strides))
    return Loops(tuple(lengths), tuple(zip(*steps, strict=True)))


def restrided(spec: Spec, shape: Shape) -> Shape | None:
    """The strides of the new shape, where each of its axes lies within one evenly spaced run."""
    runs = fold(spec.shape, [spec.strides])
    pending = list(zip(runs.shape, runs.strides[0], strict=True))
    strides, left, stride = [], 1, 0
    for length in reversed(shape):
        if left == 1 and length > 1:
            left, stride = pending.pop()
        if left % length:
            return None
        strides.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(strides))


def memory_order(strides: Shape, axes: Iterable[int]) -> list[int]:
    """The axes from the longest stride to the shortest, with broadcast axes first."""
    order = list(axes)
    if len(order) > 1:
        order.sort(key=lambda axis: -abs(strides[axis]) or -math.inf)
    return order


def fold_program(call: Call) -> tuple[Loops, Loops]:
    """The loops of a call's program: across rows, and along a row (length 1 without reductions).

    The operands are the inputs, the outputs and, if the program has an ``index`` step, that index.
    """
    assert call.program is not None
    shape, operands = call.shape, (*call.inputs, *call.outputs)
    if plain := _plain_rows(call, operands):
        return plain
    strides = [broadcast_strides(spec, shape) for spec in operands]
    if call.program.counts:
        strides.append(row_major(shape))
    along = [call.params["axis"]] if call.program.reduces else []
    others = [axis for axis in range(len(shape)) if axis not in along]
    across = memory_order(strides[len(call.inputs)], others)
    return fold(shape, strides, across), fold(shape, strides, along)


def _plain_rows(call: Call, operands: Sequence[Spec]) -> tuple[Loops, Loops] | None:
    """`fold_program` without a search, for the commonest calls.

    Each operand is dense, and is whole, one value, or one row of a reduction along the last axis.
    """
    assert call.program is not None
    shape, reduces = call.shape, call.program.reduces
    if reduces and call.params["axis"] != len(shape) - 1:
        return None
    size, length = math.prod(shape), shape[-1] if reduces else 1
    if size <= length:
        return None
    step = int(length > 1)
    across: list[Shape] = []
    along: list[Shape] = []
    for spec in operands:
        if not spec.contiguous or (spec.size not in (1, size) and spec.shape != (length,)):
            return None
        across.append((length if spec.size == size else 0,))
        along.append((step if spec.size > 1 else 0,))
    if call.program.counts:
        across.append((length,))
        along.append((step,))
    return Loops((size // length,), tuple(across)), Loops((length,), tuple(along))


def fold_reduction(call: Call) -> tuple[Loops, Loops]:
    """The loops of a reduction: those kept (input and output strides) and those reduced (input).

    Both follow the input's memory, except that ``argmin`` and ``argmax`` reduce in row-major
    order, so that the position in the reduced loops is their result.
    """
    (x,), axes = call.inputs, call.params["axis"]
    if x.contiguous and axes == (x.ndim - 1,) and 1 < (length := x.shape[-1]) < x.size:
        return Loops((x.size // length,), ((length,), (1,))), Loops((length,), ((1,),))
    out = row_major(tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)]))
    kept = memory_order(x.strides, [axis for axis in range(x.ndim) if axis not in axes])
    reduced = axes if call.op.name.startswith("arg") else memory_order(x.strides, axes)
    return fold(x.shape, [x.strides, out], kept), fold(x.shape, [x.strides], reduced)


def densified(call: Call) -> Convert | None:
    """The request for contiguous inputs, unless they all are."""
    dense = tuple([spec.dense() for spec in call.inputs])
    return None if dense == call.inputs else Convert(*dense)


def fits_int32(call: Call) -> bool:
    """Whether 32-bit indices reach every element, with room for a loop to step past the end."""
    reach = math.prod(call.shape)
    for spec in (*call.inputs, *call.outputs):
        if spec.size > reach:
            reach = spec.size
        if not spec.contiguous:
            reach = max(reach, *map(abs, spec.extent))
    return reach < NARROW_REACH


def check_bounds(index: np.ndarray[Any, Any], length: int) -> None:
    """Raise `IndexError` if a host index lies outside an axis of this length."""
    for extreme in (int(index.min()), int(index.max())) if index.size else ():
        if not -length <= extreme < length:
            raise out_of_range(extreme, length)


def ceil_div(a: int, b: int) -> int:
    """How many pieces of ``b`` cover ``a``."""
    return -(-a // b)


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal pieces of at most ``most`` that cover ``count``."""
    return ceil_div(count, ceil_div(count, most))


def round_up(n: int, step: int) -> int:
    """The least multiple of ``step`` that is at least ``n``."""
    return ceil_div(n, step) * step


def next_power_of_two(n: int) -> int:
    """The least power of two that is at least ``n``."""
    return 1 << max(n - 1, 0).bit_length()
