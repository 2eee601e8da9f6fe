"""One pass over memory: forward transforms of lines that are short enough for a work-group.

It is Stockham's algorithm, which needs no reordering. In each *stage*, a work-item takes a comb of
``radix`` elements, multiplies it by twiddles and transforms it in registers. Between stages the
lines go through shared memory. The first stage reads global memory, and the last writes it.

Neighbouring work-items take neighbours in memory: they go along a line, or else across the lines.
The two ends may differ in this, so a pass transposes for free. A group reads all of its lines
before it writes any, so the source may be the target.

A real line of even length is transformed as half as many complex numbers.
"""

from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest
from crosswire.gpu.fft.butterflies import butterfly, factored
from crosswire.gpu.fft.ends import End, Line
from crosswire.gpu.fft.roots import circle, rotated, scaled, times
from crosswire.lang import Pointer, Value
from crosswire.plugin import Device, DType, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two

Real: TypeAlias = Literal["source", "target", None]
"""The end whose lines are real, while the other has half of their spectrum."""

# These were reasoned from an H200's registers and caches. None is timed.
GROUP = 256
LARGEST_RADIX = {8: 16, 16: 13}
"""By the bytes of a complex number. A comb then takes at most 52 registers."""
MOST_BYTES, USUAL_BYTES = 32 << 10, 16 << 10
"""Of the lines of one work-group."""
SECTOR_BYTES, SHORT_RUN_BYTES, CACHE_LINE_BYTES = 32, 64, 128
"""Neighbours move at least a sector together, and go through shared memory to avoid a short run."""


class Schedule(NamedTuple):
    """What a pass is compiled for, besides the fields of its ends that are None."""

    length: int
    """In complex numbers."""
    radices: tuple[int, ...]
    """A stage of radix 1 only copies."""
    lines: int
    """Of one work-group."""
    along: tuple[bool, bool]
    """For each end, whether neighbours in memory belong to one line."""
    real: Real
    run: int
    """In shared memory, a gap follows this many elements, so that a comb's stores spread out."""
    pitch: int
    """From one line to the next in shared memory."""


def stockham(
    source: End, target: End, loops: Nest, count: Value, *, dtype: DType, schedule: Schedule
) -> None:
    """``loops`` give each line's offsets in both ends, its positions there, and its exponent."""
    n, radices, lines, along, real, run, pitch = schedule
    shared, part = lang.shared(dtype, lines * pitch), dtypes.real_of(dtype)
    top = lang.group_id() * lines

    def located(end: int, line: Value) -> Line:
        number = min(top + line, count - 1)
        return Line(*[loops.offset(k, number) for k in (end, 2 + end, 4)])

    def cell(line: Value, first: Value, i: int) -> Pointer:
        gaps = first // run + i // run if i % run == 0 else (first + i) // run
        return shared + (line * pitch + first + (gaps + i if run <= n else i))

    def load(line: Value, first: Value, comb: range) -> Any:
        whole = located(0, line)
        if real == "source":
            doubled = range(0, 2 * n, 2 * comb.step)
            even, odd = [source.load(whole, 2 * first + k, doubled) for k in (0, 1)]
            return [lang.make_complex(x.real, y.real) for x, y in zip(even, odd, strict=True)]
        if real == "target":
            root = rotated(circle(2 * n, part).root(first), 3, 4)
            mirrored, end = source.reflected(whole, n)
            low, high = source.load(whole, first, comb), mirrored.load(end, first, comb)
            if first == 0:
                low[0], high[0] = [lang.make_complex(z[0].real, 0) for z in (low, high)]
            return [
                x + y + times(x - y, rotated(root, i, 2 * n))
                for i, x, y in zip(comb, low, high, strict=True)
            ]
        return source.load(whole, first, comb)

    # One stage has no barrier, so a spare work-item would read a line while its owner writes it.
    if radices == (n,) and real != "source" and lang.local_id() >= min(lines, count - top):
        return
    done = 1
    for stage, radix in list(enumerate(radices)):
        comb, is_last = range(0, n, n // radix), stage == len(radices) - 1 and real != "source"
        tasks = [
            _task(lang.local_id() + skip, lines, comb.step, along[is_last])
            for skip in range(0, lines * comb.step, lang.group_size())
        ]
        combs = [
            [cell(line, first, i)[0] for i in comb] if stage else load(line, first, comb)
            for line, first, _ in tasks
        ]
        if stage and not is_last:
            lang.barrier()
        for (line, first, exists), given in list(zip(tasks, combs, strict=True)):
            if exists and (not is_last or top + line < count):
                k, values = first % done, given
                if done > 1:
                    twiddles = circle(done * radix, part).powers(radix, k)
                    values = [times(z, w) for z, w in zip(given, twiddles, strict=True)]
                values = butterfly(values)
                if not is_last:
                    for i in lang.unrolled(radix):
                        cell(line, (first - k) * radix + k, i * done)[0] = values[i]
                elif real == "target":
                    target.store_pairs(located(1, line), first, comb, values)
                else:
                    target.store(located(1, line), first, comb, values)
        if not is_last:
            lang.barrier()
        done *= radix

    if real == "source":
        # The transform of even + i * odd elements holds those of each, and they give the whole.
        for number in lang.loop(lang.local_id(), lines * (n // 2 + 1), lang.group_size(), unroll=2):
            line, k = _split(number, lines, n // 2 + 1, along[1])
            if top + line < count:
                x, y = cell(line, k, 0)[0], cell(line, lang.where(k > 0, n - k, 0), 0)[0].conj()
                x, y = scaled(x, 0.5, 0.5), scaled(y, 0.5, 0.5)
                odd = times(rotated(x - y, 1, 4), circle(2 * n, part).root(k))
                target.store(located(1, line), k, range(1), [x + y + odd])
                target.store(located(1, line), n - k, range(1), [(x + y - odd).conj()])


def _split(number: Any, lines: int, each: int, along: bool) -> tuple[Any, Any]:
    """The line, and which of its ``each`` combs, of a work-group's comb of this number."""
    return (number // each, number % each) if along else (number % lines, number // lines)


def _task(number: Value, lines: int, each: int, along: bool) -> tuple[Any, Any, Any]:
    """The same and whether the comb exists. Past the last comb, it gives that one again."""
    if lines * each % lang.group_size() == 0:
        return *_split(number, lines, each, along), True
    return *_split(min(number, lines * each - 1), lines, each, along), number < lines * each


def longest(device: Device, dtype: DType, along: bool) -> int:
    """The most complex numbers in a line, which depends on whether both ends go ``along`` it."""
    limits = gpu.limits(device)
    room = min(MOST_BYTES, next_power_of_two(limits.shared_bytes * 3 // 4 + 1) // 2)
    room = min(room, MOST_BYTES * limits.group // GROUP)
    return room // (dtype.itemsize if along else SECTOR_BYTES)


@lru_cache(maxsize=1024)
def scheduled(
    device: Device, dtype: DType, length: int, along: tuple[bool, bool], real: Real
) -> tuple[Schedule, int]:
    """The schedule and the work-group's size, for a smooth length of at most `longest`."""
    n, size, limits = length // 2 if real else length, dtype.itemsize, gpu.limits(device)
    banks, most = CACHE_LINE_BYTES // size, min(GROUP, limits.group)
    # The first stage stores with a stride of its radix, which needs no gaps if it is odd.
    radices = sorted(factored(n, LARGEST_RADIX[size]), key=lambda r: (r < 16, r % 2 == 0, -r))
    first, widest = radices[0], max(radices)
    run = n + 1 if first % 2 else max(banks, first) if first & first - 1 == 0 else first
    wanted = max(USUAL_BYTES // size // n, 1 if all(along) else banks)
    lines = next_power_of_two(min(wanted, longest(device, dtype, True) // n, most) + 1) // 2
    pitch = n + n // run
    if not all(along) or len(radices) == 1:
        apart = max(1, banks // lines)
        pitch += (apart - pitch) % (2 * apart)
    if along[0] and n // first * size < SHORT_RUN_BYTES:
        radices.insert(0, 1)
    if along[1] and n // radices[-1] * size < SHORT_RUN_BYTES and real != "source":
        radices.append(1)
    combs = lines * n // widest
    group = ceil_div(combs, ceil_div(combs, most) * 32) * 32
    return Schedule(n, tuple(radices), lines, along, real, run, pitch), group
