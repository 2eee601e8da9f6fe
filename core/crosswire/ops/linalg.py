"""Decompositions and solvers, on batches of matrices.

Inputs are floating, of one dtype, with any strides, and never empty. The two inputs of ``solve``
are matrices with the same batch axes. ``cholesky`` reads and gives the lower triangle.

No kernel raises: the core does, for the matrices whose results are NaN throughout. A kernel gives
that for a matrix that holds a NaN or an infinity (``svd``, ``svdvals``, ``eig``, ``eigvals``),
whose result would hold one (``inv``, ``cholesky``), or that is singular or holds a NaN (``solve``).
The rest of the batch is not affected, and no right side of ``solve`` affects another.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from crosswire.errors import LinAlgError
from crosswire.ops import checks
from crosswire.plugin import Call, Device, DType, Op, Shape, Spec, dtypes
from crosswire.plugin.matrices import guarded

Outputs = list[tuple[DType, Shape]]
"""The dtype of each output, and its shape after the batch axes."""


def require_matrices(op: Op | str, shape: Shape, *, square: bool = False) -> None:
    """Raise `LinAlgError`, as NumPy does, unless the last two axes are those of a matrix."""
    try:
        checks.require_matrices(op, shape, square=square)
    except ValueError as error:
        raise LinAlgError(*error.args) from None


def _like(dtype: DType, m: int, n: int) -> Outputs:
    return [(dtype, (m, n))]


def _det(dtype: DType, m: int, n: int) -> Outputs:
    return [(dtype, ())]


def _slogdet(dtype: DType, m: int, n: int) -> Outputs:
    return [(dtype, ()), (dtypes.real_of(dtype), ())]


def _eigvals(dtype: DType, m: int, n: int) -> Outputs:
    return [(dtypes.promote(dtype, dtypes.complex64), (n,))]


def _eig(dtype: DType, m: int, n: int) -> Outputs:
    return [*_eigvals(dtype, m, n), (dtypes.promote(dtype, dtypes.complex64), (n, n))]


def _qr(dtype: DType, m: int, n: int, mode: str) -> Outputs:
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr's mode is 'reduced' or 'complete', not {mode!r}")
    k = m if mode == "complete" else min(m, n)
    return [(dtype, (m, k)), (dtype, (k, n))]


def _svdvals(dtype: DType, m: int, n: int) -> Outputs:
    return [(dtypes.real_of(dtype), (min(m, n),))]


def _svd(dtype: DType, m: int, n: int, full_matrices: bool) -> Outputs:
    left, right = (m, n) if full_matrices else (min(m, n),) * 2
    return [(dtype, (m, left)), *_svdvals(dtype, m, n), (dtype, (right, n))]


def _rule(
    outputs: Callable[..., Outputs], op: Op, device: Device, *inputs: Spec, **params: Any
) -> Call:
    x, last = inputs[0], inputs[-1]
    checks.require_kind(op, x.dtype, "fc")
    require_matrices(op, x.shape, square=op not in (QR, SVD, SVDVALS))
    if last.shape[-2] != x.shape[-2]:
        raise ValueError(f"{op}: right sides of shape {last.shape} do not fit {x.shape}")
    results = outputs(x.dtype, *last.shape[-2:], **params)
    specs = tuple([Spec(device, dtype, (*x.shape[:-2], *shape)) for dtype, shape in results])
    operations = x.size * min(x.shape[-2:]) * (1 if op in (CHOLESKY, SOLVE, DET, SLOGDET) else 9)
    # Of no elements, `slogdet` adds 1 to the sign itself, and the factorisations never get here.
    constant = None if x.size else float(op is DET)
    return Call(op, device, inputs, specs, params, operations=operations, constant=constant)


def _library(xp: Any, call: Call) -> Callable[..., Any]:
    if call.op is DET:
        return partial(_determinant, xp)
    return guarded(xp, call, partial(getattr(xp.linalg, call.op.name), **call.params))


def _determinant(xp: Any, x: Any) -> Any:
    """A library's own ``det`` may multiply the pivots in turn, and overflow on the way."""
    sign, logarithm = xp.linalg.slogdet(x)
    return sign * xp.exp(logarithm)


def _op(name: str, outputs: Callable[..., Outputs]) -> Op:
    return Op(name, "linalg", partial(_rule, outputs), _library)


CHOLESKY = _op("cholesky", _like)
SOLVE = _op("solve", _like)
INV = _op("inv", _like)
DET = _op("det", _det)
SLOGDET = _op("slogdet", _slogdet)
QR = _op("qr", _qr)
SVD = _op("svd", _svd)
SVDVALS = _op("svdvals", _svdvals)
EIG = _op("eig", _eig)
EIGVALS = _op("eigvals", _eigvals)
