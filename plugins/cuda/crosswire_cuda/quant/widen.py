"""Quantised weights as panels of bfloat16, for cuBLAS to multiply with very many tokens.

Columns lie in the order of `halves`, in the tokens and in the weights alike.
"""

from crosswire import gpu, lang
from crosswire.gpu.quant.blocks import QUAD, block_of, compiled_for
from crosswire.gpu.quant.halves import STEP, group_for, padded
from crosswire.gpu.quant.in_fragments import quant_narrow
from crosswire.gpu.quant.layers import operands, sizes
from crosswire.gpu.quant.results import Results, joining
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Handle, Kernel, Spec
from crosswire.plugin.dtypes import bfloat16, float32
from crosswire.plugin.gemm import folded
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.neighbours import neighbours_of
from crosswire.plugin.quant import BLOCK, Layout
from crosswire_cuda.device.card import on
from crosswire_cuda.matmul import cublas

GROUP = 256
PANEL_BYTES = 256 << 20
"""Bounds the scratch, and still gives cuBLAS enough tiles to fill a card."""
PANEL_MULTIPLE = 256


def quant_widen(
    words: Pointer, room: Pointer, first: Value, rows: Value, *, layout: Layout
) -> None:
    """A work-item takes a block of the rows from ``first`` on, and trades it for whole vectors."""
    item, across = (
        lang.group_id() * lang.group_size() + lang.local_id(),
        padded(layout.cols) // BLOCK,
    )
    row, number = min(item // across, rows - 1), min(item % across, layout.cols // BLOCK - 1)
    block = block_of(words + (first + row) * layout.words, layout, number).loaded()
    memory, own = lang.shared(bfloat16, lang.group_size() * (BLOCK + 2)), lang.local_id()
    step = memory + own // 4 * (STEP + 8)
    for quad in lang.unrolled(BLOCK // QUAD):
        for half, word in enumerate(block.pairs(quad, bfloat16)):
            step.view(word.dtype)[8 * quad + 4 * half + own % 4] = word
    lang.sub_group_barrier()
    if item // across < rows:
        for skip in lang.unrolled(0, STEP, BLOCK):
            column = skip + own % 4 * 8
            vector = (step + column).view("uint32").load(4)
            (room + (item // 4 * STEP + column)).view("uint32").store(vector)


def kernel(call: Call) -> Kernel:
    device, cols = call.device, padded(call.params["layout"].cols)
    tokens, length, gated = sizes(call)
    count = ceil_div(length * cols * bfloat16.itemsize, PANEL_BYTES)
    height = min(length, ceil_div(length, count * PANEL_MULTIPLE) * PANEL_MULTIPLE)
    direct = call.outputs[0].dtype == float32 and not neighbours_of(call).epilogue
    scratch: tuple[Spec, ...]
    scratch = Spec(device, bfloat16, (tokens, cols)), Spec(device, bfloat16, (height, cols))
    scratch += (Spec(device, float32, (1 + gated, tokens, length)),) * (not direct)
    x, words, norm, out, narrowed, room, *rest = operands(call, *scratch)
    sums, how = rest[0] if rest else out, compiled_for(call, *scratch)

    def panel(half: int, first: int) -> Run:
        rows = min(height, length - first)
        weights = Spec(device, bfloat16, (cols, rows), (1, cols))
        part = Call(
            call.op, device, (scratch[0], weights), (Spec(device, float32, (tokens, rows)),)
        )
        multiply = on(device, cublas.routine(part, folded(part), "cublasGemmEx", (), (), length))
        groups, args = (
            ceil_div(rows * cols // BLOCK, GROUP),
            (words, room, half * length + first, rows),
        )
        widen = gpu.launch(device, quant_widen, groups, GROUP, *args, **how)
        target = (half * tokens * length + first) * float32.itemsize

        def run(*handles: Handle) -> None:
            widen(*handles)
            left, right, result = (handles[each.number].ptr for each in (narrowed, room, sums))
            multiply(left, right, result + target)

        return run

    wide = group_for(device, cols)
    runs = [gpu.launch(device, quant_narrow, tokens, wide, x, norm, narrowed, None, None, **how)]
    runs += [panel(half, first) for half in range(1 + gated) for first in range(0, length, height)]
    if not direct:
        runs.append(joining(call, Results(out, sums, tokens, length), 1, how["index"]))
    return gpu.kernel("widened for cuBLAS", *runs, scratch=scratch)
