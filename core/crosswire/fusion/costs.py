"""The work and the memory traffic of a loop program, however it is scheduled.

Work is counted in *operations*: the time of one float32 addition in one lane.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from crosswire.fusion import indices, terms
from crosswire.fusion.programs import LoopProgram, accesses, loops_in
from crosswire.fusion.terms import Term
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import dtypes
from crosswire.plugin.abilities import Processor
from crosswire.plugin.layout import ceil_div

# These were counted in the machine code for an H200, and hold roughly for AVX-512 too.
_FUNCTIONS = {
    **dict.fromkeys(["divide", "reciprocal", "sqrt", "exp"], 9),
    **dict.fromkeys(["floor_divide", "remainder", "hypot", "tanh", "erf", "log", "log2"], 20),
    **dict.fromkeys(["log10", "log1p", "expm1", "sin", "cos", "tan", "atan", "asin", "acos"], 25),
    **dict.fromkeys(["sinh", "cosh", "asinh", "acosh", "atanh", "atan2", "logaddexp", "erfc"], 40),
    "pow": 70,
    "divide_by_product": 2,
    **dict.fromkeys(["real", "imag", "abs", "negative", "positive"], 0),
}
_BRANCHING = {"divide": 15, "divide_by_product": 15, "reciprocal": 12, "sqrt": 12}
"""What a GPU's own functions take in float32, where loop programs have `fast_paths`."""
_COMPLEX = {"add": 2, "subtract": 2, "multiply": 6, "square": 5, "astype": 0, "abs": 20}
_TOTALS = {"Total": 1, "Mean": 2, "Search": 5, "Product": 3, "Spread": 4}
SPREAD_STEP = 20, 100
"""What a spread takes in each iteration on a GPU, and on a CPU, which waits for its division."""
_OTHERS = {"quotient": 3, "remainder": 3, "least": 1, "picked": 6, "choice": 4, "scan": 14}
_OTHERS |= {"position": 1}

SCALED_FACTOR = 20
"""What each factor of a running product takes, with its exponent."""
SERIAL_SCAN = 50
"""For each element of a row that a CPU scans by itself, without vectors."""

PACKED_ROW = 8
"""A CPU's kernels give each lane a whole row of up to this length."""

REREAD = 0.4
"""The cost of reading a row again in a later loop, over that of its first reading."""
SECTOR_BYTES = 32
"""The least that a cache passes on."""
MIXED_SHARE = 0.03
"""Of the points of a choice, at which neighbouring work-items take different arms."""
STREAMING = 20
"""What a kernel of one op takes for each element of a broadcast, besides its arithmetic."""
UNALIGNED_LOAD = 13
"""What a GPU's kernel of one op takes for a load from a row that it cannot read in vectors."""
LONG_COLUMN, COLUMN_WALKS = 4096, 1.4
"""A GPU's kernel for rows streams longer columns, and that takes this many times as long."""
MOST_STREAMED_INPUTS, SPILLING = 8, 1.6
"""A GPU's kernel for a reduction of more inputs spills registers, and takes this much longer."""
OUT_OF_STEP = 1.35
"""The same, where it reads several inputs whose rows do not all start at a vector."""
CACHED_BYTES = 1 << 20
"""An operand of up to this size stays in a cache, in whatever order it is read."""
NEAR_ELEMENTS = 128
"""Loads that are nearer to each other meet in a compute unit's own cache."""
SHARED_CACHE_SPEED = 2.4
"""The bandwidth of the cache that a GPU's units share, over that of its memory."""
GATHER = 70
"""A load of scattered elements into a CPU's vector."""


def operations(term: Term, processor: Processor) -> float:
    """Of one term, but for loads."""
    if term.op == "apply":
        given = term.args[-1].dtype
        count = _FUNCTIONS.get(term.data, 1)
        if given.kind == "c" and term.data not in ("real", "imag"):
            count = _COMPLEX.get(term.data, 2 + 8 * count)
        return count * (processor.float64_cost if dtypes.real_of(given) == dtypes.float64 else 1)
    if term.op == "reduce":
        kind = type(term.data.total).__name__
        step = SPREAD_STEP[processor.in_vectors] if kind == "Spread" else 0
        return _TOTALS[kind] * (len(term.args) - 1) + step
    if term.op == "scan" and term.data.op == "multiply":
        return _OTHERS["scan"] + SCALED_FACTOR * len(term.args[2:])
    return 0.3 * len(term.args) if term.op == "sum" else _OTHERS.get(term.op, 0)


def code_size(found: Iterable[Term], processor: Processor) -> float:
    """Roughly the instructions that a compiler is given for some terms."""
    return sum([1 + operations(term, processor) / 2 for term in found])


def points(axes: Iterable[Term]) -> int:
    """The iterations of loops over these axes."""
    return math.prod([ceil_div(axis.data.size, axis.data.span) for axis in axes])


class Use(NamedTuple):
    """A term is computed at this share of the points of these axes."""

    share: float
    axes: frozenset[Term]

    @property
    def times(self) -> float:
        return self.share * points(self.axes)


def uses(program: LoopProgram, found: list[Term]) -> dict[Term, Use]:
    """A term that only choices need is computed anew in each arm, wherever that is taken."""
    if not any(term.op == "choice" for term in found):
        return {term: Use(1.0, term.free) for term in found}
    always: dict[tuple[object, ...], Use] = {(): Use(1.0, terms.NOTHING)}
    arms, result = dict.fromkeys(program.roots, always), {}
    for term in reversed(found):
        own = always if () in arms[term] else arms[term]
        share = min(1.0, sum([use.share for use in own.values()]))
        tested = terms.NOTHING.union(*[use.axes for use in own.values()])
        result[term], given = Use(share, term.free | tested), [own] * len(term.args)
        if term.op == "choice":
            tests = term.args[2:]
            tested = tested.union(*[test.free for test in tests])
            for k, part in enumerate(_taken(term)):
                given[k] = {(k, *tests): Use(min(1.0, share * part), tested)}
        for arg, new in zip(term.args, given, strict=True):
            old = arms.get(arg, new)
            arms[arg] = new if old is new else old | new
    return result


def _taken(choice: Term) -> tuple[float, float]:
    """The share of its points at which a choice computes each arm."""
    fails = sum([-low / (high - low + 1) for low, high, _ in [x.bounds for x in choice.args[2:]]])
    otherwise = 1 if choice.args[1].op == "choice" else min(1, fails) + MIXED_SHARE
    return max(0, 1 - fails) + MIXED_SHARE, otherwise


def traffic(program: LoopProgram, found: list[Term]) -> dict[int, float]:
    """The bytes that must move between each operand and the processor."""
    touched, used = defaultdict[int, float](float), uses(program, found)
    for operand, index in accesses(program, found):
        share = min(1.0, used[index].times / points(index.free))
        touched[operand] += share * math.prod([axis.data.size for axis in index.free])
    moved = {}
    for operand, count in touched.items():
        dtype, size, _ = program.operands[operand]
        moved[operand] = float(min(count, size) * dtype.itemsize)
    sectors = set()
    for term in filter(is_picked, found):
        # Whatever is picked again has left the nearest cache.
        constant, atoms = indices.parts(term.args[0])
        sector = term.data, constant * term.dtype.itemsize // SECTOR_BYTES, *atoms
        in_rows = any(atom.op == "axis" and step == 1 for atom, step in atoms)
        each = term.dtype.itemsize if in_rows else SECTOR_BYTES * (sector not in sectors)
        moved[term.data] += REREAD * points(term.free) * each
        sectors.add(sector)
    return moved


def refetched(program: LoopProgram, found: list[Term], lane: Term) -> float:
    """What a stencil takes from a GPU's shared cache, in bytes of memory that take as long.

    Neighbouring work-items differ along ``lane``, and fetch each row that they read for themselves.
    """
    rows: dict[tuple[object, ...], float] = {}
    for operand, index in accesses(program, found):
        (constant, atoms), (dtype, size, _) = indices.parts(index), program.operands[operand]
        if size * dtype.itemsize > CACHED_BYTES and lane in index.free:
            others = [each for each in atoms if lane not in each[0].free]
            row = operand, round(constant / NEAR_ELEMENTS), *others
            rows[row] = min(points(index.free) * lane.data.span, size) * dtype.itemsize
    return sum(rows.values()) / SHARED_CACHE_SPEED


def is_picked(term: Term) -> bool:
    """Whether it is a load through an index that comes from data."""
    return term.op == "load" and any(a.op == "picked" for a, _ in indices.parts(term.args[0])[1])


def least(program: LoopProgram, processor: Processor) -> float:
    """The microseconds of a program's memory traffic, and of one launch."""
    nbytes = sum(traffic(program, terms.walk(program.roots)).values())
    return processor.launch_us + nbytes / processor.bytes_per_us


def arithmetic(program: LoopProgram, processor: Processor) -> float:
    """The microseconds that no schedule is likely to beat, even if tiles save half the work."""
    used = uses(program, found := terms.walk(program.roots))
    values = [term for term in found if term.op == "apply"]
    work = sum([operations(term, processor) * used[term].times for term in values])
    work += sum([used[each].times * points(each.data.axes) for each in loops_in(found)])
    return max(least(program, processor), work / 2 / processor.operations_per_us)


def unfused(program: LoopProgram, processor: Processor) -> float:
    """The microseconds of the kernel that a backend has for one op, or one row of them."""
    used = uses(program, found := terms.walk(program.roots))
    loops, stored = loops_in(found), [points(store.axes) for store in program.stores]
    size = max([*stored, *[points(each.free) * points(each.data.axes) for each in loops]])
    work = sum([_unfused_work(term, processor) * used[term].times for term in found])
    nbytes = sum((moved := traffic(program, found)).values())
    if down := [each for each in loops if _is_strided(each, each.data.axes[-1])]:
        walks = len({each.height for each in down}) + (size in stored)
        nbytes += (walks - 1) * 2 * REREAD * max(moved.values())
        if walks > 1 and points(down[0].data.axes) > LONG_COLUMN and not processor.in_vectors:
            nbytes *= COLUMN_WALKS
    if loops and not processor.in_vectors:
        nbytes *= _slowness(loops[0])
    if not (loops or processor.in_vectors) and (axes := program.common_axes):
        nbytes = max(nbytes, refetched(program, found, axes[-1]))
    # Those kernels stream their operands, and keep none in registers for several results.
    work += STREAMING * size * (size > nbytes)
    moving, computing = nbytes / processor.bytes_per_us, work / processor.operations_per_us
    is_complex = any(memory.dtype.kind == "c" for memory in program.operands)
    slower = processor.complex_cost if is_complex else 1
    return overlapped(moving * slower, computing * slower, processor)


def _unfused_work(term: Term, processor: Processor) -> float:
    """At each point at which the term is computed."""
    own = operations(term, processor)
    match term.op:
        case "reduce":
            return min(own, 6) * points(term.data.axes) + _joining(term, processor)
        case "load" if not processor.in_vectors and _is_unaligned(term):
            return UNALIGNED_LOAD
        case "load":
            return 2 * max(len(term.free), 1)
        case "apply" if term.dtype == dtypes.float32 and not processor.in_vectors:
            return _BRANCHING.get(term.data, own)
        case "picked":
            return own + 3 * GATHER
        case "scan" if processor.in_vectors and not _is_strided(term, term.args[0]):
            return own + SERIAL_SCAN
    return own if term.op in ("apply", "scan") else 0


def _slowness(state: Term) -> float:
    """How many times as long as its memory traffic a GPU's kernel for one reduction takes."""
    loads = [x for x in terms.walk([state]) if x.op == "load" and state.data.axes[-1] in x.free]
    if len(loads) > MOST_STREAMED_INPUTS:
        return SPILLING
    return OUT_OF_STEP if len(loads) > 1 and any(map(_is_unaligned, loads)) else 1


def _is_unaligned(load: Term) -> bool:
    """Whether it reads rows that do not start where vectors do."""
    (constant, atoms), width = indices.parts(load.args[0]), VECTOR_BYTES // load.dtype.itemsize
    lengths = [atom.data.size for atom, step in atoms if atom.op == "axis" and step == 1]
    return len(atoms) > 1 and any(constant % width or length % width for length in lengths)


def _joining(state: Term, processor: Processor) -> float:
    """What a CPU takes to join the lanes that have shared a row."""
    axes, lanes = state.data.axes, processor.lanes
    is_shared = processor.in_vectors and points(axes) > PACKED_ROW
    if not is_shared or _is_strided(state, axes[-1]):
        return 0
    kind = type(state.data.total).__name__
    return 3 * lanes * math.log2(lanes) * (_TOTALS[kind] if kind == "Search" else 2)


def _is_strided(state: Term, axis: Term) -> bool:
    """Whether a reduction or a scan runs down columns."""
    loads = [term.args[0] for term in terms.walk([state]) if term.op == "load"]
    return all(abs(indices.slope(index, axis) or 0) != 1 for index in loads)


def overlapped(moving: float, computing: float, processor: Processor) -> float:
    """The microseconds of a launch that takes so many for its memory and for its arithmetic."""
    return processor.launch_us + max(moving, computing) + 0.2 * min(moving, computing)
