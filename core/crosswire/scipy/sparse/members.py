"""SciPy's methods and attributes of a sparse matrix, which `crosswire.sparse.sparray` looks up."""

from typing import Any, NoReturn

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import cast, stored
from crosswire.runtime.array import Array, sealed
from crosswire.scipy.sparse import arithmetic, formats, indexing, ordering, products, reductions
from crosswire.scipy.sparse.formats import coo_array, in_format
from crosswire.scipy.sparse.ordering import unpacked, upright
from crosswire.scipy.sparse.rows import packed, to_dense, without_zeros
from crosswire.sparse import csr_array


def _compressed(a: Any) -> csr_array:
    if a.format == "coo":
        raise AttributeError("a coo_array has row and col: call tocsr() for compressed indices")
    return upright(a if a.format == "csr" else a.T)


def _toarray(a: Any, order: Any = None, out: Any = None) -> Array:
    if order is not None and out is not None:
        raise ValueError("toarray takes order or out, not both")
    dense = to_dense(unpacked(a.T)).T if a.format == "csc" else to_dense(unpacked(a.tocsr()))
    return cnp.asarray(dense, order=order) if out is None else stored(dense, out, "no")


def _transpose(a: Any, axes: Any = None, copy: bool = False) -> Any:
    if axes not in (None, (1, 0)):
        raise ValueError(f"the axes of a sparse matrix can only be swapped, not put as {axes}")
    return a.T


def _nonzero(a: Any) -> tuple[Array, Array]:
    entries = a.tocoo()
    keep = entries._values != 0
    return entries.row[keep], entries.col[keep]


def _reshape(a: Any, *shape: Any, order: str = "C", copy: bool = False) -> coo_array:
    if order not in ("C", "F"):
        raise ValueError(f"order is 'C' or 'F', not {order!r}")
    whole = cw.broadcast_to(cw.empty((), dtype=cw.bool, device=a.device), a.shape)
    lengths = cw.reshape(whole, shape[0] if len(shape) == 1 else shape).shape
    if len(lengths) != 2:
        raise ValueError(f"a sparse matrix has two axes, not shape {lengths}")
    if order == "F":
        return _reshape(a.tocoo().T, lengths[::-1]).T
    entries = a.tocoo()
    places = cast(entries.row, cw.int64) * a.shape[1] + entries.col
    return coo_array((entries._values, (places // lengths[1], places % lengths[1])), lengths)


def _canonical(a: Any, keep_zeros: bool = True) -> Any:
    if keep_zeros:
        return formats.canonical(a)
    return in_format(packed(without_zeros(unpacked(ordering.canonical(a.tocsr()))), True), a.format)


def _truth(a: Any) -> bool:
    if a.shape != (1, 1):
        raise ValueError(f"a sparse matrix of shape {a.shape} is not true or false: test its nnz")
    return bool(a.toarray())


def _refusal(remedy: str) -> Any:
    def refuse(a: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"a sparse matrix cannot be changed: {remedy}")

    return refuse


MEMBERS: dict[str, Any] = {
    **arithmetic.MEMBERS,
    **reductions.MEMBERS,
    "__getitem__": indexing.getitem,
    "__matmul__": products.matmul,
    "__bool__": _truth,
    "data": lambda a: sealed((a if a.format == "coo" else _compressed(a))._values),
    "indices": lambda a: sealed(unpacked(_compressed(a)).indices),
    "indptr": lambda a: sealed(unpacked(_compressed(a)).indptr),
    "has_sorted_indices": lambda a: ordering.least_step(_compressed(a)) >= 0,
    "has_canonical_format": lambda a: ordering.least_step(_compressed(a)) > 0,
    "asformat": in_format,
    "tocsc": lambda a, copy=False: in_format(a, "csc"),
    "tocoo": lambda a, copy=False: in_format(a, "coo"),
    "toarray": _toarray,
    "todense": _toarray,
    "copy": lambda a: a,
    "dot": lambda a, b: a @ b if getattr(b, "ndim", 0) else a * b,
    "diagonal": lambda a, k=0: a.T.diagonal(-k) if a.format == "csc" else a.tocsr().diagonal(k),
    "transpose": _transpose,
    "nonzero": _nonzero,
    "reshape": _reshape,
    "canonical": _canonical,
    "__setitem__": _refusal("build one from triplets, or add another to it"),
    "setdiag": _refusal("add a diags_array to it"),
    "sum_duplicates": _refusal("write A = A.canonical()"),
    "sort_indices": _refusal("write A = A.canonical()"),
    "eliminate_zeros": _refusal("write A = A.canonical(keep_zeros=False)"),
}
