"""Quantised weights as floats: the rows that are asked for, or panels for cuBLAS to multiply."""

from crosswire.gpu import fused
from crosswire.kernels import cgen
from crosswire.kernels.launches import Run, in_turn
from crosswire.plugin import Answer, Call, Convert, DType, Handle, Kernel, Spec, dtypes
from crosswire.plugin.call import OPS
from crosswire.plugin.gemm import folded
from crosswire.plugin.journal import reporting
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.quant import BLOCK, Layout
from crosswire_cuda.device.card import on
from crosswire_cuda.device.compile import AMPERE, generation
from crosswire_cuda.device.launch import launcher
from crosswire_cuda.matmul import cublas
from crosswire_cuda.quant.call import compiled

THREADS = 256
PANEL_BYTES = 256 << 20
"""Bounds the scratch, and still gives cuBLAS enough tiles to fill a card."""
PANEL_MULTIPLE = 256


def rows(call: Call) -> Kernel:
    picks, length = call.inputs[1], call.params["layout"].rows
    run = _widener(call, dtypes.float32, picks.size, 4, length, PICK=cgen.ctype(picks.dtype))
    return Kernel(reporting(run), "widened rows", capturable=True)


def product(call: Call) -> Answer:
    layout: Layout = call.params["layout"]
    device, (x, words), (out,) = call.device, call.inputs, call.outputs
    narrow = dtypes.bfloat16 if generation(device) >= AMPERE else dtypes.float32
    if x.dtype not in (dtypes.float16, narrow):
        return Convert(x.dense(narrow), words)
    # cuBLAS gives float32, or the dtype of its operands.
    sums = out if out.dtype == x.dtype else out.dense(dtypes.float32)
    count = ceil_div(layout.rows * layout.cols * x.dtype.itemsize, PANEL_BYTES)
    height = min(layout.rows, ceil_div(layout.rows, count * PANEL_MULTIPLE) * PANEL_MULTIPLE)
    firsts = range(0, layout.rows, height)
    run = in_turn([_panel(call, sums, first, min(height, layout.rows - first)) for first in firsts])
    room = Spec(device, x.dtype, (height, layout.cols))
    if sums is out:
        return Kernel(run, "widened for cuBLAS", capturable=True, scratch=(room,))
    rounding = fused.kernel(OPS["astype"].rule(OPS["astype"], device, sums, dtype=out.dtype))
    assert isinstance(rounding, Kernel)

    def rounded(x: Handle, words: Handle, out: Handle, room: Handle, sums: Handle) -> None:
        run(x, words, sums, room)
        rounding.run(sums, out)

    return Kernel(rounded, "widened for cuBLAS", capturable=True, scratch=(room, sums))


def _panel(call: Call, sums: Spec, first: int, height: int) -> Run:
    """What widens a run of rows, and fills their columns of ``sums``."""
    layout: Layout = call.params["layout"]
    device, x = call.device, call.inputs[0]
    weights = Spec(device, x.dtype, (layout.cols, height), (1, layout.cols))
    part = Call(call.op, device, (x, weights), (Spec(device, sums.dtype, (x.shape[0], height)),))
    multiply = on(device, cublas.routine(part, folded(part), "cublasGemmEx", (), (), layout.rows))
    widen = _widener(call, x.dtype, height, 2)
    source, target = first * layout.words * 4, first * sums.dtype.itemsize

    def run(x: Handle, words: Handle, sums: Handle, room: Handle) -> None:
        widen(words + source, room)
        multiply(x.ptr, room.ptr, sums.ptr + target)

    return run


def _widener(call: Call, to: DType, count: int, operands: int, *more: int, **defines: str) -> Run:
    code = compiled(call, "widen", BLOCK=THREADS, **cgen.accessors(T=to), **defines)
    grid = ceil_div(count * call.params["layout"].cols // BLOCK, THREADS)
    return launcher(code, grid, THREADS, operands, *more, count)
