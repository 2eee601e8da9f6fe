"""NumPy's products and contractions."""

import string
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions import contractions, einsum
from crosswire.functions.host import created
from crosswire.functions.views import reshape
from crosswire.numpy.arguments import (
    Function,
    Lacking,
    arrays,
    at_least,
    cast,
    common_dtype,
    computed,
    named,
    require_cast,
    stored,
    vector,
)
from crosswire.numpy.routines.creation import in_order
from crosswire.numpy.routines.reductions import total
from crosswire.numpy.routines.shapes import diagonal
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array


def with_booleans(product: Function) -> Function:
    """A product that also takes booleans, whose sum is whether any term is true."""

    def run(*terms: Array, **options: Any) -> Array:
        if all(getattr(term, "dtype", None) == dtypes.bool_ for term in terms):
            return product(*[cast(term, dtypes.float32) for term in terms], **options) != 0
        return product(*terms, **options)

    return run


matmul, _contracted = with_booleans(cw.matmul), with_booleans(contractions.tensordot)
_summed = with_booleans(lambda *terms, subscripts: einsum.einsum(subscripts, *terms))


def _factors(a: Any, b: Any) -> list[Array]:
    pair = arrays(a, b)
    if any(isinstance(v, list | tuple) and not x.size for v, x in zip((a, b), pair, strict=True)):
        raise Lacking("the dtype of an empty list")
    return pair


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = _factors(a, b)
    if isinstance(out, Array) and not out._spec.contiguous:
        raise ValueError("dot needs a contiguous out")
    if not (a.ndim and b.ndim):
        return stored(a * b, out, "no")
    if b.ndim <= 2:
        return stored(matmul(a, b), out, "no")
    return stored(_contracted(a, b, axes=([-1], [-2])), out, "no")


def _outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b = arrays(a, b)
    return stored(reshape(a, (a.size, 1)) * reshape(b, -1), out)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    return created(_contracted(*arrays(a, b), axes=axes))


def _trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return total(diagonal(a, offset, axis1, axis2), -1, dtype, out)


def _einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    if not operands:
        raise ValueError("einsum needs subscripts and at least one array")
    if order not in ("C", "F", "A", "K"):
        raise Lacking(f"order={order!r}")
    subscripts, given = _as_text(operands)
    terms = arrays(*given)
    if len(terms) == 1 and out is None and (view := einsum.view(subscripts, *terms)) is not None:
        if dtype is not None and dtypes.as_dtype(dtype) != view.dtype:
            raise Lacking("a dtype for a view, which NumPy's versions treat differently")
        return computed(view)
    everything = [*terms, out] if isinstance(out, Array) else terms
    dtype = common_dtype(*everything) if dtype is None else dtypes.as_dtype(dtype)
    for x in everything:
        require_cast(x.dtype, dtype, casting)
    result = _summed(*[cast(term, dtype) for term in terms], subscripts=subscripts)
    return stored(in_order(result, order), out, casting)


def _as_text(given: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the operands of a call in which each operand has a list of numbers."""
    if isinstance(given[0], str):
        return given[0], given[1:]
    letters = dict(enumerate(string.ascii_uppercase + string.ascii_lowercase)) | {...: "..."}
    lists = [*given[1::2], *given[-1:] * (len(given) % 2)]
    if not all(label in letters for labels in lists for label in labels):
        raise ValueError("a subscript of einsum is an ellipsis, or an integer from 0 to 51")
    terms = ["".join(map(letters.__getitem__, labels)) for labels in lists]
    output = f"->{terms.pop()}" if len(given) % 2 else ""
    return ",".join(terms) + output, given[: 2 * len(terms) : 2]


def einsum_path(*operands: Any, **options: Any) -> Any:
    """NumPy's choice, which needs only the shapes. `einsum` always chooses for itself."""
    outlines = [np.broadcast_to(0.0, x.shape) if isinstance(x, Array) else x for x in operands]
    return np.einsum_path(*outlines, **options)


def inner(a: Any, b: Any, /) -> Array:
    a, b = _factors(a, b)
    if b.ndim == 1 and a.ndim and dtypes.bool_ not in (a.dtype, b.dtype):
        return a @ b
    return computed(_contracted(a, b, axes=([-1], [-1]))) if a.ndim and b.ndim else a * b


def vdot(a: Any, b: Any, /) -> Array:
    a, b = _factors(a, b)
    return matmul(vector(a).conj(), vector(b))


def kron(a: Array, b: Array) -> Array:
    a, b = at_least(b.ndim, a), at_least(a.ndim, b)
    outside = reshape(a, [n for length in a.shape for n in (length, 1)])
    inside = reshape(b, [n for length in b.shape for n in (1, length)])
    shape = [m * n for m, n in zip(a.shape, b.shape, strict=True)]
    return computed(reshape(outside * inside, shape))


def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = cw.moveaxis(a, axisa, -1), cw.moveaxis(b, axisb, -1)
    if 2 in (a.shape[-1], b.shape[-1]):
        raise Lacking("vectors of length 2, which NumPy has deprecated")
    return cw.moveaxis(cw.linalg.cross(a, b), -1, axisc)


FUNCTIONS = named(_dot, _outer, tensordot, _trace, _einsum, einsum_path, inner, vdot, kron, cross)
