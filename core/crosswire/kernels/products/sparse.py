"""Plans the sparse ops. The inputs of a product or a diagonal need no `csr.conversion`."""

import math

from crosswire.kernels import cgen
from crosswire.kernels.products.sums import accumulator, code, even_share, file, pack_length
from crosswire.kernels.recipe import Recipe, Stage, group_size
from crosswire.kernels.text import as_macros
from crosswire.plugin import csr
from crosswire.plugin.call import Call
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.spec import Spec

# The longest rows that an item sums in few steps.
_ROW_WITHOUT_LEVELS = 15
_ROW_WITH_ONE_LEVEL = 256
_WIDEST_TEAM = 32
_MOST_VECTORS = 4
_TILES_IN_A_RUN = 64
"""An item may add up twice as many carries, one after another."""


def source(call: Call, kernel: str, **macros: int | str) -> str:
    """The whole text of a kernel that reads the call's matrix."""
    (data, columns, structure, *_), (out,) = call.inputs, call.outputs
    return code(
        kernel,
        data.dtype,
        out.dtype,
        out.dtype,
        DIAGONAL=len(call.inputs) == 3,
        COLUMN=cgen.ctype(columns.dtype),
        I=cgen.ctype(structure.dtype),
        SPLIT=call.params["layout"].split,
        **{key: getattr(csr, key) for key in ("TILE", "RECORD", "ROW", "ENTRY", "BASE", "CARRIES")},
        **macros,
    )


def recipe(call: Call) -> Recipe:
    """The launches for a GPU."""
    layout: csr.Layout = call.params["layout"]
    (out,), group = call.outputs, group_size(call.device)
    width, operands = math.prod(out.shape[1:]), tuple(range(len(call.inputs) + 1 + layout.split))
    if width == 1:
        levels = (layout.longest > _ROW_WITHOUT_LEVELS) + (layout.longest > _ROW_WITH_ONE_LEVEL)
        text = source(call, file("csr_vector.h"), GROUP=group, LEVELS=levels)
        sizes: tuple[int, ...] = layout.indptr_start, call.params.get("k", 0)
        return finished(call, Stage("csr_vector", text, layout.tiles, group, operands, sizes, True))
    pack = pack_length(accumulator(out.dtype), width)
    packs = width // pack
    # Narrow bands make more groups, with shorter walks, for a matrix too small to fill the device.
    filling = ceil_div(2 * call.device.info.compute_units, layout.tiles)
    lanes = ceil_div(packs, max(ceil_div(packs, _WIDEST_TEAM), filling))
    count = ceil_div(packs, lanes)
    text = source(call, file("csr_matrix.h"), GROUP=group, PACK=pack)
    groups, sizes = layout.tiles * count, (layout.indptr_start, width, count, lanes)
    return finished(call, Stage("csr_matrix", text, groups, group, operands, sizes, True))


def columns(call: Call) -> Recipe:
    """The launch of ``csr_columns``."""
    (counted, bounds), group = call.outputs, group_size(call.device)
    index, column = cgen.ctype(bounds.dtype), cgen.ctype(counted.dtype)
    text = as_macros([("I", index), ("COLUMN", column), ("GROUP", group)]) + file("csr_columns.h")
    stage = Stage("csr_columns", text, bounds.shape[0], group, (0, 1, 2, 3), ())
    return Recipe(stage.name, (stage,), packed=False)


def bands(out: Spec, vector_bytes: int) -> tuple[int, int, int]:
    """How a processor sums a row of the result, with a complex number as a pair of lanes.

    It gives the lanes of an element, the lanes of a vector, and the vectors that are summed at
    once. Those are 0 where the row is one element, so that vectors lie along the entries.
    """
    parts = 1 + (out.dtype.kind == "c")
    lanes, width = vector_bytes * parts // accumulator(out.dtype).itemsize, math.prod(out.shape[1:])
    if width == 1:
        return parts, lanes, 0
    lanes = min(lanes, next_power_of_two(width * parts))
    return parts, lanes, even_share(ceil_div(width * parts, lanes), _MOST_VECTORS)


def finished(call: Call, tiles: Stage) -> Recipe:
    """The stage that works through the tiles, then the one for their carries, if any."""
    layout: csr.Layout = call.params["layout"]
    (out,) = call.outputs
    width = math.prod(out.shape[1:])
    if not layout.split:
        return Recipe(tiles.name, (tiles,), packed=width > 1)
    places = min(next_power_of_two(width), _WIDEST_TEAM, tiles.group)
    group, count = min(tiles.group, places * _TILES_IN_A_RUN), ceil_div(width, places)
    groups = ceil_div(layout.tiles, group // places) * count
    text = source(call, file("csr_carries.h"), GROUP=group)
    structure_y_carries, sizes = (2, -2, -1), (layout.tiles, width, count, places)
    carries = Stage("csr_carries", text, groups, group, structure_y_carries, sizes, True)
    scratch = Spec(out.device, out.dtype, (layout.tiles, width))
    return Recipe(tiles.name, (tiles, carries), (scratch,), packed=width > 1)
