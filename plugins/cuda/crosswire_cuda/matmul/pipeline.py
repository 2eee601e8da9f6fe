"""Compiles ``pipeline.cu`` for a matrix product or a convolution, and launches it."""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from crosswire import gpu
from crosswire.gpu import Dialect, compiling, epilogues, launching
from crosswire.gpu.matmul import thin
from crosswire.gpu.products import is_light
from crosswire.kernels.windows import POINT, Axis
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Device, Handle, Kernel, Spec, dtypes
from crosswire.plugin.gemm import folded
from crosswire.plugin.layout import broadcast_strides, ceil_div, fits_int32
from crosswire.plugin.neighbours import neighbours_of
from crosswire_cuda.device import compile, hopper, launch
from crosswire_cuda.device.alignment import aligning
from crosswire_cuda.device.card import on
from crosswire_cuda.matmul import tiles
from crosswire_cuda.matmul.tiles import ROWS, STEP, Tile, Work

VECTOR = VECTOR_BYTES // 2
FEWEST_CHANNELS = 16
"""With fewer, most of each step would be padding."""
MOST_STEPS = 80
"""Of an epilogue. It runs beside the next tile's products, and few copies of it are compiled."""
LONG_EPILOGUE = 16
"""From so many steps on, an epilogue is written out for fewer vectors at a time."""

_SIZES = struct.Struct("=16i")
"""The integers of the struct ``Arguments``."""
_ARGUMENT_ALIGNMENT = 64
_LINES = 2, 1, 0


class Operands(NamedTuple):
    """Both operands as the copy engine sees them. Their last axes are contiguous."""

    left: Spec
    """(rows, 1, terms), or with a ``window`` (images, height, width, channels)."""
    right: Spec
    """(columns, taps, terms) if ``along_inner``, and else (terms, 1, columns)."""
    along_inner: bool = True
    window: tuple[Axis, ...] = ()


def operands(call: Call) -> Operands | None:
    """None for a call that the pipeline cannot take."""
    x, (out,) = call.inputs[0], call.outputs
    is_16_bit = out.dtype in dtypes.HALVES and all(each.dtype == out.dtype for each in call.inputs)
    if not is_16_bit or compile.generation(call.device) != compile.HOPPER:
        return None
    if call.op.name not in _READERS or x.ndim < 2 or not out.size or out.shape[-1] % VECTOR:
        return None
    around = neighbours_of(call)
    if around.norm or around.parts > 1 or not is_light(around, MOST_STEPS) or not fits_int32(call):
        return None
    found = _READERS[call.op.name](call)
    return found if found and _is_mappable(found.left) and _is_mappable(found.right) else None


def _is_mappable(x: Spec) -> bool:
    *outer, inner = broadcast_strides(x, x.shape)
    is_spaced = all(stride >= 0 and stride % VECTOR == 0 for stride in outer)
    return inner == 1 and is_spaced and x.size > 0 and not x.repeats


def _lines(x: Spec, count: int, stride: int, length: int, step: int) -> Spec:
    return Spec(x.device, x.dtype, (count, 1, length), (stride, 0, step))


def _of_matrices(call: Call) -> Operands | None:
    (a, b), (rows, columns, k, batch) = call.inputs, folded(call)
    if batch.size > 1 or b.ndim < 2 or min(rows.lines, columns.lines) <= thin.TILE:
        return None
    left = _lines(a, rows.lines, rows.line_stride, k, rows.inner_stride)
    if columns.inner_stride == 1:
        return Operands(left, _lines(b, columns.lines, columns.line_stride, k, 1))
    return Operands(left, _lines(b, k, columns.inner_stride, *columns[:2]), along_inner=False)


def _of_images(call: Call) -> Operands | None:
    (x, weight, *bias), (out,), params = call.inputs, call.outputs, call.params
    if x.ndim > 4 or x.shape[-1] < FEWEST_CHANNELS or params["groups"] > 1:
        return None
    if not all(each.contiguous for each in (x, weight, *bias)):
        return None
    geometry = x.shape[1:], x.strides[1:], out.shape[1:], weight.shape[1:-1]
    befores = [before for before, _ in params["padding"]]
    window = POINT, *map(Axis, *geometry, params["stride"], params["dilation"], befores)
    (filters, *_, channels), window = weight.shape, window[-2:]
    right = Spec(x.device, x.dtype, (filters, window[0].taps * window[1].taps, channels))
    if all(axis.is_pointwise for axis in window):
        return Operands(_lines(x, x.size // channels, channels, channels, 1), right)
    left = Spec(x.device, x.dtype, (x.shape[0], *[axis.length for axis in window], channels))
    return Operands(left, right, window=window) if all(map(hopper.can_slide, window)) else None


_READERS: dict[str, Callable[[Call], Operands | None]] = {
    "matmul": _of_matrices,
    "conv_channels_last": _of_images,
}


def work_of(call: Call, given: Operands) -> Work:
    (out,), around = call.outputs, neighbours_of(call)
    steps = ceil_div(given.left.shape[-1], STEP) * given.right.shape[1]
    epilogue = len(around.epilogue.steps) if around.epilogue else 0
    others = sum([x.size == out.size for x in around.others])
    return Work(
        out.size // out.shape[-1], out.shape[-1], steps, given.along_inner, epilogue, others
    )


def kernel(call: Call, given: Operands) -> Kernel:
    """``call`` is a product with its neighbours."""
    device, around, work = call.device, neighbours_of(call), work_of(call, given)
    tile = tiles.quickest(device, work)
    storing, arguments = _storing(call, work, tile)
    layout = f"={f'{hopper.MAP_BYTES}s' * 2}{_SIZES.size}s{storing.buffers}Q{storing.number_bytes}s"
    packer = struct.Struct(f"{layout}{-struct.calcsize(layout) % _ARGUMENT_ALIGNMENT}x")
    function, source = compiling.loaded(device, _source(call, given, tile, storing, packer.size))
    blocks = min(tile.covering(work), device.info.compute_units) * tile.shares
    enqueue = launch.of_struct(function, source, (blocks, 1, 1))
    (map_left, map_right), sizes = _mappers(given, tile), _sizes(given, work, tile)
    is_biased, pack = len(call.inputs) > 2, packer.pack

    def run(*handles: Handle) -> None:
        (_, *pointers), numbers = arguments(*handles)
        maps = map_left(handles[0].ptr), map_right(handles[1].ptr)
        bias = handles[2].ptr if is_biased else 0
        enqueue(pack(*maps, sizes, bias, *[each.ptr for each in pointers], numbers))

    name = f"{call.op.name}, pipelined in {tile.rows} by {tile.columns}"
    name += f" and {tile.shares} shares" * (tile.shares > 1)
    return gpu.kernel(name, on(device, aligning(run, (*call.inputs, *around.inputs), around.out)))


def _storing(call: Call, work: Work, tile: Tile) -> tuple[gpu.Source, Callable[..., Any]]:
    """The pipeline gives `store_tile` its first pointer and its corner, in place of these."""
    arrays = sum([not x.scalar for x in neighbours_of(call).others])
    staged, out = gpu.Operand(0, call.outputs[0].dtype), gpu.operands(call)[-1]
    return launching.embedded(
        call.device,
        _dialect(call.device),
        epilogues.store_tile,
        hopper.WARP_GROUP,
        *(staged, out, 0, 0, work.rows, work.columns),
        shape=(ROWS // tile.shares, tile.columns),
        pitch=tile.pitch,
        at_once=2 if work.epilogue_steps >= LONG_EPILOGUE or arrays > 1 else 4,
    )


def _mappers(given: Operands, tile: Tile) -> tuple[Callable[[int], bytes], ...]:
    right = hopper.mapper(given.right, _LINES, (1, tile.columns if given.along_inner else STEP))
    if given.window:
        return hopper.window_mapper(given.left, given.window, tile.rows), right
    return hopper.mapper(given.left, _LINES, (1, tile.rows)), right


def _sizes(given: Operands, work: Work, tile: Tile) -> bytes:
    counts = ceil_div(work.columns, tile.columns), tile.covering(work), work.steps
    axes = [number for axis in given.window or (POINT, POINT) for number in axis[2:]]
    steps_of_tap = work.steps // given.right.shape[1]
    return _SIZES.pack(work.columns, *counts, steps_of_tap, bool(given.window), *axes)


@cache
def _dialect(device: Device) -> Dialect:
    """That of a function which one warp group of the pipeline calls."""
    operations = {
        "local_id": f"(int)(threadIdx.x % {hopper.WARP_GROUP})",
        "barrier": "await_tile()",
    }
    head = "__device__ __forceinline__ void await_tile();\nFUNCTION void {name}"
    return compile.dialect(device).extended(operations, kernel=head, before_memory="")


def _source(
    call: Call, given: Operands, tile: Tile, storing: gpu.Source, nbytes: int
) -> gpu.Source:
    element, along_inner = call.outputs[0].dtype, given.along_inner
    slots, shared = tile.memory(call.device, along_inner)
    rest = f"{{0}}, {{1}}, add, 1, 1, 0, {int(not along_inner)}"
    first = tile.first_columns(along_inner)
    product = hopper.product(first, element, "sums", rest)
    second = hopper.product(tile.columns - first, element, f"(sums + {first // 2})", rest)
    macros = {
        "ELEMENT": element,
        "IS_FLOAT16": int(element == dtypes.float16),
        "PAIRS": tile.pairs,
        "COLUMNS": tile.columns,
        "SHARES": tile.shares,
        "PITCH": tile.pitch,
        "SLOTS": slots,
        "THREADS": tile.threads,
        "TRADES_REGISTERS": int(tile.trades_registers),
        "ALONG_INNER": int(along_inner),
        "POINTERS": storing.buffers - 1,
        "EACH_POINTER": ", ".join(f"given.pointers[{k}]" for k in range(storing.buffers - 1)),
        "SHARED_BYTES": shared,
        "ARGUMENT_BYTES": nbytes,
        "FIRST_COLUMNS": first,
        **dict(zip(("PRODUCT", "EACH_SUM"), product, strict=True)),
        **dict(zip(("SECOND_PRODUCT", "EACH_SECOND_SUM"), second, strict=True)),
    }
    text = f"{storing.text}#undef FUNCTION\n{hopper.text(__package__, 'pipeline.cu', macros)}"
    return gpu.Source(
        "product_pipeline", text, tile.threads, 0, nbytes, shared, shared, storing.contract
    )
