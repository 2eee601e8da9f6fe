"""Operators that measure, make, reshape, join and cut tensors."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_onnx import layouts
from crosswire_onnx.operators.table import Ints, axis_of, choice, operator, single
from crosswire_onnx.values import Host, Tensor, dtype_of, is_float, namespace, widened

MOVES: dict[str, Any] = {"runs": "anywhere", "narrow": "moves"}


@operator("Identity", runs="as given")
def identity(x: Any) -> Any:
    return x


@operator("Shape", runs="anywhere", inspects="x")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Host:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", runs="anywhere", inspects="x")
def size_of(x: Tensor) -> Host:
    return np.array(math.prod(x.shape), np.int64)


@operator("ConstantOfShape", runs="anywhere", reads="shape")
def constant_of_shape(shape: Ints, *, value: Host | None = None) -> Host:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@operator("Range", runs="anywhere", fetches="start limit delta")
def range_of(start: Host, limit: Host, delta: Host, *, stash_type: int = 1) -> Host:
    first, end, step = start.item(), limit.item(), delta.item()
    if not is_float(start.dtype):
        return np.arange(first, end, step, dtype=start.dtype)
    count = math.ceil(((widened(limit) - widened(start)) / widened(delta)).item())
    return (first + np.arange(max(count, 0)) * step).astype(start.dtype)


@operator("EyeLike", inspects="x")
def eye_like(x: Tensor, *, k: int = 0, dtype: int | None = None) -> cw.Array:
    rows, columns = x.shape
    return cw.eye(rows, columns, k=k, dtype=x.dtype if dtype is None else dtype_of(dtype))


@operator("Reshape", reads="shape", **MOVES)
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    if not allowzero and 0 in shape:
        shape = [n or x.shape[axis] for axis, n in enumerate(shape)]
    if min(shape, default=0) < -1:
        raise ValueError(f"{shape} is not a shape")
    return namespace(x).reshape(x, tuple(shape))


@operator("Flatten", **MOVES)
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return namespace(x).reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", reads="axes", **MOVES)
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    ones = [axis for axis, n in enumerate(x.shape) if n == 1]
    return namespace(x).squeeze(x, axis=tuple(ones if axes in (None, []) else _listed(axes)))


@operator("Unsqueeze", reads="axes", **MOVES)
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    if type(x) is np.ndarray and axes in (0, [0]):  # Exporters put each length into a shape so.
        return x[None]
    return namespace(x).expand_dims(x, axis=tuple(_listed(axes)))


def _listed(axes: int | Ints) -> Ints:
    return [axes] if isinstance(axes, int) else axes


@operator("Transpose", **MOVES)
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return namespace(x).permute_dims(x, tuple(range(x.ndim)[::-1] if perm is None else perm))


@operator("TransposeStack", reads="stack shape", **MOVES)
def transpose_stack(x: Tensor, stack: Ints, shape: Ints, *, allowzero: Ints) -> Tensor:
    """Reshapes to a ``stack`` of matrices, transposes those and reshapes, often without a copy."""
    if x.ndim > 2 and x.size and tuple(stack) == (-1, *x.shape[-2:]) and tuple(shape) == x.mT.shape:
        return x.mT
    matrices = transpose(reshape(x, stack, allowzero=allowzero[0]), perm=(0, 2, 1))
    return reshape(matrices, shape, allowzero=allowzero[1])


@operator("Expand", reads="shape", **MOVES)
def expand(x: Tensor, shape: Ints) -> Tensor:
    if (wanted := tuple(_listed(shape))) == x.shape:
        return x
    return namespace(x).broadcast_to(x, np.broadcast_shapes(x.shape, wanted))


@operator("Tile", since=6, reads="repeats", **MOVES)
def tile(x: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != x.ndim:
        raise ValueError(f"it needs a count for each of {x.ndim} axes, not {repeats}")
    return namespace(x).tile(x, tuple(repeats))


@operator("Concat", since=4, **MOVES)
def concat(*tensors: Tensor, axis: int) -> Tensor:
    """An empty tensor may have any shape, as exporters start a growing cache with one."""
    filled = [x for x in tensors if x.size] or tensors
    if len(filled) == 1:
        return filled[0]
    xp, axis = namespace(*filled), axis_of(axis, filled[0].ndim)
    if xp is np:
        return np.concat(filled, axis=axis)
    return layouts.along(lambda axes, *each: cw.concat(each, axis=axes[0]), [axis], *filled)


def pieces(x: Tensor, lengths: Ints, axis: int) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise ValueError(f"an axis of length {x.shape[axis]} cannot be cut into {lengths}")
    ends = pairwise(accumulate(lengths, initial=0))
    return [x[(slice(None),) * axis + (slice(*pair),)] for pair in ends]


@operator("Split", since=2, reads="split", **MOVES)
def split_up(
    x: Tensor, split: Ints | None = None, *, axis: int, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    if not split:
        length, count = x.shape[axis], num_outputs or outputs
        each = -(-length // count)
        split = [each] * (count - 1) + [length - each * (count - 1)]
    return tuple(pieces(x, split, axis))


@operator("Slice", reads="starts ends axes steps", **MOVES)
def slice_of(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    index = [slice(None)] * x.ndim
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        length = x.shape[axis_of(axis, x.ndim)]
        # Going backwards from before the first element, ONNX takes it, and Python does not.
        bounded = min(max(step, -length - 1), length + 1)
        index[axis] = slice(max(start, -length), end, bounded)
    return x[(*index, ...)]


@operator("Pad", since=2, reads="pads axes", **MOVES)
def pad(x: Tensor, pads: Ints, value: Any = None, axes: Ints | None = None, *, mode: str) -> Tensor:
    """Negative widths crop, before the others are added."""
    choice(dict.fromkeys(("constant", "reflect", "edge", "wrap")), mode, "mode")
    axes = range(x.ndim) if axes is None else axes
    widths, index = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        # A crop of more than the whole axis goes on into the other side's padding.
        excess = min(x.shape[axis] + min(before, 0) + min(after, 0), 0)
        widths[axis] = max(before + excess, 0), max(after + excess, 0)
        index[axis] = slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0))
    xp, x = namespace(x), x[(*index, ...)]
    if not any(map(any, widths)):
        return x
    if value is None and x.dtype.kind == "O":
        value = ""
    how = {}
    if mode == "constant" and value is not None:
        how["constant_values"] = value if isinstance(value, float | str) else xp.reshape(value, ())

    def padded(places: Ints, x: Tensor) -> Tensor:
        return xp.pad(x, [widths[places.index(axis)] for axis in range(x.ndim)], mode, **how)

    return layouts.along(padded, range(x.ndim), x)


@operator("Trilu", runs="anywhere", reads="k")
def triangle(x: Tensor, k: Any = 0, *, upper: int) -> Tensor:
    xp = namespace(x)
    return (xp.triu if upper else xp.tril)(x, k=single(k))


@operator("DepthToSpace")
def depth_to_space(x: cw.Array, *, blocksize: int, mode: str = "DCR") -> cw.Array:
    (n, channels, height, width), b = x.shape, blocksize
    layouts = {
        "DCR": ((b, b, channels // b**2), (0, 3, 4, 1, 5, 2)),
        "CRD": ((channels // b**2, b, b), (0, 1, 4, 2, 5, 3)),
    }
    depth, order = choice(layouts, mode, "mode")
    moved = cw.permute_dims(cw.reshape(x, (n, *depth, height, width)), order)
    return cw.reshape(moved, (n, channels // b**2, height * b, width * b))


@operator("SpaceToDepth")
def space_to_depth(x: cw.Array, *, blocksize: int, mode: str = "DCR") -> cw.Array:
    (n, channels, height, width), b = x.shape, blocksize
    order = choice({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "mode")
    moved = cw.permute_dims(cw.reshape(x, (n, channels, height // b, b, width // b, b)), order)
    return cw.reshape(moved, (n, channels * b * b, height // b, width // b))
