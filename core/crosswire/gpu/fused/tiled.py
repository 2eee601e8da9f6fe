"""Programs without reductions, where some inputs lie across the output's memory order.

A work-group reads a ``tall`` by ``wide`` tile of each such input along that input's own rows, and
transposes it in shared memory. All its loads come before its stores, and no two groups share an
element, so an output may be one of the inputs that are not transposed.
"""

from functools import partial
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest, index_dtype, nest
from crosswire.gpu.common.steps import evaluate
from crosswire.gpu.common.vectors import WORD_BYTES, as_stored, unpacked
from crosswire.gpu.fused.sizes import most_unrolled
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.lang import Pointer
from crosswire.plugin import Call, Kernel, Program, Shape
from crosswire.plugin.layout import Loops, ceil_div, next_power_of_two
from crosswire.plugin.spec import row_major

# The sizes were set by transposed copies and sums of 2^24 values on an H200.
GROUP = 512
TILE_SIDE = 64
TILE_BYTES = 16 << 10
"""The most that the tiles of all the inputs hold together."""
MOST_HELD = TILE_SIDE**2 // GROUP
"""The elements of a tile that one work-item takes."""
SHORTEST_ROW = 16
CACHED_SPAN = 2048
"""Elements within which the first-level cache transposes an input as well as shared memory does."""


class Plane(NamedTuple):
    """The two loops that tiles cut: x is the output's innermost, and y that of the inputs."""

    width: Any
    height: Any
    strides: tuple[tuple[Any, Any], ...]
    """Of each operand, in x and in y."""
    across: Divisor
    down: Divisor
    """The numbers of tiles."""


def tiled(
    operands: list[Any],
    plane: Plane,
    outer: Nest,
    *,
    program: Program,
    transposed: tuple[int, ...],
    tall: int,
    wide: int,
) -> None:
    group, count = lang.group_size(), len(program.inputs)
    band = plane.across.quotient(lang.group_id())
    slab = plane.down.quotient(band)
    left = (lang.group_id() - band * plane.across.length) * wide
    top = (band - slab * plane.down.length) * tall
    held = lang.unrolled(tall * wide // group)

    def spot(e: int, downward: bool) -> tuple[Any, Any, int, int]:
        """Where element ``e`` lies in the tile: the work-item's x and y, and constants to add."""
        side = tall if downward else wide
        slow, fast = divmod(lang.local_id(), side)
        more_slow, more_fast = divmod(e * group, side)
        return (
            (slow, fast, more_slow, more_fast) if downward else (fast, slow, more_fast, more_slow)
        )

    def is_inside(e: int, downward: bool = False) -> Any:
        x, y, dx, dy = spot(e, downward)
        return (dx < plane.width - left - x) & (dy < plane.height - top - y)

    def offsets(k: int, downward: bool = False) -> list[Any]:
        (x, y, _, _), (in_x, in_y) = spot(0, downward), plane.strides[k]
        corner = outer.offset(k, slab) + (left + x) * in_x + (top + y) * in_y
        steps = [spot(e, downward)[2:] for e in held]
        return [corner + (dx * in_x + dy * in_y) for dx, dy in steps]

    def fetch(k: int) -> list[Any]:
        given, down = as_stored(operands[k]), k in transposed
        zero, places = lang.cast(0, given.dtype), offsets(k, down)
        return [given[places[e]] if is_inside(e, down) else zero for e in held]

    def in_tile(k: int, e: int, downward: bool = False) -> Any:
        x, y, dx, dy = spot(e, downward)
        pitch = _pitch(tall, operands[k].dtype.itemsize)
        return x * pitch + y + (dx * pitch + dy)

    def position(e: int) -> Any:
        return stores[len(operands)][e]

    loaded = {k: fetch(k) for k in range(count) if isinstance(operands[k], Pointer)}
    tiles = {
        k: lang.shared(loaded[k][0].dtype, wide * _pitch(tall, operands[k].dtype.itemsize))
        for k in transposed
    }
    for k in transposed:
        for e in held:
            tiles[k][in_tile(k, e, True)] = loaded[k][e]
    lang.barrier()
    for k in transposed:
        loaded[k] = [tiles[k][in_tile(k, e)] for e in held]
    stores = {k: offsets(k) for k in lang.unrolled(count, len(plane.strides))}
    for e in held:
        if is_inside(e):
            inputs = {
                k: unpacked([loaded[k][e]], program.inputs[k], 1)[0] if k in loaded else operands[k]
                for k in range(count)
            }
            values = evaluate(program, program.outputs, inputs, partial(position, e))
            for k, number in enumerate(program.outputs, count):
                operands[k][stores[k][e]] = values[number]


def kernel(call: Call, loops: Loops) -> Kernel | None:
    """The kernel for a call with these loops, if one of its inputs needs transposing."""
    program, shape, last = call.program, loops.shape, len(loops.shape) - 1
    assert program is not None
    if last == 0 or shape[-1] < SHORTEST_ROW:
        return None
    fastest = [_fastest_loop(strides) for strides in loops.strides[: len(call.inputs)]]
    axis = min(fastest, default=last)
    if axis == last or row_major(shape)[axis] * shape[axis] <= CACHED_SPAN:
        return None
    transposed = tuple([k for k, own in enumerate(fastest) if own == axis])
    group = min(GROUP, gpu.limits(call.device).group)
    if not (tile := _tile(call, transposed, group, shape[axis], shape[-1])):
        return None
    (tall, wide), index = tile, index_dtype(call)
    across, down = ceil_div(shape[-1], wide), ceil_div(shape[axis], tall)
    strides = tuple([(own[-1], own[axis]) for own in loops.strides])
    outer = _without(loops, axis)
    run = gpu.launch(
        call.device,
        tiled,
        outer.size * down * across,
        group,
        gpu.operands(call),
        Plane(shape[-1], shape[axis], strides, divisor(across, index), divisor(down, index)),
        nest(outer, index),
        index=index,
        program=program,
        transposed=transposed,
        tall=tall,
        wide=wide,
    )
    return gpu.kernel("elementwise, tiled", run)


def _tile(
    call: Call, transposed: tuple[int, ...], group: int, height: int, width: int
) -> tuple[int, int] | None:
    """The largest tile that fits, as square as the two loops allow."""
    assert call.program is not None
    each = sum([spec.itemsize for spec in call.inputs if not spec.scalar])
    most = most_unrolled(call.program)
    held = MOST_HELD if most >= MOST_HELD else max(most // 2, 1)
    area = min(next_power_of_two(TILE_BYTES // each + 1) // 2, held * group)
    sizes = [call.inputs[k].itemsize for k in transposed]
    while area >= group:
        side = TILE_SIDE if 2 * area >= TILE_SIDE**2 else TILE_SIDE // 2
        tall = min(next_power_of_two(height), area // min(next_power_of_two(width), side))
        room = area // tall * sum([_pitch(tall, size) * size for size in sizes])
        if room <= gpu.limits(call.device).shared_bytes:
            return tall, area // tall
        area //= 2
    return None


def _pitch(tall: int, itemsize: int) -> int:
    """A column of a tile is padded by a word or more, so that a row's elements share no bank."""
    return tall + max(WORD_BYTES // itemsize, 1)


def _fastest_loop(strides: Shape) -> int:
    """Where an operand's neighbours lie. One that the innermost loop repeats stays as it is."""
    if not strides[-1]:
        return len(strides) - 1
    return min((i for i, s in enumerate(strides) if s), key=lambda i: (abs(strides[i]), -i))


def _without(loops: Loops, axis: int) -> Loops:
    """The loops around the plane of this one and the innermost."""
    if len(loops.shape) == 2:
        return Loops((1,), ((0,),) * len(loops.strides))
    shape, *strides = [(*own[:axis], *own[axis + 1 : -1]) for own in (loops.shape, *loops.strides)]
    return Loops(shape, tuple(strides))
