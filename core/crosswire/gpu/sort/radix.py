"""A stable radix sort of long lines, a byte in each pass, from the lowest.

Only the bytes that a line's range of keys spans get a pass, so small integers take one or two. With
enough lines to fill the device, one work-group sorts each `whole`. Otherwise a line is cut in parts
that meet only between launches: a `survey` finds their ranges, and then for each byte a `census`
counts their digits and a `deal` moves them. Launches past a line's last pass do nothing.

The survey is the first census too. It counts the lowest byte of the keys themselves, and taking the
least key from them only rotates those counts.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire import gpu, lang
from crosswire.gpu.common.extremes import widest
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.sort import tiles
from crosswire.gpu.sort.keys import Order, order_of, unsigned_operands
from crosswire.gpu.sort.passes import DIGIT_BITS, DIGITS, Lines, Part, Pass
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, DType, Kernel, Spec
from crosswire.plugin.dtypes import int32, int64, uint16, uint32, uint64
from crosswire.plugin.layout import ceil_div

# These three were set on an H200, by lines of 2^11 to 2^24 elements.
TEAMS = 16
"""In a work-group whose teams are sub-groups."""
THREADS_PER_UNIT = 1024
"""The work-items on a compute unit, which leaves each enough registers."""
SHORTEST_PART = 4096
"""Elements. Up to twice this, one work-group takes less time than the launches for parts."""

GROUP_WITHOUT_VOTES = 256
"""Each item costs two barriers there, which favours smaller groups. This was not timed."""
LONGEST_PART = 1 << 29
"""Elements, so that the counts of a part have 32 bits."""
BATCH = 8
"""The loads that a work-item keeps in flight while it counts."""
COUNTS_READ = 4
"""The neighbouring counts in one vector load."""


def whole(lines: Lines, *, order: Order) -> None:
    _keep_resident()
    part, counts = lines.own_part(), lang.shared(int32, DIGITS)
    least, most = _surveyed(lines, part, order, counts)
    first = _pass(lines, part, order, least, most, 0)
    for number in lang.loop(0, first.count, unroll=1):
        sweep = first._replace(number=number.astype(int32))
        if number > 0:
            _count_again(sweep, counts)
        tiles.distribute(sweep, tiles.digit_starts(_of_own_digits(sweep, counts)))


def survey(lines: Lines, ranges: Pointer, censuses: Pointer, *, order: Order) -> None:
    counts = lang.shared(int32, DIGITS)
    extremes = _surveyed(lines, lines.own_part(), order, counts)
    if lang.local_id() == 0:
        (ranges + 2 * lang.group_id()).store(extremes)
    _publish(counts, censuses)


def census(
    lines: Lines, ranges: Pointer, censuses: Pointer, number: Value, *, order: Order
) -> None:
    sweep, counts = _surveyed_pass(lines, ranges, order, number), lang.shared(int32, DIGITS)
    if number < sweep.count:
        _count_again(sweep, counts)
        _publish(counts, censuses)


def deal(lines: Lines, ranges: Pointer, censuses: Pointer, number: Value, *, order: Order) -> None:
    _keep_resident()
    sweep = _surveyed_pass(lines, ranges, order, number)
    if number < sweep.count:
        totals, earlier = [_of_own_digits(sweep, sums) for sums in _added_up(sweep, censuses)]
        starts = tiles.digit_starts(totals)
        tiles.distribute(sweep, [a + b for a, b in zip(starts, earlier, strict=True)])


def _keep_resident() -> None:
    lang.keep_resident(THREADS_PER_UNIT // lang.group_size())


def _pass(lines: Lines, part: Part, order: Order, least: Value, most: Value, number: Any) -> Pass:
    highest_bit = 8 * least.dtype.itemsize - 1 - lang.leading_zeros(most - least | 1)
    count = highest_bit // DIGIT_BITS + 1
    return Pass(lines, part, order._replace(flip=lines.flip), least, number, count)


def _surveyed(lines: Lines, part: Part, order: Order, counts: Pointer) -> list[Any]:
    """The least and the greatest key of a part. It also counts their lowest bytes."""
    order = order._replace(flip=lines.flip)
    extremes = [order.key(lines.x[part.offset(part.begin)])] * 2

    def lowest_bytes(places: list[Any]) -> list[Any]:
        keys = [order.key(lines.x[part.offset(place)]) for place in places]
        extremes[:] = widest(extremes, [min(keys), max(keys)])
        return [key.astype(int32) & DIGITS - 1 for key in keys]

    _count(part, counts, lowest_bytes)
    return lang.Team(lang.group_size()).reduce(extremes, widest)


def _surveyed_pass(lines: Lines, ranges: Pointer, order: Order, number: Value) -> Pass:
    part, extremes = lines.own_part(), (ranges + 2 * lang.group_id()).load(2)
    for other in lang.loop(lang.local_id(), lines.parts, lang.group_size(), unroll=1):
        extremes = widest(extremes, (ranges + 2 * (part.first_group + other)).load(2))
    least, most = lang.Team(lang.group_size()).reduce(extremes, widest)
    return _pass(lines, part, order, least, most, number)


def _count_again(sweep: Pass, counts: Pointer) -> None:
    _count(sweep.part, counts, lambda at: [sweep.digit(item) for item in sweep.read_again(at)])


def _count(part: Part, counts: Pointer, digits_at: Callable[[list[Any]], list[Any]]) -> None:
    """Count the digits of a part.

    The first barrier also lets a pass read what the one before it wrote in the same launch.
    """
    item, group = lang.local_id(), lang.group_size()
    for digit in lang.loop(item, DIGITS, group, unroll=1):
        counts[digit] = 0
    lang.barrier()
    for first in lang.loop(part.begin + item, part.end, group * BATCH, unroll=1):
        for k, digit in enumerate(digits_at(part.clamped(first, group, BATCH))):
            if first + k * group < part.end:
                lang.atomic_add(counts + digit, 1)
    lang.barrier()


def _publish(counts: Pointer, censuses: Pointer) -> None:
    for digit in lang.loop(lang.local_id(), DIGITS, lang.group_size(), unroll=1):
        censuses[lang.group_id() * DIGITS + digit] = counts[digit]


def _added_up(sweep: Pass, censuses: Pointer) -> list[Pointer]:
    """How many of each digit the line has, and how many the parts before this one have.

    The work-group reads several parts' counts at a time, and its slices then add theirs in turn.
    """
    readers, dtype = DIGITS // COUNTS_READ, sweep.lines.share.dtype
    own_slice, digit = lang.local_id() // readers, lang.local_id() % readers * COUNTS_READ
    first, slices = sweep.part.first_group, lang.group_size() // readers
    total, earlier = [[lang.cast(0, dtype)] * COUNTS_READ for _ in range(2)]
    for other in lang.loop(first + own_slice, first + sweep.lines.parts, slices, unroll=BATCH):
        for k, count in enumerate((censuses + other * DIGITS + digit).load(COUNTS_READ)):
            total[k] += count
            earlier[k] += lang.where(other < lang.group_id(), count, 0)
    sums = [lang.shared(dtype, DIGITS) for _ in range(2)]
    for turn in lang.loop(0, slices, unroll=1):
        if own_slice == turn:
            for array, own in zip(sums, (total, earlier), strict=True):
                old = (array + digit).load(COUNTS_READ) if turn > 0 else [0] * COUNTS_READ
                (array + digit).store([a + b for a, b in zip(old, own, strict=True)])
        lang.barrier()
    return sums


def _of_own_digits(sweep: Pass, counts: Pointer) -> list[Any]:
    rotation = lang.where(sweep.number == 0, sweep.least.astype(int32) & DIGITS - 1, 0)
    return [counts[digit + rotation & DIGITS - 1] for digit in tiles.own_digits()]


def _group_size(limits: gpu.Limits, word: DType, position: DType, separate: bool) -> int:
    """The largest that fits shared memory, up to the usual size."""
    team, by_votes = tiles.team_size(limits.target), tiles.votes(limits.target)
    group, each = TEAMS * team if by_votes else GROUP_WITHOUT_VOTES, tiles.items_each(separate)
    words = max(each * word.itemsize, 0 if by_votes else DIGITS * uint32.itemsize // team)
    per_item = words + separate * each * position.itemsize + DIGITS * uint16.itemsize // team
    # For each sub-group, the collectives keep a range of keys and two partial sums.
    per_item += ceil_div(2 * uint64.itemsize + 2 * position.itemsize, limits.sub_group)
    books = 4 * DIGITS * position.itemsize
    while group > limits.group or group * per_item + books > limits.shared_bytes:
        group //= 2
    return max(group, DIGITS // COUNTS_READ)


def kernel(call: Call) -> Kernel:
    (x,), axis, device = call.inputs, call.params["axis"], call.device
    length, inner, limits = x.shape[axis], math.prod(x.shape[axis + 1 :]), gpu.limits(device)
    (source, out), (order, flip) = unsigned_operands(call), order_of(call)
    count, position = x.size // length, int32 if length < 2 * LONGEST_PART else int64
    separate = order.positions and x.itemsize + position.itemsize > out.dtype.itemsize
    group = _group_size(limits, out.dtype, position, separate)
    tile = group * tiles.items_each(separate)
    filling = min(limits.threads, limits.units * THREADS_PER_UNIT) // group
    parts = max(1, min(filling // count, length // SHORTEST_PART))
    share = min(tile * ceil_div(length, parts * tile), LONGEST_PART)
    parts = ceil_div(length, share)

    scratch = (
        Spec(device, out.dtype, (x.size,)),
        Spec(device, position, (2 * x.size if separate else 1,)),
        Spec(device, order.key_dtype, (count * parts, 2)),
        Spec(device, int32, (count * parts, DIGITS)),
    )[: 2 if parts == 1 else 4]
    spare, positions, *notes = gpu.operands(call, *scratch)[2:]
    arrays = source, out, spare, positions if separate else None, flip
    lines = Lines(
        *arrays, x.size, length, inner if inner > 1 else None, parts, position.type(share)
    )
    launch = partial(gpu.launch, device, index=index_dtype(call), order=order)
    grid = count * parts, group
    if parts == 1:
        return gpu.kernel("radix", launch(whole, *grid, lines), scratch=scratch)
    launches = [launch(survey, *grid, lines, *notes)]
    for byte in range(x.itemsize):
        stages = (census, deal) if byte else (deal,)
        launches += [launch(stage, *grid, lines, *notes, np.int32(byte)) for stage in stages]
    return gpu.kernel("radix, in parts", *launches, scratch=scratch)
