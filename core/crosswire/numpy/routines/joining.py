"""NumPy's functions that copy arrays, or parts of them, side by side."""

from collections.abc import Sequence
from typing import Any

from crosswire.functions import casting, joining, segments, triangles, views
from crosswire.functions.host import created
from crosswire.numpy import arguments
from crosswire.numpy.arguments import (
    Function,
    Lacking,
    array,
    at_least,
    cast,
    common_dtype,
    in_dtype,
    is_number,
    named,
    require_cast,
    stored,
)
from crosswire.numpy.fusing import fused
from crosswire.numpy.routines.shapes import with_three_axes
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array

FEW_PLANES = 8


def _parts(given: Any) -> list[Array]:
    if not hasattr(given, "__getitem__"):
        raise TypeError(f"the arrays to join are a sequence, not a {type(given).__name__}")
    if not len(given):
        raise ValueError("there are no arrays to join")
    return arguments.arrays(*given)


def _joined(
    join: Function, parts: Sequence[Array], axis: Any, out: Any, dtype: Any, rule: Any
) -> Any:
    if out is not None and dtype is not None:
        raise TypeError("out and dtype cannot both be given")
    dtype = out.dtype if isinstance(out, Array) else dtype
    dtype = common_dtype(*parts) if dtype is None else dtypes.as_dtype(dtype)
    for source in {part.dtype for part in parts}:
        require_cast(source, dtype, rule)
    if casting.common_dtype(*parts) != dtype:
        parts = [cast(part, dtype) for part in parts]
    return stored(join(parts, axis=axis), out)


def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    parts = _parts(arrays)
    if axis is None and any(map(is_number, arrays)):
        if out is not None or dtype is not None:
            raise Lacking("numbers among the arrays")
        dtype = common_dtype(*arguments.operands(*arrays))
        parts = [in_dtype(part, dtype) for part in arguments.operands(*arrays)]
    return _joined(joining.concat, parts, axis, out, dtype, casting)


def _stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    return _joined(joining.stack, _parts(arrays), axis, out, dtype, casting)


def _vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [at_least(2, part) for part in _parts(tup)]
    return _joined(joining.concat, parts, 0, None, dtype, casting)


def _hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [at_least(1, part) for part in _parts(tup)]
    return _joined(joining.concat, parts, int(parts[0].ndim > 1), None, dtype, casting)


def _diff(a: Array, n: int = 1, axis: int = -1, *args: Any, **edges: Any) -> Any:
    if n == 0:
        return a
    edges |= dict(zip(("prepend", "append"), args, strict=False))
    a, *given = arguments.arrays(a, *edges.values())
    if given:
        dtype = common_dtype(a, *given)
        a, edges = cast(a, dtype), {k: cast(v, dtype) for k, v in zip(edges, given, strict=True)}
    return joining.diff(a, n=n, axis=axis, **edges)


def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if not a.ndim and axis is not None:
        raise ValueError("a zero-dimensional array has no axis to roll")
    return created(joining.roll(a, shift, axis=axis))


def _repeat(a: Array, repeats: Any, axis: Any = None) -> Array:
    counts = repeats if is_number(repeats) else array(repeats, a.device)
    if isinstance(counts, Array):
        require_cast(counts.dtype, dtypes.int64, "safe")
        # One count on the host needs no wait.
        counts = counts if counts.ndim or counts is repeats else repeats
        counts = cast(counts, dtypes.int64) if isinstance(counts, Array) else int(counts)
    return segments.repeat(a if a.ndim else a[None], counts, axis=axis)


@fused
def _interleaved(*planes: Array) -> Array:
    """One kernel, as a copy of each plane would touch every cache line of the result."""
    return concatenate(planes, 2)


def _dstack(tup: Any) -> Array:
    parts = [with_three_axes(part) for part in _parts(tup)]
    is_thin = 1 < len(parts) <= FEW_PLANES and all(x.shape[2] == 1 for x in parts)
    return _interleaved(*parts) if is_thin else concatenate(parts, 2)


def _column_stack(tup: Any) -> Array:
    return concatenate([x if x.ndim > 1 else at_least(2, x).T for x in _parts(tup)], 1)


def _tile(A: Array, reps: Any) -> Array:
    return created(joining.tile(A, reps))


def _square(m: Array) -> Array:
    """NumPy takes a vector for each row of a square matrix."""
    return views.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m


def _tril(m: Array, k: int = 0) -> Array:
    return triangles.tril(_square(m), k=k)


def _triu(m: Array, k: int = 0) -> Array:
    return triangles.triu(_square(m), k=k)


FUNCTIONS = {
    **named(concatenate, _stack, _vstack, _hstack, _dstack, _column_stack),
    **named(_diff, _repeat, _roll, _tile, _tril, _triu),
    "concat": concatenate,
    "row_stack": _vstack,
}
