"""Products of float16 or bfloat16 matrices on tensor cores, summed in float32.

Four sub-groups each keep a quarter of a square tile of the output in fragments. The group walks the
inner axis in steps, and the next step's operands are copied to a second buffer of shared memory
while this one's are multiplied. An operand lies there as it does in global memory, and is
transposed as its fragments are loaded. One that is not aligned is copied element by element.
"""

from functools import partial
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest, index_dtype, nest
from crosswire.gpu.common.tensor_cores import (
    VECTOR,
    Staged,
    as_neighbours,
    of_row,
    staged_size,
    strided,
)
from crosswire.gpu.matmul import thin
from crosswire.gpu.matmul.panels import Matrix, has_vectors
from crosswire.gpu.matmul.tiled import corner, is_along_inner
from crosswire.lang import Value, fragments
from crosswire.lang.fragments import LANES, SIDE
from crosswire.plugin import Call, Device, DType, Kernel, lengths
from crosswire.plugin.gemm import Gemm
from crosswire.plugin.layout import ceil_div

# These were chosen by reasoning. Other values have not been timed.
GROUP = 4 * LANES
RESIDENT = {128: 2, 64: 4}
"""The groups that share a compute unit, by the side of their tile."""
DEPTHS = 64, 32, 16
SHORTEST_PART = 256
PRODUCTS_PER_US = 800_000
"""For one compute unit."""
EXTRA_DEPTH = 128
"""The start of a tile and its stores take as long as this much of the inner axis."""


class Block(NamedTuple):
    """A group computes ``side`` by ``side`` sums, and takes ``depth`` products of each a step."""

    side: int
    depth: int

    @property
    def operand(self) -> int:
        """The elements of shared memory for one operand of one step, either way round."""
        return max(staged_size(self.side, self.depth), staged_size(self.depth, self.side))


def matmul_in_fragments(
    a: Matrix,
    b: Matrix,
    c: Matrix,
    loops: Nest,
    sizes: tuple[Value, Value, Value],
    span: Value,
    part_stride: Value,
    *,
    block: Block,
    along_inner: tuple[bool, bool],
) -> None:
    """``b`` is transposed. The grid's second axis cuts the inner axis into parts of ``span``."""
    (m, n, k), side, part = sizes, block.side, lang.group_id(1)
    lang.keep_resident(RESIDENT[side])
    lang.start_late()
    matrix, top, left = corner(side, side, m, n)
    length = min(span, k - part * span)
    sources = (
        a.moved(loops.offset(0, matrix)).at(top, part * span),
        b.moved(loops.offset(1, matrix)).at(left, part * span),
    )

    def fetch(i: int, start: Any, staged: Staged) -> None:
        x, extents = sources[i].at(0, start), ((m - top, n - left)[i], length - start)
        x, extents = (x, extents) if along_inner[i] else (x.T, extents[::-1])
        find = strided(x.data + x.offset, x.row_stride)
        if in_vectors[i]:
            staged.fill(find, *extents)
        else:
            staged.fill(find, *extents, x.column_stride)

    in_vectors = [
        has_vectors(x if along else x.T, VECTOR) & ((k if along else lines) % VECTOR == 0)
        for x, along, lines in zip(sources, along_inner, (m, n), strict=True)
    ]
    y, x, vectors = block_sums(fetch, a.data.dtype, length, block, along_inner)
    top, left = top + y, left + x
    c = c.moved(matrix * c.batch_stride + part * part_stride).at(top, left)
    if has_vectors(c, 4) & (n % 4 == 0):
        for (row, skip), values in vectors.items():
            if (row < m - top) & (skip < n - left):
                (c.data + c.at(row, 0).offset + skip).store(values)
    else:
        for (row, skip), values in vectors.items():
            for i in lang.unrolled(4):
                if (row < m - top) & (skip + i < n - left):
                    (c.data + c.at(row, 0).offset)[skip + i] = values[i]


def block_sums(
    fetch: Any, dtype: DType, length: Value, block: Block, along_inner: tuple[bool, bool]
) -> Any:
    """This work-item's corner in a block, and its vectors of sums by their distance from that.

    ``fetch(operand, start, staged)`` fills shared memory with an operand's step from ``start`` on.
    """
    (side, depth), memory = block, lang.shared(dtype, 4 * block.operand)
    staged = [
        Staged(memory + i * block.operand, *(block if along else block[::-1]))
        for i, along in enumerate(along_inner)
    ]
    sub_group, skips = lang.local_id() // LANES, lang.unrolled(0, side // 2, SIDE)
    y, x = sub_group // 2 * (side // 2), sub_group % 2 * (side // 2)
    sums, buffer = [[fragments.zeros() for _ in skips] for _ in skips], 0
    for i in lang.unrolled(2):
        fetch(i, 0, staged[i])
    for start in lang.loop(0, length, depth, unroll=1):
        lang.await_copies()
        if start + depth < length:
            for i in lang.unrolled(2):
                fetch(i, start + depth, staged[i].moved(buffer ^ 2 * block.operand))
        now = [each.moved(buffer) for each in staged]
        for d in lang.unrolled(0, depth, SIDE):
            lefts = [now[0].fragment(y, i, d, transposed=not along_inner[0]) for i in skips]
            rights = [
                now[1].fragment(x, j, d, right=True, transposed=not along_inner[1]) for j in skips
            ]
            sums = [
                [fragments.multiply_add(p, q, own) for q, own in zip(rights, line, strict=True)]
                for p, line in zip(lefts, sums, strict=True)
            ]
        buffer ^= 2 * block.operand
    traded = {
        (row, skip): as_neighbours(of_row(own, row % SIDE))
        for row in range(0, side // 2, 8)
        for skip, own in zip(skips, sums[row // SIDE], strict=True)
    }
    vectors = {place: values for place, (_, values) in traded.items()}
    return y + fragments.corner()[0], x + traded[0, 0][0], vectors


def blocking(
    device: Device, dtype: DType, m: int, n: int, k: int, batch: int, large_from: float = 1
) -> tuple[Block, int] | None:
    """The block, and the part of the inner axis that one group walks, if there are tensor cores.

    The larger block is taken where it gives ``large_from`` groups or more for each compute unit.
    """
    limits = gpu.limits(device)
    if limits.group < GROUP or not fragments.multiplies(limits.target, dtype):
        return None
    tiles = {side: batch * ceil_div(m, side) * ceil_div(n, side) for side in RESIDENT}
    side = 128 if tiles[128] >= large_from * limits.units and 3 * tiles[128] <= tiles[64] else 64
    blocks = [Block(side, depth) for depth in DEPTHS]
    if not (block := next((x for x in blocks if 8 * x.operand <= limits.shared_bytes), None)):
        return None
    if lengths.vary():
        return block._replace(side=64), ceil_div(k, block.depth) * block.depth
    wanted = max(1, min(limits.units * RESIDENT[side] // tiles[side], k // SHORTEST_PART))
    return block, ceil_div(k, wanted * block.depth) * block.depth


def kernel(call: Call, gemm: Gemm, rival_us: float) -> Kernel | None:
    """None without tensor cores for the dtype, or if matrices so small are quicker without them."""
    (m, *a_strides), (n, *b_strides), k, batch = gemm
    limits, (out,), index = gpu.limits(call.device), call.outputs, index_dtype(call)
    if not (found := blocking(call.device, call.inputs[0].dtype, m, n, k, batch.size)):
        return None
    block, span = found
    tiles, parts = batch.size * ceil_div(m, block.side) * ceil_div(n, block.side), ceil_div(k, span)
    if tiles * block.side**2 * (k + EXTRA_DEPTH) > rival_us * PRODUCTS_PER_US * limits.units:
        return None
    scratch, adding = thin.adding(out, parts, partial(gpu.operands, call))
    left, right, *results = gpu.operands(call, *scratch)
    a, b = Matrix(left, 0, *a_strides), Matrix(right, 0, *b_strides)
    run = gpu.launch(
        call.device,
        matmul_in_fragments,
        (tiles, parts),
        GROUP,
        *(a, b, Matrix(results[-1], 0, n, 1, m * n), nest(batch, index), (m, n, k), span, out.size),
        index=index,
        block=block,
        along_inner=(is_along_inner(a, m), is_along_inner(b, n)),
    )
    name = "matmul in fragments" + " and in parts" * (parts > 1)
    return gpu.kernel(name, run, *adding, scratch=scratch)
