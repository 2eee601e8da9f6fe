"""Which calls ``attention.cu`` takes, and how it cuts them. An H200 set the constants."""

import math
from itertools import product
from typing import NamedTuple

from crosswire.gpu.nn.launches import has_own_lengths, rows_of
from crosswire.plugin import Call, Spec, dtypes
from crosswire.plugin.attention import (
    PLAIN,
    inputs_of,
    likely_keys,
    most_keys,
    options_of,
)
from crosswire.plugin.layout import broadcast_strides, ceil_div
from crosswire_cuda.device.hopper import LINE_BYTES
from crosswire_cuda.nn import planes

ROWS = 64
"""Of a consumer."""
WIDEST, WIDEST_SUMS = 512, 256
"""Wider queries would not fit in shared memory, and wider sums not in registers."""
SHORTEST_RUN = 16
"""The fewest keys of a page that one copy takes."""
EARLIER_KEYS = 4096
"""What a paged prompt is taken to follow, as neither its table nor its pool tells."""
NARROW = 64
"""Up to this width, there are registers for three consumers."""
LONGEST = 1 << 24
"""The most keys. With more, their numbers could overflow when they are dealt out."""
MOST_DEALT = 512
"""The sequences among which shares can be dealt out. Each takes two bytes of shared memory."""
BARRIER_BYTES = 2048
SLOTS = ((2, 4, 4), (2, 3, 3), (2, 2, 2), (1, 2, 2), (1, 2, 1))
"""Those for queries, for keys and for values, in order of preference."""

FEW_KEYS = 64
"""Up to here, for one consumer's rows, the shared kernel's smaller tiles are quicker."""
FEW_ROWS, FEW_HEADS = 16, 32
"""Up to here in both, as in decoding one sequence, the shared kernel saves a launch."""
FEWEST_OPERATIONS_IN_PLANES = 5 * 10**8
"""With fewer, or with one consumer's rows, writing planes takes longer than the pipeline saves."""
FEWEST_WAVES_OF_HALVES = 0.5
"""Halves cannot split their keys, so with fewer tiles the shared kernel fills the card better."""
SHORT = 160
"""Up to so many keys, a sub-group has registers for all its float32 scores."""
SHORTEST_SHARE = 2
"""The fewest steps for which a sequence is dealt a share."""

STEP_TIMES = {1: 0.75, 2: 1.0, 3: 1.27}
"""For each number of consumers. The times below are in steps too."""
TILE_TIME, SHARE_TIME, JOIN_TIME = 0.6, 0.5, 2.0
SPLIT_WAVES, DECODING_WAVES = 2, 5
"""The most shares for each multiprocessor, of many rows and of few. Each writes its rows in
float32, which is wasted where little of a cache is in use."""


class Cut(NamedTuple):
    """How a call's work is cut into tiles."""

    consumers: int
    packed: int
    """The query heads that a tile holds. They share a head of the keys."""
    shares: int = 1
    """The parts into which each tile's keys are cut, or else the halves of its values."""

    @property
    def each(self) -> int:
        """The tokens of a consumer."""
        return ROWS // self.packed

    def stacks(self, call: Call) -> tuple[int, int]:
        """The number of stacks, and the tiles in each."""
        batch, heads, tokens, _ = call.inputs[0].shape
        return batch * heads // self.packed, ceil_div(tokens, self.consumers * self.each)

    def tiles(self, call: Call) -> int:
        """Each share counts as one."""
        stacks, height = self.stacks(call)
        return stacks * height * self.shares


class Plan(NamedTuple):
    cut: Cut
    keys: int
    """Those of a step."""
    staged: bool
    """Whether the copy engine brings the mask."""
    query_slots: int
    slots: int
    value_slots: int

    def run(self, call: Call) -> int:
        """The keys of one copy."""
        given = inputs_of(call)
        return self.keys if given.pages is None else math.gcd(self.keys, given.k.shape[2])

    def shared_bytes(self, call: Call) -> int:
        q, k, v = (_line_bytes(x.shape[3] * x.itemsize) for x in planes.operands(call))
        entries = _line_bytes(self.keys * call.inputs[-1].itemsize) * self.staged
        rows = self.cut.consumers * ROWS
        rings = self.query_slots * rows * q + self.slots * (self.keys * k + rows * entries)
        return rings + self.value_slots * self.keys * v // planes.halves(call) + BARRIER_BYTES


def plan(call: Call) -> Plan | None:
    """None for a call that the shared kernels should have."""
    if not _is_possible(call) or not _is_worthwhile(call):
        return None
    _, k, v, _, mask, *_ = inputs_of(call)
    masks, window = [] if mask is None else [mask], options_of(call).window
    is_16_bit, width = planes.count(call) == 1, max(k.shape[3], v.shape[3])
    staged = is_16_bit and any(varies_by_row(x) and planes.is_mappable(x) for x in masks)
    sizes = (128, 96, 64)[(width > 128) + (width > 192) :] if is_16_bit else (64, 48, 32)
    sizes = (32,) if width > WIDEST_SUMS else sizes
    most_consumers = 3 if is_16_bit and width <= NARROW and not masks else 2
    for consumers, keys in product((most_consumers, 1), sizes):
        cut = _quickest_cut(call, keys, consumers)
        for slots in SLOTS:
            found = Plan(cut, keys, staged, *slots)
            suits = not 0 < window < found.run(call)
            if suits and found.shared_bytes(call) <= call.device.info.local_memory:
                return found
    return None


def is_short(call: Call) -> bool:
    """Whether it is for the kernel that splits float32 into planes as it goes."""
    widths = [x.shape[3] for x in call.inputs[1:3]]
    if planes.count(call) == 1 or rows_of(call) <= FEW_ROWS or max(widths) > WIDEST_SUMS:
        return False
    is_worthwhile = (
        min(widths) > planes.WIDEST_HALF or call.operations >= FEWEST_OPERATIONS_IN_PLANES
    )
    return is_worthwhile and most_keys(inputs_of(call)) <= SHORT


def dealt_places(call: Call, cut: Cut) -> int:
    """The shares that are dealt out among the sequences, or 0 if they all have the same."""
    batch, (stacks, height) = call.inputs[0].shape[0], cut.stacks(call)
    units = call.device.info.compute_units
    # Where blocks take several tiles, smaller ones leave less for the end.
    places = (units if stacks <= units else 2 * units) // (stacks // batch)
    suits = has_own_lengths(call) and batch <= MOST_DEALT and height == 1 and places > 1
    return places if suits and _may_split(call, cut.consumers) else 0


def _may_split(call: Call, consumers: int) -> bool:
    return consumers < 3 and planes.halves(call) == 1 and call.inputs[2].shape[3] % 8 == 0


def varies_by_row(mask: Spec) -> bool:
    return any(broadcast_strides(mask, mask.shape)[1:3])


def expected_keys(call: Call) -> int:
    """Those that a sequence's tokens see between them."""
    given, keys = inputs_of(call), likely_keys(call)
    return keys if given.pages is None else min(keys, int(given.q.shape[2]) + EARLIER_KEYS)


def _quickest_cut(call: Call, keys: int, most_consumers: int) -> Cut:
    (_, heads, tokens, _), kv_heads = call.inputs[0].shape, call.inputs[1].shape[1]
    grouped, units = heads // kv_heads, call.device.info.compute_units
    packings = [n for n in range(min(grouped, ROWS), 0, -1) if grouped % n == 0]
    longest, halves = ceil_div(expected_keys(call), keys), planes.halves(call)
    mean = max(1, longest - call.params["causal"] * tokens / keys / 2)
    if window := options_of(call).window:
        longest = min(longest, ceil_div(window + ROWS, keys))
        mean = min(mean, longest)

    def time(cut: Cut) -> float:
        splits, waves = cut.shares // halves, ceil_div(cut.tiles(call), units)
        extra = TILE_TIME + SHARE_TIME * (splits > 1)
        steps = max(ceil_div(longest, splits) + extra, waves * (mean / splits + extra))
        return steps * STEP_TIMES[cut.consumers] + JOIN_TIME * (splits > 1)

    cuts, most_shares = [], units * (SPLIT_WAVES if rows_of(call) > ROWS else DECODING_WAVES)
    for consumers in range(1, most_consumers + 1):
        cuts.append(min([Cut(consumers, n, halves) for n in packings], key=lambda c: c.tiles(call)))
        if _may_split(call, consumers):
            most = min(longest, most_shares // cuts[-1].tiles(call))
            cuts += [cuts[-1]._replace(shares=n) for n in range(2, most + 1)]
    return min(cuts, key=time)


def _line_bytes(nbytes: int) -> int:
    return ceil_div(nbytes, LINE_BYTES) * LINE_BYTES


def _is_possible(call: Call) -> bool:
    (q, k, v, _, mask, sinks, pages), options = inputs_of(call), options_of(call)
    # Halves that are read where they are must start at a panel.
    widest, unit = (WIDEST, planes.PANEL) if planes.count(call) == 1 else (WIDEST_SUMS, 1)
    return (
        call.outputs[0].dtype in (*dtypes.HALVES, dtypes.float32)
        and all(2.0**-126 < x < 2.0**126 for x in (options.scale, options.softcap or 1))
        and max(k.shape[3], v.shape[3]) <= widest
        and (planes.halves(call) == 1 or v.shape[3] % (2 * unit) == 0)
        and (mask is None or (mask.strides[3] == 1 and call.op.name == PLAIN))
        and all(x is None or x.dtype != dtypes.float64 for x in (mask, sinks))
        and (pages is None or (k.shape[2] % SHORTEST_RUN == 0 and not planes.are_needed(call)))
        and (pages is None or max(map(abs, pages.extent)) < 2**31)
        and most_keys(inputs_of(call)) <= LONGEST
        and 0 < q.size // q.shape[3] < 2**31
    )


def _is_worthwhile(call: Call) -> bool:
    given, keys, rows = inputs_of(call), likely_keys(call), rows_of(call)
    batch, kv_heads = given.q.shape[0], given.k.shape[1]
    if given.pages is not None and rows <= FEW_ROWS and given.k.shape[3] <= NARROW:
        return False  # One thread cannot issue such small copies quickly enough.
    if planes.are_needed(call) and (
        rows <= ROWS
        or call.operations < FEWEST_OPERATIONS_IN_PLANES
        or any(x.repeats for x in call.inputs[:3])  # Planes would hold each repetition.
    ):
        return False
    halves, units = planes.halves(call), call.device.info.compute_units
    is_sparse = Cut(1, 1, halves).tiles(call) < FEWEST_WAVES_OF_HALVES * units
    if halves > 1 and (is_sparse or rows <= FEW_ROWS):
        return False
    return rows > ROWS or (keys > FEW_KEYS and (rows > FEW_ROWS or batch * kv_heads > FEW_HEADS))
