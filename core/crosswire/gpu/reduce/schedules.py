"""How work-items are laid over the operands of a reduction, from its shape and its strides."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

from crosswire import lang
from crosswire.gpu.common.map_reduce import MapReduceCall
from crosswire.gpu.common.teams import COALESCED, fitting_group
from crosswire.gpu.common.vectors import SECTOR_BYTES, WORD_BYTES
from crosswire.gpu.launching import ARRIVAL_COUNTERS
from crosswire.gpu.limits import limits
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Device
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.tuning import Threshold

LINE_BYTES = 4 * SECTOR_BYTES
COARSE_BITS = 6
"""A work-item has at most 32 loads in flight, so a schedule loses nothing by rounding to these."""

# The sizes were set by sums of 2^24 float32 values, in rows and columns of each length, on an H200.
GROUP = 256
SPLIT_GROUP = 512
"""Larger, so that there are fewer parts to join."""
SPLIT_GROUPS_A_UNIT = 2
"""In an even wave: as many as fit, whatever registers the kernel takes."""
BYTES_IN_FLIGHT = Threshold("reduce bytes in flight", 64, (32, 128))
"""For each work-item."""
MOST_LOADS = 8
MOST_NARROW_LOADS = 32
"""The most loads narrower than a word that one work-item has in flight."""
LONGEST_LONE_ROW = 64
"""In bytes: the longest row without whole vectors that one work-item takes alone."""
SMALLEST_TEAM = 4
"""The fewest work-items that share a row, unless one takes it alone."""
SHORTEST_PEELED_ROW, SHORTEST_NARROW_PEELED_ROW = 8, 3
"""In vectors. The second holds where a load would otherwise be narrower than a word."""
LONE_LENGTHS = 32, 512, 4096
"""A short reduction to one result waits on latency alone. So it takes the schedule of the next of
these lengths, and a loop over all lengths compiles three kernels."""
MOST_TASKS = 4
MOST_STATE_BYTES = 64
"""The most that a work-item keeps for all its results."""
COSTLY_STATE_BYTES = 16
"""Joining such states takes as long as many loads, so a row gets no larger a team than it needs."""
FEWEST_ROUNDS = Threshold("reduce rounds before a split", 2, (1, 4, 8))
"""The rounds of loads by each work-item from which a split pays for its joining."""
MOST_ROUNDS = 512
"""The most that one work-item adds up in turn, which bounds the rounding error."""
FEWEST_SPLITS, MOST_SPLITS = 3, 65535
EVEN_ENOUGH = 0.94
"""The share of the compute units that one wave of groups must occupy. Each reads at most a fifth
more than its share of the memory's rate, so an uneven wave is better cut finer."""


class Schedule(NamedTuple):
    """What a kernel is compiled for.

    A team of ``team_size`` work-items shares each result. Each keeps ``batch`` loads of ``width``
    elements in flight, for each of its ``tasks``. A vector runs along the reduced elements, or
    ``by_columns`` across the results.
    """

    by_columns: bool
    group: int
    team_size: int
    width: int
    batch: int
    tasks: int
    peels: bool = False
    """Rows start anywhere, so their vectors lie between loose elements."""

    @property
    def name(self) -> str:
        return "reduce by columns" if self.by_columns else "reduce by rows"

    @property
    def team(self) -> lang.Team:
        return lang.Team(self.team_size, self.teams if self.by_columns else 1)

    @property
    def teams(self) -> int:
        return self.group // self.team_size

    @property
    def across(self) -> int:
        """The results that one vector feeds."""
        return self.width if self.by_columns else 1

    @property
    def run(self) -> int:
        """The elements of one result in a vector."""
        return 1 if self.by_columns else self.width

    @property
    def piece(self) -> int:
        """The elements of one result that a team takes in a round."""
        return self.team_size * self.batch * self.run


class Grid(NamedTuple):
    """``splits`` groups share each of the ``tiles`` of results. A group has ``used`` busy teams."""

    tiles: int
    splits: int
    used: int
    is_one_wave: bool
    """The groups fill each compute unit evenly, if none takes more than its share."""


class _Load(NamedTuple):
    """What a schedule is made for. Its sizes are `_coarse`, so that similar shapes share it."""

    device: Device
    results: int
    length: int
    """The loads from each input that make one result."""
    width: int
    itemsize: int
    state_bytes: int
    bytes_in_flight: int

    @property
    def loads(self) -> int:
        """How many a work-item has in flight from each input."""
        most = MOST_NARROW_LOADS if self.width * self.itemsize < WORD_BYTES else MOST_LOADS
        return max(1, min(self.bytes_in_flight // (self.width * max(self.itemsize, 2)), most))


def schedule(work: MapReduceCall, state_bytes: int) -> tuple[Schedule, Grid]:
    """Vectors run across the results or along the reduced elements, whichever lie closer."""
    kept, reduced, device = work.kept, work.along, work.device
    across, along = kept.strides[work.lead], reduced.strides[work.lead]
    sizes = [work.specs[k].itemsize for k in work.program.read_before if any(reduced.strides[k])]
    itemsize = max(sizes or [work.specs[work.lead].itemsize])
    results, count = kept.size, reduced.size
    widest, width, peels, length = VECTOR_BYTES // itemsize, 1, False, _coarse(count)
    by_columns = count == 1 or 0 < abs(across[-1]) < (abs(along[-1]) or math.inf)
    if by_columns and across[-1] == 1:
        widest = min(widest, max(1, MOST_STATE_BYTES // next_power_of_two(state_bytes)))
        width = math.gcd(widest, kept.shape[-1], *across[:-1], *along)
    elif not by_columns and along[-1] == 1:
        whole = math.gcd(widest, reduced.shape[-1], *across, *along[:-1])
        width, peels, length = row_vectors(count, whole, widest if len(along) == 1 else 1)
    if results == 1 and 1 < count <= LONE_LENGTHS[-1]:
        width, peels, length = lone_row(count)
    # Past two inputs, the loads would not fit in the registers. This is reasoned, not timed.
    in_flight = BYTES_IN_FLIGHT.on(device) // next_power_of_two(ceil_div(len(sizes), 2))
    load = _Load(device, _coarse(results), length, width, itemsize, state_bytes, in_flight)
    chosen, used, may_split = (
        _columns(load, _coarse(kept.shape[-1] // width)) if by_columns else _rows(load, peels)
    )
    tiles, rounds = (
        ceil_div(results, used * chosen.tasks * chosen.across),
        ceil_div(count, chosen.piece),
    )
    if rounds == 1 or chosen.tasks > 1 or tiles > ARRIVAL_COUNTERS:
        return chosen, Grid(tiles, 1, used, False)
    splits, is_one_wave = _splits(device, chosen.group, tiles, rounds, may_split)
    return chosen, Grid(tiles, splits, used, is_one_wave)


def row_vectors(count: int, whole: int, widest: int) -> tuple[int, bool, int]:
    """The width of a row's vectors, whether it is peeled, and the `_coarse` number of vectors.

    Every row is made of aligned vectors of ``whole`` elements. A peeled one has the ``widest``.
    """
    is_narrow = whole * VECTOR_BYTES < WORD_BYTES * widest
    shortest = SHORTEST_NARROW_PEELED_ROW if is_narrow else SHORTEST_PEELED_ROW
    if whole < widest <= count // shortest:
        return widest, True, _coarse((count + 1) // widest - 1)
    return whole, False, _coarse(count // whole)


def lone_row(count: int) -> tuple[int, bool, int]:
    """`row_vectors` for a reduction to one result, of at most the last of `LONE_LENGTHS`."""
    return 1, False, LONE_LENGTHS[bisect_left(LONE_LENGTHS, count)]


@lru_cache(maxsize=1024)
def _rows(load: _Load, peels: bool) -> tuple[Schedule, int, bool]:
    device, vectors = limits(load.device), load.length
    filling = _to_fill(load.results, device.threads)
    # Few rows are done soonest by many work-items each.
    each = max(1, min(load.loads, load.results * vectors // device.threads))
    largest = _group(filling, load.results, load.device)
    team = min(max(next_power_of_two(ceil_div(vectors, each)), SMALLEST_TEAM), largest)
    if load.state_bytes >= COSTLY_STATE_BYTES:
        team = min(team, max(device.sub_group, LINE_BYTES // VECTOR_BYTES, filling))
    nbytes = load.width * load.itemsize
    short = nbytes < VECTOR_BYTES and vectors * nbytes <= LONGEST_LONE_ROW and each > 1
    if not peels and (vectors <= 2 or short):
        team = 1
    group = max(min(GROUP, device.group), team)
    may_split = group == min(SPLIT_GROUP, device.group)
    group = fitting_group(load.device, group, 1, load.state_bytes) if team > 1 else group
    team = min(team, group)
    batch = min(ceil_div(vectors, team), load.loads)
    tasks = _tasks(load, batch, load.results * team, load.state_bytes)
    return Schedule(False, group, team, load.width, batch, tasks, peels), group // team, may_split


@lru_cache(maxsize=1024)
def _columns(load: _Load, neighbours: int) -> tuple[Schedule, int, bool]:
    """``neighbours`` counts the vectors of results whose elements lie side by side."""
    device = limits(load.device)
    vectors, nbytes = ceil_div(load.results, load.width), load.width * load.itemsize
    fewest_teams = min(next_power_of_two(neighbours), LINE_BYTES // nbytes, COALESCED)
    # Work-items go along the reduced loops to fill the device, or where few results are neighbours.
    rounds, few = ceil_div(load.length, load.loads), neighbours * nbytes < 2 * SECTOR_BYTES
    local = min(GROUP // fewest_teams, rounds // 2) if few else 1
    team = next_power_of_two(min(max(_to_fill(vectors, device.threads), local), rounds))
    group = _group(team * fewest_teams, ceil_div(vectors, fewest_teams), load.device)
    if load.state_bytes > VECTOR_BYTES:
        group = min(group, SPLIT_GROUP)
    may_split = group == min(SPLIT_GROUP, device.group)
    if team > 1:
        apart = max(fewest_teams, group // team)
        group = fitting_group(load.device, group, apart, load.state_bytes)
    team = min(team, group // fewest_teams)
    teams = group // team
    used = teams // neighbours * neighbours if few and neighbours < teams else teams
    batch = min(next_power_of_two(ceil_div(load.length, team)), load.loads)
    tasks = _tasks(load, batch, vectors * team, load.state_bytes * load.width)
    return Schedule(True, group, team, load.width, batch, tasks), used, may_split


def _coarse(size: int) -> int:
    """A size rounded up to its leading bits."""
    spare = size.bit_length() - COARSE_BITS
    return -(-size >> spare) << spare if spare > 0 else size


def _to_fill(results: int, threads: int) -> int:
    """The work-items for each result that keep the device busy."""
    return next_power_of_two(ceil_div(threads * 3 // 4, results))


def _group(wanted: int, tiles: int, device: Device) -> int:
    """The group that has as many work-items, or fills the device evenly, or suits a split."""
    units, largest = limits(device).units, limits(device).group
    if wanted <= largest or EVEN_ENOUGH * units <= tiles <= units:
        return min(max(wanted, GROUP), largest)
    return min(SPLIT_GROUP, largest)


def _tasks(load: _Load, batch: int, busy: int, state_bytes: int) -> int:
    """Several results for each team where one gives it too few loads, once the device is full."""
    wanted = ceil_div(load.loads, 2 * batch)
    if busy < wanted * limits(load.device).threads:
        return 1
    return max(1, min(wanted, MOST_TASKS, MOST_STATE_BYTES // state_bytes))


def _splits(
    device: Device, group: int, tiles: int, rounds: int, may_split: bool
) -> tuple[int, bool]:
    """The groups that share a tile, and whether they make one even wave."""
    fewest = min(ceil_div(rounds, MOST_ROUNDS), MOST_SPLITS)
    most = rounds // FEWEST_ROUNDS.on(device) if may_split else 1
    wave = SPLIT_GROUPS_A_UNIT * limits(device).units
    if max(fewest, 2) <= wave // tiles <= most and wave // tiles * tiles >= EVEN_ENOUGH * wave:
        return wave // tiles, group == SPLIT_GROUP
    to_fill = min(2 * wave // tiles, most)
    return max(fewest, to_fill if to_fill >= FEWEST_SPLITS else 1), False
