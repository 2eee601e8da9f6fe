"""Quantised weights times many tokens: the tiled matrix product, with weights decoded as they load.

Nothing is rounded: the tokens and the exact weights are multiplied in float32.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest
from crosswire.gpu.matmul import thin
from crosswire.gpu.matmul.panels import Matrix
from crosswire.gpu.matmul.tiled import tiled
from crosswire.gpu.matmul.tiles import Tile, quickest
from crosswire.gpu.quant.blocks import QUAD, QUADS, block_of, compiled_for
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Kernel, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.quant import BLOCK, Layout


class _Decoded(NamedTuple):
    """Stands for a pointer to float32 weights, in rows that are padded to a power of two."""

    words: Pointer
    layout: Layout
    position: Any = 0
    dtype: Any = dtypes.float32

    def __add__(self, offset: Any) -> "_Decoded":
        return self._replace(position=self.position + offset)

    def is_aligned(self, count: int) -> bool:
        """The product cuts rows only at whole quads."""
        return True

    def load(self, count: int) -> list[Any]:
        """One weight, or a quad."""
        layout, pitch = self.layout, next_power_of_two(self.layout.cols)
        row, column = self.position >> pitch.bit_length() - 1, self.position & pitch - 1
        block = block_of(self.words + row * layout.words, layout, column // BLOCK)
        first = 0 if count == QUAD else column % QUAD
        return [block.weight(column // QUAD % QUADS, first + i) for i in range(count)]


def quant_tiled(
    x: Pointer,
    words: Pointer,
    out: Pointer,
    tokens: Value,
    rows: Value,
    span: Value,
    one: Value,
    *,
    layout: Layout,
    tile: Tile,
) -> None:
    cols, single = layout.cols, Nest((), ((0,), (0,)))
    a, c = Matrix(x, 0, cols, 1), Matrix(out, 0, rows, 1)
    b = Matrix(_Decoded(words, layout), 0, next_power_of_two(cols), 1)
    sizes = tokens, rows, lang.cast(cols, rows.dtype), span, tokens * rows
    tiled(a, b, c, single, *sizes, one, None, tile=tile, along_inner=(True, True), adds=False)


def kernel(call: Call) -> Kernel:
    (out,), how, cols = call.outputs, compiled_for(call), call.inputs[0].shape[1]
    tokens, rows = out.shape
    _, tile, span = quickest(call.device, dtypes.float32, tokens, rows, cols, 1, may_split=True)
    parts = ceil_div(cols, span)
    scratch, adding = thin.adding(out, parts, partial(gpu.operands, call))
    if (rows + tile.width) * next_power_of_two(cols) >= 2**31:
        how["index"] = dtypes.int64
    x, words, *results = gpu.operands(call, *scratch)
    args = x, words, results[-1], tokens, rows, span, np.float32(1)
    grid = tile.covering(tokens, rows), parts
    run = gpu.launch(call.device, quant_tiled, grid, tile.group, *args, **how, tile=tile)
    name = "quantised tiles" + " in parts" * (parts > 1)
    return gpu.kernel(name, run, *adding, scratch=scratch)
