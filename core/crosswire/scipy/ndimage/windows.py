"""The one kernel behind every filter.

The input is padded first. The window of each output is then a run of memory, in which the same
*taps* pick the elements, so that no index depends on the boundary mode. A *fold* is a function of
that run, the taps and a table of its own.

On a GPU, a small window is a *stencil* instead. Its fold gets whole shifted views as the elements,
and `jit` makes one kernel of that and the padding.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from operator import add
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import Function
from crosswire.numpy.fusing import is_on_a_gpu
from crosswire.plugin import DType, HostArray, Shape
from crosswire.plugin.spec import row_major
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage.arguments import on_host, padded, padding_of, uploaded

STENCILS_FROM = 1 << 20
"""Elements. Below this a call takes as long as its kernels, and a plan for its shape is a waste."""
MOST_STENCIL_TAPS = 64
STENCILS_KEPT = 64


def tapped(run: Any, taps: Any, k: Any) -> Any:
    """The clamp changes no tap, and shows the compiler that the index needs no check."""
    return run[min(max(taps[k], 0), len(run) - 1)]


def _stored(value: Any, dtype: DType) -> Any:
    """As in C, a float is cut to a whole number, which then wraps."""
    is_cut = dtype.kind in "biu" and value.dtype.kind == "f"
    return cw.astype(value, cw.int64) if is_cut else value


@cache
def _kernel(fold: Function) -> Function:
    def slide(runs: Any, taps: Any, table: Any, out: Any) -> None:
        for place in cw.parallel(*out.shape):
            out[place] = _stored(fold(runs[place], taps, table), out.dtype)

    return cw.kernel(slide)


def is_stencil(x: Array, taps: int) -> bool:
    return x.size >= STENCILS_FROM and 0 < taps <= MOST_STENCIL_TAPS and is_on_a_gpu(x)


@lru_cache(maxsize=STENCILS_KEPT)
def _stencil(
    fold: Function, footprint: bytes, window: Shape, padding: tuple[Any, ...], like: tuple[Any, ...]
) -> Function:
    """``like`` has the result's dtype and the input's spec, so that each has one trace."""
    corners, dtype = np.argwhere(np.frombuffer(footprint, bool).reshape(window)).tolist(), like[0]

    def stencil(x: Array, table: Array) -> Array:
        source = padded(x, *padding)
        views = [source[tuple(map(slice, at, map(add, at, x.shape)))] for at in corners]
        return cw.astype(_stored(fold(views, range(len(views)), table), dtype), dtype)

    return cw.jit(stencil, static=True)


def _merged(shape: Sequence[int], strides: Sequence[int]) -> tuple[list[int], list[int]]:
    """As few axes as reach the same elements."""
    lengths, steps = [1], [0]
    for n, stride in zip(shape, strides, strict=True):
        if lengths[-1] == 1 or steps[-1] == n * stride:
            lengths[-1], steps[-1] = lengths[-1] * n, stride
        else:
            lengths, steps = [*lengths, n], [*steps, stride]
    return lengths, steps


@lru_cache(maxsize=STENCILS_KEPT)
def _runs(shape: Shape, footprint: bytes, window: Shape) -> tuple[HostArray, Shape, Any]:
    """The taps, the merged lengths, and the shape and strides of the runs in the padded array."""
    strides = row_major(tuple([n + m - 1 for n, m in zip(shape, window, strict=True)]))
    corners = np.argwhere(np.frombuffer(footprint, bool).reshape(window))
    taps = (corners @ np.array(strides, np.int64)).astype(np.int64)
    lengths, steps = _merged(shape, strides)
    return taps, (*lengths,), ((*lengths, int(taps.max(initial=0)) + 1), (*steps, 1))


def folded(
    fold: Function,
    x: Array,
    footprint: HostArray,
    origins: Sequence[int],
    mode: Any,
    cval: Any,
    table: HostArray,
    dtype: DType,
) -> Array:
    """The fold at each element. The taps are the footprint's true elements, in their order."""
    widths = [(n // 2 + k, (n - 1) // 2 - k) for n, k in zip(footprint.shape, origins, strict=True)]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"the origin {origins} lies outside a window of shape {footprint.shape}")
    if is_stencil(x, int(np.count_nonzero(footprint))) and padding_of(mode):
        padding = tuple(widths), mode, on_host(cval).item()
        stencil = _stencil(fold, footprint.tobytes(), footprint.shape, padding, (dtype, x._spec))
        return stencil(x, uploaded(table))
    source, out = padded(x, widths, mode, cval), cw.empty(x.shape, dtype=dtype)
    if not x.size:
        return out
    source = source if source._spec.contiguous else source.copy(order="C")
    taps, lengths, runs = _runs(x.shape, footprint.tobytes(), footprint.shape)
    _kernel(fold)(source._view(*runs), uploaded(taps), uploaded(table), cw.reshape(out, lengths))
    return out


def line(length: int, origin: int, axis: int, ndim: int) -> tuple[HostArray, list[int]]:
    """The footprint and the origins of a filter along one axis."""
    if length < 1:
        raise ValueError(f"a filter needs a size of at least 1, not {length}")
    shape = [length if k == axis else 1 for k in range(ndim)]
    return np.ones(shape, bool), [origin * (k == axis) for k in range(ndim)]
