"""``segment_sum`` by integer atomics, whose result does not depend on their order.

A *cell* is one real number of the output, so a complex number is two. For floats, one launch finds
the largest exponent of each cell, and the next adds in fixed point below it. A sum has one or two
64-bit *limbs*, each with ``headroom`` spare bits so that no number of rows overflows it.

Where many rows go to few cells, each work-group first adds up in shared memory. It keeps ``copies``
of every cell there, so that neighbouring work-items do not contend.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crosswire import gpu, lang
from crosswire.gpu.common.indices import resolved
from crosswire.gpu.common.nests import Nest, index_dtype, nest
from crosswire.gpu.index.clearing import clearer
from crosswire.gpu.launching import REPORT
from crosswire.gpu.limits import THREADS_PER_UNIT
from crosswire.lang import Pointer, Value
from crosswire.lang.conversions import unsigned
from crosswire.plugin import Call, DType, Kernel, Spec, dtypes
from crosswire.plugin.dtypes import int32, int64, uint32, uint64
from crosswire.plugin.layout import ceil_div, fold, next_power_of_two

GROUP = 512
BATCH = 4
SHARED_LIMBS = 4096
"""The most that a work-group keeps to itself: four such groups fit a multiprocessor of an H200."""
SHARED_SAVING = 8
"""The elements for each cell, in each work-group, from which its own sums are worth the merging."""
MOST_COPIES = 32
"""One for each bank of shared memory."""
LIMB_BITS = 62
UPWARD, DOWNWARD = 1, 2
"""In the place of its sum, a cell that is not finite notes the infinities met. A NaN is both."""


class Terms(NamedTuple):
    """The operands of ``loops`` are ``x``, ``ids``, and the cell within a row of the output."""

    x: Any
    ids: Any
    report: Any
    size: Any
    segments: Any
    width: Any
    loops: Nest

    def each(self, use: Callable[[Value, Value], None]) -> None:
        """Call ``use(term, cell)`` for this work-item's terms."""
        group, loops = lang.group_size(), self.loops
        if self.x.dtype.itemsize <= 4:  # Wider terms would spill.
            lang.keep_resident(THREADS_PER_UNIT // GROUP)
        first, step = lang.group_id() * (group * BATCH), lang.group_count() * (group * BATCH)
        for start in lang.loop(first + lang.local_id(), self.size, step, unroll=1):
            places = [min(start + b * group, self.size - 1) for b in range(BATCH)]
            terms = [self.x[loops.offset(0, place)] for place in places]
            ids = [self.ids[loops.offset(1, place)] for place in places]
            for b in lang.unrolled(BATCH):
                segment, valid = resolved(ids[b], self.segments, self.report)
                if valid & (start + b * group < self.size):
                    term = terms[b].astype(dtypes.widened(self.x.dtype))
                    use(term, segment * self.width + loops.offset(2, places[b]))


class Sums(NamedTuple):
    """The scratch array: the limbs of all cells as pairs of words, and then their exponents."""

    words: Any
    cells: Any
    headroom: Any
    copy_bits: Any
    """The logarithm of the number of copies in shared memory."""

    def exponents(self, limbs: int) -> Any:
        return self.words + self.cells * (2 * limbs)

    def own_copy(self, cell: Value) -> Any:
        return cell.astype(int32) << self.copy_bits | lang.local_id() & (1 << self.copy_bits) - 1

    def scale(self, exponent: Value, dtype: DType) -> Any:
        """The power of two that brings floats of this biased exponent to the top of a limb."""
        return LIMB_BITS - 1 - self.headroom - (exponent.astype(int32) - _bias(dtype))

    def add(self, limb: Any, amount: Value) -> None:
        if lang.target().has("atomic_add", uint64):
            lang.atomic_add(self.words.view(uint64) + limb, amount)
        else:
            _add_by_halves(self.words + 2 * limb, self.words + 2 * limb + 1, amount)


def measure(terms: Terms, sums: Sums, *, limbs: int, room: int) -> None:
    """Find each cell's largest exponent. ``room`` is the number of cells in shared memory, or 0."""
    own, exponents = _cleared(sums, room, 1), sums.exponents(limbs)

    def note(term: Value, cell: Value) -> None:
        bits = term.view(unsigned(term.dtype)) >> np.finfo(term.dtype).nmant
        exponent = bits.astype(uint32) & _not_finite(term.dtype)
        if room:
            lang.atomic_max(own + sums.own_copy(cell), exponent)
        elif exponent > exponents[cell]:
            lang.atomic_max(exponents + cell, exponent)

    terms.each(note)
    if room:
        lang.barrier()
        for slot in range(lang.local_id(), sums.cells << sums.copy_bits, lang.group_size()):
            if own[slot] > exponents[slot >> sums.copy_bits]:
                lang.atomic_max(exponents + (slot >> sums.copy_bits), own[slot])


def accumulate(terms: Terms, sums: Sums, *, limbs: int, room: int) -> None:
    # A limb in shared memory is always two words, as NVIDIA's wider atomic is a loop there.
    own = _cleared(sums, room, 2 * limbs)
    halves = [(own + 2 * limb * room, own + (2 * limb + 1) * room) for limb in range(limbs)]

    def add(term: Value, cell: Value) -> None:
        amounts = [term]
        if term.kind == "f":
            exponent = sums.exponents(limbs)[cell]
            if exponent == _not_finite(term.dtype):
                met = lang.where(term < 0, 0, UPWARD) | lang.where(term > 0, 0, DOWNWARD)
                if not lang.apply("isfinite", term):
                    lang.atomic_or(sums.words + cell * (2 * limbs), met)
                return
            scaled = _times_power_of_two(term, sums.scale(exponent, term.dtype))
            whole = lang.apply("round", scaled)
            rest = _times_power_of_two(scaled - whole, LIMB_BITS - sums.headroom)
            amounts = [whole, lang.apply("round", rest)]
        for limb, (low, high) in enumerate(halves):
            amount = amounts[limb].astype(int64).astype(uint64)
            if room:
                _add_by_halves(low + sums.own_copy(cell), high + sums.own_copy(cell), amount)
            else:
                sums.add(cell * limbs + limb, amount)

    terms.each(add)
    if room:
        lang.barrier()
        for cell in range(lang.local_id(), sums.cells.astype(int32), lang.group_size()):
            for limb, (low, high) in enumerate(halves):
                total = lang.cast(0, uint64)
                for slot in range(cell << sums.copy_bits, cell + 1 << sums.copy_bits):
                    total += high[slot].astype(uint64) << 32 | low[slot]
                if total != 0:
                    sums.add(cell * limbs + limb, total)


def conclude(out: Pointer, sums: Sums, *, limbs: int) -> None:
    cell = lang.group_id() * lang.group_size() + lang.local_id()
    if cell >= sums.cells:
        return
    parts = [sums.words.view(int64)[cell * limbs + limb] for limb in range(limbs)]
    if dtypes.kind(out.dtype) != "f":
        out[cell] = parts[0]
        return
    dtype, exponent = dtypes.widened(out.dtype), sums.exponents(limbs)[cell]
    total = parts[0].astype(dtype)
    if limbs > 1:
        total += _times_power_of_two(parts[1].astype(dtype), sums.headroom - LIMB_BITS)
    total = _times_power_of_two(total, -sums.scale(exponent, dtype))
    for met, value in (UPWARD, np.inf), (DOWNWARD, -np.inf), (UPWARD | DOWNWARD, np.nan):
        total = lang.where((exponent == _not_finite(dtype)) & (parts[0] == met), value, total)
    out[cell] = total


def _cleared(sums: Sums, room: int, planes: int) -> Any:
    """Shared memory of so many planes of ``room`` words, with a zero for each copy of a cell."""
    own = lang.shared(uint32, room * planes)
    if room:
        for slot in range(lang.local_id(), sums.cells << sums.copy_bits, lang.group_size()):
            for plane in lang.unrolled(planes):
                own[plane * room + slot] = 0
        lang.barrier()
    return own


def _add_by_halves(low: Pointer, high: Pointer, amount: Value) -> None:
    """Each carry is seen by the one update that causes it, so the total is exact in any order."""
    lower = amount.astype(uint32)
    carry = lang.atomic_add(low, lower) + lower < lower
    upper = (amount >> 32).astype(uint32) + carry.astype(uint32)
    if upper != 0:
        lang.atomic_add(high, upper)


def _times_power_of_two(x: Value, power: Value) -> Any:
    """In two steps, as the power itself may be out of the dtype's range."""
    for half in power >> 1, power - (power >> 1):
        biased = (half + _bias(x.dtype)).astype(unsigned(x.dtype))
        x *= (biased << np.finfo(x.dtype).nmant).view(x.dtype)
    return x


def _bias(dtype: DType) -> int:
    return int(np.finfo(dtype).maxexp) - 1


def _not_finite(dtype: DType) -> int:
    return 2 * _bias(dtype) + 1


def kernel(call: Call) -> Kernel:
    (x, ids), (out,), device = call.inputs, call.outputs, call.device
    given, result, limits = dtypes.real_of(x.dtype), dtypes.real_of(out.dtype), gpu.limits(device)
    parts, floating = x.itemsize // given.itemsize, dtypes.kind(result) == "f"
    (rows, columns), segments = x.shape, out.shape[0]
    strides = (*[parts * s for s in x.strides], 1), (ids.strides[0], 0, 0), (0, parts, 1)
    loops, cells = fold((rows, columns, parts), strides), out.size * parts
    limbs = 2 if result == dtypes.float64 else 1
    scratch = Spec(device, uint32, (cells * (2 * limbs + floating),))
    index = index_dtype(call) if parts == 1 and scratch.size < 2**30 else int64

    group = min(GROUP, limits.group)
    groups, copies = ceil_div(loops.size, group * BATCH), 1
    room = min(SHARED_LIMBS, limits.shared_bytes // uint64.itemsize) // limbs
    if cells <= room and segments * SHARED_SAVING <= rows:
        copies = min(next_power_of_two(room // cells + 1) // 2, MOST_COPIES)
        groups = min(groups, limits.threads // group, rows // (segments * SHARED_SAVING))
    else:
        room = 0

    values, labels, totals, words = gpu.operands(call, scratch)
    shape = loops.size, segments, columns * parts, nest(loops, index)
    terms = Terms(values.view(given), labels, REPORT, *shape)
    sums = Sums(words, cells, np.int32(rows.bit_length()), np.int32(copies.bit_length() - 1))
    launch = partial(gpu.launch, device, index=index, limbs=limbs)
    stages = (measure, accumulate) if floating else (accumulate,)
    return gpu.kernel(
        "segment_sum, in shared memory" if room else "segment_sum",
        clearer(words, scratch),
        *[launch(stage, groups, group, terms, sums, room=room) for stage in stages],
        launch(conclude, ceil_div(cells, group), group, totals.view(result), sums),
        scratch=(scratch,),
    )
