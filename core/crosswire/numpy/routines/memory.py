"""NumPy's views by strides, and its questions about shared memory. No copy could serve these."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from crosswire.errors import UnsupportedError
from crosswire.interop import exporting
from crosswire.numpy.arguments import Function, Lacking, named
from crosswire.ops import checks
from crosswire.plugin import HostArray, Shape, Spec
from crosswire.runtime.array import Array, may_overlap

_SOMEWHERE = 1 << 12
"""Any address but the null pointer, in whose place NumPy would allocate."""


def _outline(x: Array, address: int) -> HostArray:
    """A NumPy array with this layout and no memory, for a function that reads no element."""
    facts = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{x.itemsize}",
        "shape": x.shape,
        "strides": tuple([stride * x.itemsize for stride in x._spec.strides]),
    }
    return np.asarray(SimpleNamespace(__array_interface__=facts))


def _asked_of(question: Function) -> Function:
    def shares(a: Any, b: Any, /, *effort: Any, **options: Any) -> bool:
        ours = [x for x in (a, b) if isinstance(x, Array)]
        if len(ours) == 2 and a._root is b._root:
            a, b = (_outline(x, _SOMEWHERE + x._offset * x.itemsize) for x in ours)
        elif all(map(exporting.in_host_memory, ours)):
            a, b = np.asarray(a), np.asarray(b)
        elif len(ours) == 2 and a.device is b.device and may_overlap(a, b):
            a, b = (_outline(x, a.device.runtime.address(x._handle)) for x in ours)
        else:
            # scikit-learn asks this of `asarray(x)`, and copies before it writes only if it may.
            stand_in = any(isinstance(v, np.ndarray) and not v.flags.writeable for v in (a, b))
            return stand_in and question is np.may_share_memory
        return bool(question(a, b, *effort, **options))

    return shares


FUNCTIONS: dict[str, Function] = {
    "may_share_memory": _asked_of(np.may_share_memory),
    "shares_memory": _asked_of(np.shares_memory),
}


def sliding_window_view(
    x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    window, shape, strides = checks.as_shape(window_shape), list(x.shape), x._spec.strides
    axes = (
        range(x.ndim)
        if axis is None
        else [checks.one_axis(a, x.ndim) for a in checks.as_shape(axis)]
    )
    for a, length in zip(axes, window, strict=True):
        if not 0 <= length <= shape[a]:
            raise ValueError(f"a window of shape {window} does not fit an array of {x.shape}")
        shape[a] -= length - 1
    view = x._view((*shape, *window), (*strides, *[strides[a] for a in axes]))
    if writeable and view._spec.repeats:
        raise Lacking("a way to write through windows that overlap")
    return view


@lru_cache(maxsize=256)
def _strided(x: Spec, shape: Shape | None, strides: Shape | None) -> tuple[Spec, int, int]:
    """The view's spec, with its extent."""
    lengths, steps = x.shape if shape is None else shape, None if x.contiguous else x.strides
    if strides is not None:
        if any(step % x.itemsize for step in strides):
            raise UnsupportedError(f"strides {strides} are not whole elements of {x.dtype}")
        steps = tuple([step // x.itemsize for step in strides])
    if min(lengths, default=0) < 0 or (steps is not None and len(steps) != len(lengths)):
        raise ValueError(f"shape {lengths} and strides {strides} describe no array")
    spec = Spec(x.device, x.dtype, lengths, steps)
    return spec, *spec.extent


def as_strided(
    x: Array, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    """It raises `UnsupportedError`, which is no fallback: NumPy would read out of bounds."""
    if not (type(shape) is type(strides) is tuple and {*map(type, shape + strides)} == {int}):
        shape, strides = (None if v is None else checks.as_shape(v) for v in (shape, strides))
    spec, low, high = _strided(x._spec, shape, strides)
    low, high = x._offset + low, (x._offset + high + 1) * spec.itemsize
    if spec.size and (low < 0 or high > x._root._spec.nbytes):
        raise UnsupportedError(
            f"shape {spec.shape} with strides {strides} leaves the array's memory"
        )
    view = x._seen_as(spec)
    if not (writeable or spec.repeats):
        view.flags.writeable = False
    return view


STRIDE_TRICKS = named(sliding_window_view, as_strided)
