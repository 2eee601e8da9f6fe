"""Tokens as 16-bit floats, in the order in which tensor cores meet weights decoded in registers.

A *step* is four blocks, one for each of the work-items that hold a row of a fragment. Each 16
places of a token have the same quad of those four blocks: first two columns of each, and then the
other two. Zeros fill the last step.
"""

from collections.abc import Callable
from typing import Any

from crosswire import lang
from crosswire.gpu.common.joins import each_maximum, each_sum
from crosswire.gpu.common.vectors import load_vector
from crosswire.gpu.quant.blocks import QUAD, QUADS
from crosswire.gpu.quant.layers import Norm
from crosswire.gpu.quant.tokens import LEAST_INVERTIBLE, norm_factor, squares_of
from crosswire.lang import Pointer, Team, fragments
from crosswire.plugin import DType
from crosswire.plugin.dtypes import float16, float32, uint32
from crosswire.plugin.quant import BLOCK

STEP = fragments.ROW_LANES * BLOCK
GROUP = 256
HEADROOM = 2.0**14
"""A float16 token is scaled so that its largest magnitude is between this and twice this."""
EXPONENT_BITS = 0x7F800000


def padded(cols: int) -> int:
    """The places of a token."""
    return -(-cols // STEP) * STEP


def narrow(x: Pointer, norm: Norm, cols: int, dtype: DType, find: Callable[[Any], Pointer]) -> Any:
    """A whole work-group rounds one token, after its norm. ``find`` says where 8 places lie.

    It gives the power of two by which the token's results must be multiplied: 1 for bfloat16.
    """
    team, zero = Team(lang.group_size()), lang.cast(0, float32)

    def load(column: Any) -> tuple[list[Any], list[Any]]:
        """A quad, and the same times the norm's weights."""
        values = [value.astype(float32) for value in load_vector(x + column, QUAD)]
        if norm.weight is None:
            return values, values
        weights = load_vector(norm.weight + column, QUAD)
        return values, [value * by for value, by in zip(values, weights, strict=True)]

    squares, top, factor, unit = [zero] * 2, zero, 1.0, 1.0
    for column in lang.loop(lang.local_id() * QUAD, cols, team.size * QUAD, unroll=4):
        values, weighted = load(column)
        squares, top = each_sum(squares, squares_of(values)), max(top, *map(abs, weighted))
    if norm.weight is not None:
        factor = norm_factor(team.reduce(squares, each_sum), cols, norm.eps)
    if dtype == float16:
        top = team.reduce(top, each_maximum) * factor
        unit = max((top.view(uint32) & EXPONENT_BITS).view(float32) / HEADROOM, LEAST_INVERTIBLE)
    inverse = 1 / unit
    for item in lang.loop(lang.local_id(), padded(cols) // STEP * QUADS, team.size, unroll=1):
        columns = [item // QUADS * STEP + item % QUADS * QUAD + i for i in range(0, STEP, BLOCK)]
        quads = [load(min(column, cols - QUAD))[1] for column in columns]
        for half in lang.unrolled(2):
            pairs = [
                lang.where(cols % STEP == 0 or column < cols, value * factor * inverse, 0)
                for quad, column in zip(quads, columns, strict=True)
                for value in quad[2 * half : 2 * half + 2]
            ]
            find(2 * item + half).view(uint32).store(fragments.rounded(pairs, dtype).words)
    return unit
