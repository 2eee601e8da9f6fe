"""The heart of the radix sort: a work-group moves the items of its part to their places.

It orders one tile at a time in shared memory, so that the items of a digit go out as neighbours.
For that, a *team* of up to 32 work-items takes a run of the tile, and ranks its items among those
of the same digit. A team is a sub-group that votes on each bit of the digit. Without votes, its
members set their bits in a word of shared memory for the digit, between barriers. Past the end of
the part a team takes the last digit, which leaves those items at the end of the tile.
"""

from functools import reduce
from operator import add, and_
from typing import Any

from crosswire import lang
from crosswire.gpu.sort.passes import DIGIT_BITS, DIGITS, Pass
from crosswire.lang import Pointer, Value
from crosswire.lang.ir import Target
from crosswire.plugin.dtypes import int32, uint16, uint32

WIDEST_TEAM = 32
"""A vote has a bit for each member."""
NARROWEST_VOTE = 8
"""Each team has a counter for each digit, and narrower ones would do little but clear and add up
those. This was chosen by reasoning."""


def votes(target: Target) -> bool:
    """Whether teams are sub-groups."""
    return NARROWEST_VOTE <= target.sub_group <= WIDEST_TEAM


def team_size(target: Target) -> int:
    return target.sub_group if votes(target) else WIDEST_TEAM


def items_each(separate_positions: bool) -> int:
    """The items that a work-item holds in registers."""
    return 4 if separate_positions else 8


def own_digits() -> list[Any]:
    """The digits whose books this work-item keeps. In a large group, some are `DIGITS` or more."""
    count = max(1, DIGITS // lang.group_size())
    return [lang.local_id() * count + k for k in range(count)]


def digit_starts(totals: list[Any]) -> list[Any]:
    """Where each of `own_digits` begins, given how many items have it."""
    zero, team = lang.cast(0, totals[0].dtype), lang.Team(min(lang.group_size(), DIGITS))
    before, _ = team.scan(sum(totals), zero, add)
    return [before + sum(totals[:k]) for k in range(len(totals))]


def distribute(sweep: Pass, cursors: list[Any]) -> None:
    """``cursors`` are the positions in the line where the part's items of `own_digits` go."""
    lines, part, group, item = sweep.lines, sweep.part, lang.group_size(), lang.local_id()
    size, each = team_size(lang.target()), items_each(lines.positions is not None)
    tile, teams, team = group * each, group // size, item // size
    # Without votes, the teams' masks borrow the memory of the words.
    mask_bytes = 0 if votes(lang.target()) else teams * DIGITS * uint32.itemsize
    staged = [lang.shared(lines.out.dtype, max(tile, mask_bytes // lines.out.dtype.itemsize))]
    if lines.positions is not None:
        staged.append(lang.shared(lines.share.dtype, tile))
    counts, shifts = lang.shared(uint16, teams * DIGITS), lang.shared(lines.share.dtype, DIGITS)
    own_counts, masks = counts + team * DIGITS, staged[0].view(uint32) + team * DIGITS
    first = team * (size * each) + item % size

    # A tile is read during the turn before its own, to hide the wait. The first turn only reads.
    items = [[lang.cast(0, array.dtype) for array in staged] for _ in range(each)]
    for start in lang.loop(part.begin - tile, part.end, tile, unroll=1):
        held = lang.cast(min(part.end - start, tile), int32)
        if start >= part.begin:
            digits = [
                lang.where(k * size < held - first, sweep.digit(items[k]), DIGITS - 1)
                for k in range(each)
            ]
            marks = _marks(digits, own_counts, masks)
            lang.barrier()
            cursors = _lay_out(counts, teams, cursors, shifts)
            lang.barrier()
            for mark, numbers in zip(marks, items, strict=True):
                slot = own_counts[mark & DIGITS - 1] + (mark >> DIGIT_BITS)
                for array, number in zip(staged, numbers, strict=True):
                    array[slot] = number
        if start + tile < part.end:
            items = sweep.read(part.clamped(start + tile + first, size, each))
        lang.barrier()
        left = lang.where(start >= part.begin, held - item, 0)
        for k in lang.unrolled(0, tile, group):
            if k < left:
                numbers = [array[k + item] for array in staged]
                sweep.write(shifts[sweep.digit(numbers)] + item + k, numbers)


def _marks(digits: list[Any], counts: Pointer, masks: Pointer) -> list[Any]:
    """Each digit, and above it how many of the team's earlier items have it too.

    It leaves in ``counts`` how many the team has of each.
    """
    by_votes, size = votes(lang.target()), team_size(lang.target())
    meet = lang.sub_group_barrier if by_votes else lang.barrier
    lane = lang.local_id() % size
    own_bit = lang.cast(1, uint32) << lane.astype(uint32)
    if not by_votes:
        lang.barrier()
    for k in lang.unrolled(0, DIGITS, size):
        counts[k + lane] = 0
        if not by_votes:
            masks[k + lane] = 0
    meet()
    marks = []
    for digit in digits:
        peers = _voters(digit) if by_votes else _signers(masks + digit, own_bit)
        before, ahead = counts[digit].astype(int32), lang.count_ones(peers & own_bit - 1)
        meet()
        if ahead == 0:
            counts[digit] = before + lang.count_ones(peers)
            # A subtraction commutes with the additions that quicker members make for the next item.
            if not by_votes:
                lang.atomic_add(masks + digit, -peers)
        if by_votes:
            meet()
        marks.append(before + ahead << DIGIT_BITS | digit)
    return marks


def _voters(digit: Value) -> Any:
    """A bit for each member with this digit. On an H200 it beats the instruction that matches."""
    return reduce(and_, [lang.agreeing(digit & 1 << bit) for bit in range(DIGIT_BITS)])


def _signers(mask: Pointer, own_bit: Value) -> Any:
    """The same without votes, in a word that is 0 once the earlier items have left it."""
    lang.atomic_add(mask, own_bit)
    lang.barrier()
    return mask[0]


def _lay_out(counts: Pointer, teams: int, cursors: list[Any], shifts: Pointer) -> list[Any]:
    """Turn each count into its first slot in the tile, and give the cursors after the tile.

    It leaves in ``shifts`` what leads from a slot of each digit to a position in the line.
    """
    digits, zero = own_digits(), lang.cast(0, int32)
    keeps_books = lang.group_size() <= DIGITS or digits[0] < DIGITS
    totals = [zero] * len(digits)
    if keeps_books:
        totals = [sum([counts[t * DIGITS + digit] for t in range(teams)], zero) for digit in digits]
    slots = digit_starts(totals)
    if keeps_books:
        for digit, slot, cursor in zip(digits, slots, cursors, strict=True):
            shifts[digit] = cursor - slot
            for t in lang.unrolled(teams):
                counts[t * DIGITS + digit], slot = slot, slot + counts[t * DIGITS + digit]
    return [cursor + total for cursor, total in zip(cursors, totals, strict=True)]
