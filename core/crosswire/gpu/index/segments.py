"""``segment_sum`` by integer atomics, whose result does not depend on their order.

A *cell* is one real number of the output, so a complex number is two. For floats, one launch finds
the largest exponent of each cell, and the next adds in fixed point below it. A sum has one or two
64-bit *limbs*, each with ``headroom`` spare bits so that no number of rows overflows it.

Where many rows go to few cells, each work-group first adds up in shared memory. It keeps ``copies``
of every cell there, so that neighbouring work-items do not contend.

Elsewhere each look at a cell is a scattered access, and two launches would make three for a term.
So the first launch adds the *ordinary* terms at once, to sums of their own. These are the terms in
a window of exponents around a sample of ``x``, all of which one fixed point holds exactly.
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
from crosswire.kernels.libm.parts import exact_sum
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
SAMPLES, ABOVE_SAMPLES = 16, 2
"""The window ends this many powers of two above the largest of so many terms."""
ORDINARY_SAVING = 2
"""The rows for each segment from which a second set of sums is worth clearing and reading."""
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

    def term(self, place: Any) -> Any:
        return self.x[self.loops.offset(0, place)].astype(dtypes.widened(self.x.dtype))

    def each(
        self, use: Callable[[Value, Value], None], wanted: Callable[[Value], Any] = lambda _: True
    ) -> None:
        """Call ``use(term, cell)`` for those of this work-item's terms that are wanted."""
        group, loops = lang.group_size(), self.loops
        if self.x.dtype.itemsize <= 4:  # Wider terms would spill.
            lang.keep_resident(THREADS_PER_UNIT // GROUP)
        first, step = lang.group_id() * (group * BATCH), lang.group_count() * (group * BATCH)
        for start in lang.loop(first + lang.local_id(), self.size, step, unroll=1):
            places = [min(start + b * group, self.size - 1) for b in range(BATCH)]
            terms = [self.term(place) for place in places]
            none = lang.cast(0, self.ids.dtype)
            ids = [
                self.ids[loops.offset(1, place)] if wanted(term) else none
                for term, place in zip(terms, places, strict=True)
            ]
            for b in lang.unrolled(BATCH):
                segment, valid = resolved(ids[b], self.segments, self.report)
                if valid & (start + b * group < self.size) & wanted(terms[b]):
                    use(terms[b], segment * self.width + loops.offset(2, places[b]))


class Sums(NamedTuple):
    """The limbs of all cells as pairs of words, and then their exponents.

    The sums of ordinary terms have one exponent for all cells, which is the top of the window.
    """

    scratch: Any
    start: Any
    cells: Any
    headroom: Any
    copy_bits: Any
    """The logarithm of the number of copies in shared memory."""

    @property
    def words(self) -> Any:
        return self.scratch + self.start

    def exponents(self, limbs: int) -> Any:
        return self.words + self.cells * (2 * limbs)

    def own_copy(self, cell: Value) -> Any:
        return cell.astype(int32) << self.copy_bits | lang.local_id() & (1 << self.copy_bits) - 1

    def scale(self, exponent: Value, dtype: DType) -> Any:
        """The power of two that brings floats of this biased exponent to the top of a limb."""
        return LIMB_BITS - 1 - self.headroom - (exponent.astype(int32) - _bias(dtype))

    def holds_exactly(self, term: Value, exponent: Value, limbs: int) -> Any:
        """Whether a term fits the fixed point of an exponent, with all its bits."""
        below = exponent.astype(int32) - _exponent(term).astype(int32)
        spare = limbs * (LIMB_BITS - self.headroom) - 1 - np.finfo(term.dtype).nmant
        return (below >= 0) & (below <= spare)

    def amounts(self, term: Value, exponent: Value) -> list[Any]:
        """What a float adds to each limb."""
        scaled = _times_power_of_two(term, self.scale(exponent, term.dtype))
        whole = lang.apply("round", scaled)
        rest = _times_power_of_two(scaled - whole, LIMB_BITS - self.headroom)
        return [whole, lang.apply("round", rest)]

    def add(self, limb: Any, amount: Value) -> None:
        if lang.target().has("atomic_add", uint64):
            lang.atomic_add(self.words.view(uint64) + limb, amount)
        else:
            _add_by_halves(self.words + 2 * limb, self.words + 2 * limb + 1, amount)

    def limb(self, number: Any) -> Any:
        return self.words.view(int64)[number]

    def floats(self, cell: Value, exponent: Value, dtype: DType, limbs: int) -> list[Any]:
        """Two for each limb, which add up to a cell's sum with twice the bits of one."""
        found = []
        for limb in lang.unrolled(limbs):
            whole = self.limb(cell * limbs + limb)
            for part in whole, whole - whole.astype(dtype).astype(int64):
                value = _times_power_of_two(part.astype(dtype), limb * (self.headroom - LIMB_BITS))
                found.append(_times_power_of_two(value, -self.scale(exponent, dtype)))
        return found


def measure(terms: Terms, sums: Sums, ordinary: Sums | None, *, limbs: int, room: int) -> None:
    """Add the ordinary terms, and find the largest exponent among each cell's others.

    ``room`` is the number of cells in shared memory, or 0.
    """
    own, exponents = _cleared(sums, room, 1), sums.exponents(limbs)
    if ordinary is not None:
        top = _top_of_window(terms, sums)
        if (lang.group_id() == 0) & (lang.local_id() == 0):
            ordinary.exponents(limbs)[0] = top

    def note(term: Value, cell: Value) -> None:
        exponent = _exponent(term)
        if room:
            lang.atomic_max(own + sums.own_copy(cell), exponent)
        elif ordinary is not None and ordinary.holds_exactly(term, top, limbs):
            for limb, amount in enumerate(ordinary.amounts(term, top)[:limbs]):
                ordinary.add(cell * limbs + limb, amount.astype(int64).astype(uint64))
        elif exponent > 0 and exponent > exponents[cell]:
            lang.atomic_max(exponents + cell, exponent)

    terms.each(note)
    if room:
        lang.barrier()
        for cell in range(lang.local_id(), sums.cells.astype(int32), lang.group_size()):
            largest = lang.cast(0, uint32)
            for slot in range(cell << sums.copy_bits, cell + 1 << sums.copy_bits):
                largest = max(largest, own[slot])
            if largest > exponents[cell]:
                lang.atomic_max(exponents + cell, largest)


def accumulate(terms: Terms, sums: Sums, ordinary: Sums | None, *, limbs: int, room: int) -> None:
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
            amounts = sums.amounts(term, exponent)
        for limb, (low, high) in enumerate(halves):
            amount = amounts[limb].astype(int64).astype(uint64)
            if room:
                _add_by_halves(low + sums.own_copy(cell), high + sums.own_copy(cell), amount)
            else:
                sums.add(cell * limbs + limb, amount)

    if ordinary is None:
        terms.each(add)
    else:
        top = ordinary.exponents(limbs)[0]
        terms.each(add, lambda term: (term != 0) & ~ordinary.holds_exactly(term, top, limbs))
    if room:
        lang.barrier()
        for cell in range(lang.local_id(), sums.cells.astype(int32), lang.group_size()):
            for limb, (low, high) in enumerate(halves):
                total = lang.cast(0, uint64)
                for slot in range(cell << sums.copy_bits, cell + 1 << sums.copy_bits):
                    total += high[slot].astype(uint64) << 32 | low[slot]
                if total != 0:
                    sums.add(cell * limbs + limb, total)


def conclude(out: Pointer, sums: Sums, ordinary: Sums | None, *, limbs: int) -> None:
    cell = lang.group_id() * lang.group_size() + lang.local_id()
    if cell >= sums.cells:
        return
    first = sums.limb(cell * limbs)
    if dtypes.kind(out.dtype) != "f":
        out[cell] = first
        return
    dtype, exponent = dtypes.widened(out.dtype), sums.exponents(limbs)[cell]
    parts = sums.floats(cell, exponent, dtype, limbs)
    if ordinary is not None:
        parts += ordinary.floats(cell, ordinary.exponents(limbs)[0], dtype, limbs)
    total = _compensated_sum(parts)
    for met, value in (UPWARD, np.inf), (DOWNWARD, -np.inf), (UPWARD | DOWNWARD, np.nan):
        total = lang.where((exponent == _not_finite(dtype)) & (first == met), value, total)
    out[cell] = total


def _compensated_sum(parts: list[Any]) -> Any:
    """Each addition's exact error is kept apart, and these are added last."""
    total, errors = parts[0], []
    for part in parts[1:]:
        total, error = exact_sum(total, part)
        errors.append(error)
    return lang.where(lang.apply("isfinite", total), total + sum(errors), total)


def _top_of_window(terms: Terms, sums: Sums) -> Any:
    """A biased exponent, which is so low that no sum of ordinary terms overflows."""
    samples = [terms.term(k * (terms.size // SAMPLES)) for k in range(SAMPLES)]
    largest = max([_exponent(sample) for sample in samples]).astype(int32)
    highest = 2 * _bias(samples[0].dtype) - 1 - sums.headroom
    return min(largest + ABOVE_SAMPLES, highest).astype(uint32)


def _exponent(x: Value) -> Any:
    """With its bias."""
    bits = x.view(unsigned(x.dtype)) >> np.finfo(x.dtype).nmant
    return bits.astype(uint32) & _not_finite(x.dtype)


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

    group = min(GROUP, limits.group)
    groups, copies = ceil_div(loops.size, group * BATCH), 1
    room = min(SHARED_LIMBS, limits.shared_bytes // uint64.itemsize) // limbs
    if cells <= room and segments * SHARED_SAVING <= rows:
        copies = min(next_power_of_two(room // cells + 1) // 2, MOST_COPIES)
        groups = min(groups, limits.threads // group, rows // (segments * SHARED_SAVING))
    else:
        room = 0
    has_ordinary = floating and not room and segments * ORDINARY_SAVING <= rows
    if has_ordinary:  # Each work-item reads the samples, so it is given many terms.
        groups = min(groups, limits.threads // group)

    before = (cells * limbs + 1) * 2 * has_ordinary
    scratch = Spec(device, uint32, (before + cells * (2 * limbs + floating),))
    index = index_dtype(call) if parts == 1 and scratch.size < 2**30 else int64
    values, labels, totals, words = gpu.operands(call, scratch)
    shape = loops.size, segments, columns * parts, nest(loops, index)
    terms = Terms(values.view(given), labels, REPORT, *shape)
    facts = cells, np.int32(rows.bit_length()), np.int32(copies.bit_length() - 1)
    sums = Sums(words, before, *facts), Sums(words, 0, *facts) if has_ordinary else None
    launch = partial(gpu.launch, device, index=index, limbs=limbs)
    stages = (measure, accumulate) if floating else (accumulate,)
    return gpu.kernel(
        "segment_sum, in shared memory" if room else "segment_sum",
        clearer(words, scratch),
        *[launch(stage, groups, group, terms, *sums, room=room) for stage in stages],
        launch(conclude, ceil_div(cells, group), group, totals.view(result), *sums),
        scratch=(scratch,),
    )
