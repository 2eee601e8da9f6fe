"""Tokens as 16-bit floats, in the order in which tensor cores meet weights decoded in registers.

A *step* is four blocks, one for each of the work-items that hold a row of a fragment. Each 16
places of a token have the same quad of those four blocks: first one of the `PAIRS` of each, and
then the other. Zeros fill the last step.
"""

from collections.abc import Callable, Sequence
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.joins import each_maximum, each_sum
from crosswire.gpu.quant.blocks import PAIRS, QUAD, QUADS
from crosswire.gpu.quant.layers import Norm
from crosswire.gpu.quant.tokens import LEAST_INVERTIBLE, norm_factor, squares_of
from crosswire.lang import Pointer, Team, fragments
from crosswire.lang.fragments import LANES, SIDE
from crosswire.plugin import Call, Device, DType
from crosswire.plugin.dtypes import float16, float32, uint32
from crosswire.plugin.layout import next_power_of_two
from crosswire.plugin.quant import BLOCK

STEP = fragments.ROW_LANES * BLOCK
GROUP = 512
MOST_HELD = 2
"""The runs of 16 places that a work-item keeps in registers. A longer token is read twice."""
HEADROOM = 2.0**14
"""A float16 token is scaled so that its largest magnitude is between this and twice this."""
EXPONENT_BITS = 0x7F800000
LARGEST_POWER, LARGEST_POWER_BITS = 2.0**127, 0x7F000000
"""Taking the bits of a power of two from these gives those of its inverse."""


def padded(cols: int) -> int:
    """The places of a token."""
    return -(-cols // STEP) * STEP


def dtype_for(call: Call) -> DType:
    """That of the weights if they are floats."""
    return float16 if call.params["layout"] else call.inputs[1].dtype


def group_for(device: Device, cols: int) -> int:
    """The work-items that `narrow` should have."""
    return min(GROUP, gpu.limits(device).group, max(LANES, next_power_of_two(cols // SIDE)))


def narrow(x: Pointer, norm: Norm, cols: int, dtype: DType, find: Callable[[Any], Pointer]) -> Any:
    """A whole work-group rounds one token, after its norm. ``find`` says where 8 places lie.

    It gives the power of two by which the token's results must be multiplied: 1 for bfloat16.
    """
    team, zero, runs = Team(lang.group_size()), lang.cast(0, float32), padded(cols) // SIDE
    batch = min(runs, MOST_HELD * team.size)
    skips = lang.unrolled(0, batch, team.size)

    def load(start: Any) -> list[tuple[list[Any], list[Any]]]:
        """A batch of runs, each also times the norm's weights. Zeros follow the token."""
        own = [start + skip + lang.local_id() for skip in skips]
        firsts = [run // QUADS * STEP + run % QUADS * QUAD for run in own]
        columns = [first + i for first in firsts for i in range(0, STEP, BLOCK)]
        is_even = cols % (batch * SIDE) == 0 and batch % team.size == 0
        found = quads_at([x] if norm.weight is None else [x, norm.weight], columns, cols, is_even)
        weighted = [a * b for a, b in zip(*found, strict=True)] if found[1:] else found[0]
        return [
            (found[0][i : i + SIDE], weighted[i : i + SIDE]) for i in range(0, len(weighted), SIDE)
        ]

    held, totals = load(0), [zero] * (1 if norm.weight is None else 3)
    for start in lang.loop(0, runs, batch, unroll=1):
        for values, weighted in held:
            totals = _joined(totals, [max(map(abs, weighted)), *squares_of(values)][: len(totals)])
        if runs > batch:
            held = load(lang.where(start + batch < runs, start + batch, 0))
    (factor, inverse), unit = scaling(totals, cols, norm, dtype)
    for start in lang.loop(0, runs, batch, unroll=1):
        for skip, (_, weighted) in zip(skips, held, strict=True):
            run = start + skip + lang.local_id()
            if run < runs:
                for half, pair in enumerate(PAIRS):
                    own = [weighted[q + i] * factor * inverse for q in (0, 4, 8, 12) for i in pair]
                    find(2 * run + half).view(uint32).store(fragments.rounded(own, dtype).words)
        if runs > batch and start + batch < runs:
            held = load(start + batch)
    return unit


def scaling(totals: list[Any], cols: int, norm: Norm, dtype: DType) -> tuple[Any, Any]:
    """Two factors for a token, which are its norm's and the inverse of its unit, and that unit.

    The whole group calls it, each with its largest magnitude, and with a norm its `squares_of`.
    """
    if dtype != float16 and norm.weight is None:
        return (1.0, 1.0), 1.0
    top, *squares = Team(lang.group_size()).reduce(totals, _joined)
    factor = norm_factor(squares, cols, norm.eps) if squares else 1.0
    if dtype != float16:
        return (factor, 1.0), 1.0
    power = ((top * factor).view(uint32) & EXPONENT_BITS).view(float32)
    unit: Any = max(min(power, LARGEST_POWER) * (1 / HEADROOM), LEAST_INVERTIBLE)
    return (factor, (LARGEST_POWER_BITS - unit.view(uint32)).view(float32)), unit


def _joined(a: list[Any], b: list[Any]) -> list[Any]:
    return [*each_maximum(a[:1], b[:1]), *each_sum(a[1:], b[1:])]


def quads_at(sources: Sequence[Pointer], columns: list[Any], cols: int, are_inside: bool) -> Any:
    """For each source, the float32 values of some quads. Those from ``cols`` on are zeros."""
    places = [min(column, cols - QUAD) for column in columns]
    # One branch serves them all, so that their loads are in flight together.
    if sources[0].is_aligned(QUAD) & sources[-1].is_aligned(QUAD):
        found = [[v for at in places for v in (x + at).load(QUAD)] for x in sources]
    else:
        found = [[x[at + i] for at in places for i in range(QUAD)] for x in sources]
    inside = [are_inside or column < cols for column in columns]
    return [
        [lang.where(inside[i // QUAD], v.astype(float32), 0) for i, v in enumerate(values)]
        for values in found
    ]
