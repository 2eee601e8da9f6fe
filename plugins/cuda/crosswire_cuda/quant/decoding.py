"""The shared kernels' decoding of blocks, as device functions for ``tiles.cu`` to call.

Each lies in a namespace of its own name. Their arrays become registers once they are inlined.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from crosswire import lang
from crosswire.gpu import Operand
from crosswire.gpu.quant.blocks import HALF, Block, loaded_blocks
from crosswire.lang import Pointer, Value
from crosswire.lang.builder import Builder
from crosswire.lang.render import render
from crosswire.lang.signature import traced
from crosswire.plugin import Device, DType
from crosswire.plugin.dtypes import int32, uint32
from crosswire.plugin.quant import Layout
from crosswire_cuda.device.compile import dialect

LAYOUTS_KEPT = 64


def load_block(row: Pointer, packed: Pointer, number: Value, *, layout: Layout) -> None:
    """It only starts the loads."""
    block = loaded_blocks(row, layout, number, 1)[0]
    factors = [] if block.factors is None else [block.factors]
    for i, word in enumerate(
        [*block.low, *block.high[: layout.coding.high_bits], block.scales, *factors]
    ):
        packed[i] = word


def widen_half(
    packed: Pointer, pairs: Pointer, half: Value, *, layout: Layout, dtype: DType
) -> None:
    """Two words for each quad. The caller's ``half`` is a constant."""
    coding = layout.coding
    *codes, scales, factors = [packed[i] for i in range(coding.bits + 2)]
    low, high = codes[: coding.low_bits], codes[coding.low_bits :]
    block = Block(coding, low, high, scales, factors.view(int32) if coding.factor_bytes else None)
    for own in lang.unrolled(2):
        if half == own:
            for quad in lang.unrolled(HALF):
                for i, word in enumerate(block.pairs(own * HALF + quad, dtype)):
                    pairs[2 * quad + i] = word


@lru_cache(maxsize=LAYOUTS_KEPT)
def text(device: Device, layout: Layout, dtype: DType) -> str:
    head = "__device__ __forceinline__ void {name}"
    inlined = replace(dialect(device), kernel=head, before_memory="")

    def written(function: Callable[..., Any], **constants: Any) -> str:
        forms = Operand(0, uint32), Operand(1, uint32), int32
        found = traced(function, forms, constants, Builder(inlined.target, 1, int32))
        source = render(found, inlined, True)
        return f"namespace {source.name} {{\n{source.text}}}\n#undef FUNCTION\n"

    return written(load_block, layout=layout) + written(widen_half, layout=layout, dtype=dtype)
