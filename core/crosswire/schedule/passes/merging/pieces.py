"""Arrays of which several nodes each fill a box, as ``concat``, ``pad`` and ``roll`` do."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from crosswire.ops.elementwise import ASTYPE
from crosswire.plugin import Shape
from crosswire.plugin.layout import restrided
from crosswire.schedule.graph import Buffer, Compute, Ref

MOST_PIECES = 16


class Piece(NamedTuple):
    node: Compute
    start: Shape
    shape: Shape


class Rolled(NamedTuple):
    """The array is a view of the same shape, moved on by ``shifts`` along each axis."""

    node: Compute
    view: Ref
    strides: Shape
    shifts: Shape


class Pieces(NamedTuple):
    """In the order of their writes. Together they cover the array."""

    pieces: tuple[Piece, ...]
    overlap: bool
    rolled: Rolled | None


def pieces_of(buffer: Buffer, writers: Sequence[Compute]) -> Pieces | None:
    """None unless each node writes one box of the buffer, and nothing is left unwritten."""
    found = [piece for node in writers[:MOST_PIECES] if (piece := piece_of(buffer, node))]
    if len(found) < len(writers):
        return None
    overlap = any(meet(a, b) for a, b in combinations(found, 2))
    if overlap:
        covered = found[0].shape == buffer.spec.shape
    else:
        covered = sum([math.prod(piece.shape) for piece in found]) == buffer.spec.size
    if not covered:
        return None
    return Pieces(tuple(found), overlap, None if overlap else _rolled(buffer, found))


def piece_of(buffer: Buffer, node: Compute) -> Piece | None:
    """None unless the node writes one box of the buffer, which is contiguous."""
    (out, *others), whole = node.outputs, buffer.spec
    if others or out.spec.dtype != whole.dtype or out.spec.extent[0] < 0:
        return None
    start, last = (np.unravel_index(out.offset + end, whole.shape) for end in out.spec.extent)
    shape = tuple([int(high - low) + 1 for low, high in zip(start, last, strict=True)])
    if min(shape, default=1) < 1 or math.prod(shape) != out.spec.size:
        return None
    strides = restrided(out.spec, shape)
    if strides is None or any(
        n > 1 and a != b for n, a, b in zip(shape, strides, whole.strides, strict=True)
    ):
        return None
    return Piece(node, tuple(map(int, start)), shape)


def meet(a: Piece, b: Piece) -> bool:
    sides = zip(a.start, a.shape, b.start, b.shape, strict=True)
    return all(i < j + n and j < i + m for i, m, j, n in sides)


def hull(a: Piece, b: Piece) -> Piece:
    """The least box around two."""
    start = tuple(map(min, a.start, b.start))
    sides = zip(start, a.start, a.shape, b.start, b.shape, strict=True)
    return Piece(b.node, start, tuple([max(i + m, j + n) - first for first, i, m, j, n in sides]))


def _rolled(buffer: Buffer, pieces: list[Piece]) -> Rolled | None:
    """Whether the pieces are copies of the corners of one view, each to the opposite corner."""
    whole = buffer.spec
    sources = [piece.node.inputs[0] for piece in pieces if piece.node.call.op is ASTYPE]
    views = [x for x in sources if type(x) is Ref and x.spec.dtype == whole.dtype]
    if len(views) < len(pieces) or len({view.buffer for view in views}) > 1:
        return None
    last = max(range(len(pieces)), key=lambda k: pieces[k].start)
    shifts, strides = pieces[last].start, [0] * whole.ndim
    for piece, view in zip(pieces, views, strict=True):
        if view.spec.shape != piece.shape or piece.node.outputs[0].spec.shape != piece.shape:
            return None
        for axis, length in enumerate(piece.shape):
            strides[axis] = view.spec.strides[axis] if length > 1 else strides[axis]
    for piece, view in zip(pieces, views, strict=True):
        offset = views[last].offset
        for axis, (start, length, n) in enumerate(
            zip(piece.start, piece.shape, whole.shape, strict=True)
        ):
            first = (start - shifts[axis]) % n
            if first + length > n or (length > 1 and view.spec.strides[axis] != strides[axis]):
                return None
            offset += first * strides[axis]
        if offset != view.offset:
            return None
    return Rolled(pieces[0].node, views[last], tuple(strides), shifts)
