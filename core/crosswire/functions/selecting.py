"""Getting elements by their positions."""

from crosswire.functions.composite import composite
from crosswire.functions.creation import arange
from crosswire.functions.indexing import index_array
from crosswire.functions.views import reshape
from crosswire.ops import checks
from crosswire.ops.index import GATHER
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import apply


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The elements at some positions along an axis, which a vector need not name.

    >>> print(cw.take(cw.asarray([10, 20, 30]), cw.asarray([2, -3])))
    [30 10]
    """
    shape = spec_of(x).shape
    if axis is None and len(shape) != 1:
        raise ValueError(f"take needs an axis for an array of shape {shape}")
    axis = checks.one_axis(axis or 0, len(shape))
    return apply(GATHER, x, index_array(indices, shape[axis], x.device), axis=axis)


@composite
def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """From each line along an axis, the elements that the same line of ``indices`` names.

    >>> print(cw.take_along_axis(cw.asarray([[1, 2], [3, 4]]), cw.asarray([[1], [0]])))
    [[2]
     [3]]
    """
    ndim = spec_of(x).ndim
    axis = checks.one_axis(axis, ndim)
    if spec_of(indices).ndim != ndim:
        raise ValueError(f"indices of shape {indices.shape} need as many axes as {x.shape}")
    grid = [
        index_array(indices, length, x.device)
        if a == axis
        else reshape(arange(length, device=x.device), (length, *[1] * (ndim - a - 1)))
        for a, length in enumerate(x.shape)
    ]
    return apply(GATHER, x, *grid, axis=0)
