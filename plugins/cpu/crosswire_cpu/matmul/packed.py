"""Linear layers and convolutions with packed weights, for which nothing is copied.

A row is one position of the output. Nothing that is compiled in depends on the input's shape.
"""

import itertools
import math
from typing import Any

import numpy as np

from crosswire.kernels import windows
from crosswire.kernels.windows import Axis, is_depthwise
from crosswire.plugin import Answer, Call, Convert, DType, Spec, dtypes
from crosswire.plugin.layout import broadcast_strides, ceil_div, even_share, restrided, round_up
from crosswire.plugin.neighbours import Neighbours, neighbours_of
from crosswire_cpu.common import epilogues, written
from crosswire_cpu.common.operations import calls_numpy
from crosswire_cpu.device import target
from crosswire_cpu.device.launch import Operand, Workspace
from crosswire_cpu.matmul import quads
from crosswire_cpu.matmul.packed_code import REGISTERS, SPARE, Form, Sizes, item

# Set by the layers of BERT, ResNet-50 and Piper, on AVX-512.
FEWEST_TILE_ROWS = 6
"""A panel is as wide as leaves registers for so many."""
STRETCH_BYTES = 128 << 10
"""Of a panel. Two stay in the second cache, beside the rows."""
BLOCK_BYTES = 256 << 10
"""Of the input, for a block of short rows."""
BLOCK_ROWS = 192, 768
"""The fewest that hide the time which weights take to arrive from memory, and the most."""
FEWEST_ROWS = 24
"""Of a block that is cut to give each thread some."""
ITEMS_PER_UNIT = 8
MOST_STARTS = 1 << 15
"""The addresses that a work item notes, if a window has very many taps."""


def panel_width(dtype: DType, filters: int) -> int:
    if dtype == dtypes.int8 and quads.AVAILABLE:
        dtype = dtypes.int32
    elif dtype not in (dtypes.float32, dtypes.float64):
        return 0
    lanes = target.lanes(dtype)
    return lanes * even_share(ceil_div(filters, lanes), REGISTERS // FEWEST_TILE_ROWS)


def takes(product: Call) -> bool:
    """Whether the kernel for a product can apply its neighbours."""
    around, (sums,) = neighbours_of(product), product.outputs
    if around.norm or around.parts > 1 or _obstacle(product) or not _has_own_width(product):
        return False
    if (program := around.epilogue) is None:
        return True
    # Until the last stretch, the output holds the sums.
    fits = around.out.itemsize == sums.itemsize and all(d.kind != "c" for d in program.dtypes)
    return fits and not any(map(calls_numpy, program.steps)) and _steps(product) is not None


def _has_own_width(call: Call) -> bool:
    panels = call.inputs[1]
    return panels.shape[-2] == panel_width(panels.dtype, call.params["filters"])


def _steps(product: Call) -> list[tuple[int, ...]] | None:
    """The strides of the epilogue's other inputs from row to row and from filter to filter."""
    around, filters = neighbours_of(product), product.params["filters"]
    shape, found = around.out.shape, []
    for x in around.others:
        spread = Spec(x.device, x.dtype, shape, broadcast_strides(x, shape))
        steps = restrided(spread, (around.out.size // filters, filters))
        if steps is None or (filters > 1 and steps[1] not in (0, 1)):
            return None
        found.append(steps)
    return found


def _obstacle(call: Call) -> Convert | None:
    x, *others = call.inputs
    *steps, along = broadcast_strides(x, x.shape)
    pack = others[0].shape[-1]
    is_in_words = (along == 1 or x.shape[-1] == 1) and not any(step % pack for step in steps)
    if is_in_words and all(each.contiguous for each in others):
        return None
    return Convert(x if is_in_words else x.dense(), *[each.dense() for each in others])


def kernel(call: Call) -> Answer:
    (x, panels, *bias), (out,), around = call.inputs, call.outputs, neighbours_of(call)
    (count, *_, width, pack), filters = panels.shape, out.shape[-1]
    if not _has_own_width(call):
        return None
    if obstacle := _obstacle(call):
        return obstacle
    steps = _steps(call) or []
    along = tuple([bool(step) for _, step in steps])
    vectors = width // target.lanes(out.dtype)
    kind = bool(filters % width), bool(bias), is_depthwise(x, panels)
    form = Form(out.dtype, vectors, *kind, around.epilogue, along)
    axes, channels = _geometry(call)
    rows, taps = out.size // filters, math.prod([axis.taps for axis in axes])
    block = _block(call, form, rows, count, channels, taps)
    depth = even_share(taps * channels, STRETCH_BYTES // (width * out.itemsize))
    depth = round_up(depth, channels) if channels < depth else depth
    sizes = Sizes(rows, block, filters, count, channels, taps, depth, len(axes))
    distances = itertools.product(*[range(0, a.taps * a.dilation, a.dilation) for a in axes])
    table = np.array([*sizes, *itertools.chain(*axes, *distances)], np.int64)
    word = out.dtype if pack > 1 else x.dtype
    args: list[Any] = [Operand(0, word), Operand(1, word), Operand(1 + len(bias), out.dtype), table]
    args += [
        np.zeros(max(channels, filters * form.depthwise), word),
        Workspace(dtypes.int64, taps * (block + SPARE)),
    ]
    args += _results(around, len(call.inputs), steps)
    items = ceil_div(rows, block) * count
    cost = call.operations / 2 / pack / form.lanes * target.VECTOR_NS / items
    stage = written.stage(item, form, args, items, cost)
    return epilogues.kernel("packed panels", call, stage)


def _results(around: Neighbours, first: int, steps: list[tuple[int, ...]]) -> list[Any]:
    """The output, and each other input of the epilogue with its stride from row to row."""
    found: list[Any] = [Operand(first + len(steps), around.out.dtype)]
    for number, (x, (down, _)) in enumerate(zip(around.others, steps, strict=True), first):
        found += [Operand(number, x.dtype), down]
    return found


def _geometry(call: Call) -> tuple[list[Axis], int]:
    """The axes of the rows, and the words that each tap reads in one run."""
    (x, panels, *_), (out,), params = call.inputs, call.outputs, call.params
    _, *window, channels, _, pack = panels.shape
    plain = [1] * (x.ndim - 1 - len(window))
    moves = [
        (*plain, *each) for each in (window, params.get("stride", ()), params.get("dilation", ()))
    ]
    befores = [0] * len(plain) + [before for before, _ in params.get("padding", ())]
    steps = [step // pack for step in x.strides[:-1]]
    *outer, last = windows.fewest(map(Axis, x.shape, steps, out.shape, *moves, befores))
    is_run = last.step == channels and last.dilation == 1 and not last.is_padded
    if is_run and not is_depthwise(x, panels):
        return [*outer, last._replace(taps=1)], channels * last.taps
    return [*outer, last], channels


def _block(call: Call, form: Form, rows: int, panels: int, channels: int, taps: int) -> int:
    fewest, most = BLOCK_ROWS
    block = min(max(BLOCK_BYTES // (channels * form.total.itemsize), fewest), most)
    units = call.device.info.compute_units
    count = ceil_div(rows, min(block, ceil_div(MOST_STARTS, taps)))
    count = max(count, min(ceil_div(ITEMS_PER_UNIT * units, panels), rows // fewest))
    if count * panels < ITEMS_PER_UNIT * units:  # So few must come out even.
        count = min(round_up(count, units // math.gcd(units, panels)), ceil_div(rows, FEWEST_ROWS))
    return round_up(ceil_div(rows, count), form.rows)
