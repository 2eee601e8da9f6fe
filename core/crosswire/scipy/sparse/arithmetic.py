"""Elementwise arithmetic on sparse matrices."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import array, cast, common_dtype, held, is_number
from crosswire.numpy.fusing import is_on_a_gpu
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.formats import (
    canonical,
    csc_array,
    in_format,
    to_csr,
    unwrapped,
    with_values,
)
from crosswire.scipy.sparse.ordering import unpacked, upright
from crosswire.scipy.sparse.rows import (
    LANES,
    Rows,
    empty,
    filtered,
    gathered,
    index_dtype,
    packed,
    plus,
    row_numbers,
    without_zeros,
)
from crosswire.sparse import sparray


def times(a: Any, b: Any) -> Any:
    """In a kernel. Booleans multiply as they do in NumPy."""
    return a & b if a.dtype.kind == "b" else a * b


_OF_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "add": plus,
    "subtract": lambda a, b: a ^ b if a.dtype.kind == "b" else a - b,
    "multiply": times,
    "maximum": lambda a, b: a | b if a.dtype.kind == "b" else cw.maximum(a, b),
    "minimum": lambda a, b: a & b if a.dtype.kind == "b" else cw.minimum(a, b),
    "not_equal": lambda a, b: a != b,
    "less": lambda a, b: a < b,
    "greater": lambda a, b: a > b,
}
"""The operations that give 0 for two zeros, by their names in NumPy."""
_COMPARISONS = "not_equal", "less", "greater"


@cache
def _merging(name: str) -> Any:
    operation = _OF_NUMBERS[name]

    def merge(
        a: Any, a_at: Any, a_starts: Any, b: Any, b_at: Any, b_starts: Any, *results: Any
    ) -> None:
        """Each row is written where it would start if no entries had met or cancelled."""
        (values, columns, lengths), zero = results, a.dtype.type(0)
        for i in cw.parallel(len(lengths)):
            p: Any = int(a_starts[i])
            q: Any = int(b_starts[i])
            p_end, q_end, start = int(a_starts[i + 1]), int(b_starts[i + 1]), p + q
            place = start
            while p < p_end or q < q_end:
                # No branch depends on the columns, as a CPU could not predict it.
                p_safe, q_safe = min(p, len(a) - 1), min(q, len(b) - 1)
                left = cw.where(p < p_end, int(a_at[p_safe]), 1 << 62)
                right = cw.where(q < q_end, int(b_at[q_safe]), 1 << 62)
                value = operation(
                    cw.where(left <= right, a[p_safe], zero),
                    cw.where(right <= left, b[q_safe], zero),
                )
                values[place], columns[place] = value, min(left, right)
                p, q = p + int(left <= right), q + int(right <= left)
                place += int(value != 0)
            lengths[i] = place - start

    return cw.kernel(merge)


@cache
def _interleaving(name: str, is_second: bool, is_alone: bool = False) -> Any:
    operation = _OF_NUMBERS[name]

    def interleave(own: Any, other: Any, values: Any, columns: Any) -> None:
        """Each entry of one matrix finds its place among those of both, by bisecting the other's
        row. Where two meet, the first matrix's gets the result and the second's gets 0.

        A matrix that ``is_alone`` keeps its places, as the other's own entries would all give 0."""
        (data, at, starts), (others, other_at, other_starts) = own, other
        zero = data.dtype.type(0)
        for i, lane in cw.parallel(len(starts) - 1, LANES):
            for first in range(starts[i], starts[i + 1], LANES):
                if (entry := int(first) + lane) < starts[i + 1]:
                    column, low, high = at[entry], other_starts[i], other_starts[i + 1]
                    while low < high:
                        middle = low + ((high - low) >> 1)
                        is_before = other_at[middle] < column
                        low, high = (middle + 1, high) if is_before else (low, middle)
                    meets = low < other_starts[i + 1] and other_at[low] == column
                    if is_second:
                        place, value = entry + low + int(meets), operation(zero, data[entry])
                        values[place] = values.dtype.type(0) if meets else value
                    else:
                        place = entry if is_alone else entry + low
                        values[place] = operation(data[entry], others[low] if meets else zero)
                    columns[place] = column

    return cw.kernel(interleave)


def _merged(name: str, a: Rows, b: Rows) -> Rows:
    dtype, most = common_dtype(a.data, b.data), a.data.size + b.data.size
    is_alone = name == "multiply" and is_on_a_gpu(a.data) and bool(cw.all(cw.isfinite(b.data)))
    most = a.data.size if is_alone else most
    values = empty(most, dtypes.bool_ if name in _COMPARISONS else dtype, a.data)
    columns = empty(most, a.indices.dtype, values)
    starts = a.indptr if is_alone else cast(a.indptr, index_dtype(most)) + b.indptr
    parts = [x for m in (a, b) for x in (cast(m.data, dtype), m.indices, m.indptr)]
    given = (*map(_readable, parts),)
    if is_on_a_gpu(a.data):
        _interleaving(name, False, is_alone)(given[:3], given[3:], values, columns)
        if not is_alone:
            _interleaving(name, True)(given[3:], given[:3], values, columns)
        return filtered(Rows(values, columns, starts, a.shape), values != 0)
    _merging(name)(*given, values, columns, lengths := empty(a.shape[0], starts.dtype, values))
    return gathered(Rows(values, columns, starts, a.shape), starts, lengths)


def _readable(x: Array) -> Array:
    return x if x.size else cw.zeros(1, dtype=x.dtype, device=x.device)


def _compressed(result: Any, like: sparray) -> Any:
    return in_format(to_csr(result), "csc" if like.format == "csc" else "csr")


def _operand(other: Any, matrix: sparray) -> Any:
    """A matrix, a dense array or a number; or None for what gets its own turn."""
    if isinstance(other := unwrapped(other), sparray) or is_number(other):
        return other
    if hasattr(other, "tocsr"):
        return to_csr(other, device=matrix.device)
    is_numeric = isinstance(other, Array | np.ndarray | np.generic | list | tuple)
    return array(other, matrix.device) if is_numeric else None


def _is_scalar(other: Any) -> bool:
    return not getattr(other, "ndim", 0)


def _dense(other: Any) -> Any:
    return other.toarray() if isinstance(other, sparray) else other


def _of_two(name: str, a: Any, b: Any) -> Any:
    if a.shape != b.shape:
        raise ValueError(f"sparse matrices of shapes {a.shape} and {b.shape} cannot be combined")
    if isinstance(a, csc_array):
        return csc_array.of_transpose(_of_two(name, a.T, b.T))
    return packed(_merged(name, *[unpacked(canonical(m.tocsr())) for m in (a, b)]), True)


def _sum(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, sparray) and isinstance(b, sparray):
        return _of_two(name, a, b)
    if not (_is_scalar(a) or _is_scalar(b)):
        return getattr(cnp, name)(_dense(a), _dense(b))
    if b if _is_scalar(b) else a:
        raise NotImplementedError("a sparse matrix plus a number is dense: call toarray() first")
    return a if _is_scalar(b) else b if name == "add" else -b


def _selecting(name: str, a: Any, b: Any) -> Any:
    """A comparison or an extreme. With a dense array the result is dense."""
    ufunc = getattr(cnp, name)
    if isinstance(b, sparray) and name in _OF_NUMBERS:
        return _of_two(name, a, b)
    if _is_scalar(b) and not ufunc(0, b):
        rows = unpacked(canonical(a.tocsr()))
        return _compressed(packed(without_zeros(rows._replace(data=ufunc(rows.data, b))), True), a)
    dense = ufunc(a.toarray(), _dense(b))
    return _compressed(dense, a) if _is_scalar(b) or isinstance(b, sparray) else dense


def _product(a: Any, b: Any) -> Any:
    if _is_scalar(b):
        return with_values(a, cnp.multiply(a._values, b))
    if isinstance(b, sparray) and a.shape == b.shape:
        return _of_two("multiply", a, b)
    shape = cw.broadcast_shapes(a.shape, b.shape)
    if shape != a.shape:
        whole = isinstance(b, sparray) and b.shape == shape
        return _compressed(_product(b, a) if whole else cnp.multiply(a.toarray(), _dense(b)), a)
    rows = unpacked(matrix := upright(a.tocsr()))
    factors = cw.broadcast_to(_dense(b), shape)[row_numbers(rows), rows.indices]
    return _compressed(with_values(matrix, cnp.multiply(rows.data, factors)), a)


def _quotient(a: Any, b: Any) -> Any:
    if isinstance(b, sparray):
        return cnp.divide(*[_in_double(m).toarray() for m in (a, b)])
    return _product(
        _in_double(a) if _is_scalar(b) else a, cnp.divide(1.0, b) if not is_number(b) else 1 / b
    )


def _in_double(a: Any) -> Any:
    return a if a.dtype.kind == "c" else astype(a, held(float))


def power(a: Any, n: Any, dtype: Any = None) -> Any:
    if np.ndim(n) or not n:
        raise NotImplementedError("the power of a sparse matrix needs one exponent other than 0")
    return mapped(lambda x: cnp.power(cast(x, dtype), n), a)


def mapped(function: Callable[[Array], Array], a: Any) -> Any:
    """A function that keeps 0, of each element."""
    a = canonical(a)
    return with_values(a, function(a._values))


def astype(a: Any, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Any:
    values = a._values.astype(dtype, casting=casting, copy=False)
    return a if values.dtype == a.dtype else with_values(a, values)


def _operator(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(matrix: Any, other: Any) -> Any:
        other = _operand(other, matrix)
        return NotImplemented if other is None else function(matrix, other)

    return method


def _method(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(matrix: Any, other: Any) -> Any:
        if (operand := _operand(other, matrix)) is None:
            raise TypeError(f"a sparse matrix cannot be combined with {type(other).__name__}")
        return function(matrix, operand)

    return method


def _named(function: Callable[..., Any], name: str) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(name, a, b)


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda a: mapped(getattr(cnp, name), a)


_RELATIONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "gt": "greater"}
_RELATIONS |= {"le": "less_equal", "ge": "greater_equal"}
_KEEPING_ZERO = (
    "arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt "
    "tan tanh trunc"
)
MEMBERS: dict[str, Any] = {
    "__add__": _operator(_named(_sum, "add")),
    "__radd__": _operator(_named(_sum, "add")),
    "__sub__": _operator(_named(_sum, "subtract")),
    "__rsub__": _operator(lambda a, b: _sum("subtract", b, a)),
    "__mul__": _operator(_product),
    "__rmul__": _operator(_product),
    "__truediv__": _operator(_quotient),
    "__pow__": power,
    "__neg__": lambda a: with_values(a, cnp.negative(a._values)),
    "__abs__": _unary("abs"),
    **{f"__{key}__": _operator(_named(_selecting, name)) for key, name in _RELATIONS.items()},
    **{name: _method(_named(_selecting, name)) for name in ("maximum", "minimum")},
    **{name: _unary(name) for name in _KEEPING_ZERO.split()},
    **dict.fromkeys(["conj", "conjugate"], lambda a, copy=True: with_values(a, a._values.conj())),
    "real": lambda a: with_values(a, cnp.real(a._values).copy()),
    "imag": lambda a: with_values(a, cnp.imag(a._values).copy()),
    "multiply": _method(_product),
    "power": power,
    "astype": astype,
}
