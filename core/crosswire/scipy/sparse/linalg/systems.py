"""What the iterative solvers share: their arguments, inner products, and the Arnoldi process."""

from typing import Any, NamedTuple

import crosswire as cw
from crosswire.numpy.arguments import array, cast, held
from crosswire.plugin import DType, dtypes
from crosswire.runtime.array import Array
from crosswire.schedule.static.data import trust
from crosswire.scipy.sparse.linalg.operators import device_of, multiplier

_ROWS_AT_ONCE = 4
"""A basis is read in multiples of this many rows, so that its steps share plans."""


class System(NamedTuple):
    A: Any
    M: Any
    x: Array
    b: Array


def working_dtype(device: Any, *given: Any) -> DType:
    """Of floats, at least as wide as float32. Integers count as the device's widest."""
    with cw.use(device):
        known = [x.dtype for x in given if x.dtype is not None]
        floats = [d for d in known if dtypes.kind(d) in "fc"] or [held(float)]
        return cw.result_type(*floats, cw.float32)


def vector_of(name: str, x: Any, length: int, device: Any) -> Array:
    x = array(x, device)
    if x.shape not in ((length,), (length, 1)):
        raise ValueError(f"{name} has shape {x.shape}, but the matrix needs a vector of {length}")
    return cw.reshape(x, -1)


def system(A: Any, M: Any, x0: Any, b: Any) -> System:
    device = cw.device(device_of(A, b, x0, M))
    A, M = multiplier(A, device), None if M is None else multiplier(M, device)
    if A.shape[0] != A.shape[1] or (M is not None and M.shape != A.shape):
        shapes = [each.shape for each in (A, M) if each is not None]
        raise ValueError(f"the matrix and its preconditioner must be square and alike: {shapes}")
    b = vector_of("b", b, A.shape[0], device)
    b = cast(b, working_dtype(device, A, b))
    if x0 is None:
        return System(A, M, cw.zeros_like(b), b)
    x = product(M, b) if isinstance(x0, str) and x0 == "Mb" else vector_of("x0", x0, len(b), device)
    return System(A, M, cw.astype(x, b.dtype), b)


def threshold(b: Array, rtol: float, atol: float) -> tuple[float, float]:
    """The residual's norm at which a solver stops, and the norm of ``b``."""
    if atol is None or isinstance(atol, str) or atol < 0:
        raise ValueError(f"atol must be a number that is not negative, not {atol!r}")
    size = float(cw.linalg.vector_norm(b))
    return max(float(atol), float(rtol) * size), size


def product(A: Any, x: Array) -> Array:
    """In the dtype of ``x``. None is the identity."""
    return x if A is None else cw.astype(A @ x, x.dtype, copy=False)


def squared_norm(x: Array) -> Array:
    return cw.real(cw.vecdot(x, x))


def over(x: Array, divisor: Array) -> Array:
    """``x / divisor``, or ``x`` where a norm is 0."""
    return x * (1 / cw.where(divisor == 0, 1, divisor))


trust([product, squared_norm, over])


@cw.jit
def _orthogonalized(A: Any, M: Any, basis: Array, v: Array) -> tuple[Array, Array]:
    """Classical Gram-Schmidt, twice: it is as accurate as the modified one, and reads in blocks."""
    w = product(M, product(A, v))
    before = cw.sqrt(squared_norm(w))
    first = cw.conj(basis @ cw.conj(w))
    w = w - first @ basis
    second = cw.conj(basis @ cw.conj(w))
    w = w - second @ basis
    after = cw.sqrt(squared_norm(w))
    return over(w, after), cw.concat(
        [first + second, cw.astype(cw.stack([after, before]), w.dtype)]
    )


def extend(A: Any, M: Any, basis: Array, count: int, v: Array | None = None) -> tuple[Any, float]:
    """Add to the orthonormal rows ``basis[:count]`` what is new in ``M A v``. Later rows are zeros.

    By default ``v`` is the last row. It gives the coefficients on the host, and the norm of the new
    part, which is 0 if there is only rounding error.
    """
    rows = -(-count // _ROWS_AT_ONCE) * _ROWS_AT_ONCE
    basis[count], numbers = _orthogonalized(
        A, M, basis[:rows], basis[count - 1] if v is None else v
    )
    host = cw.to_numpy(numbers)
    after, before = host[-2:].real.tolist()
    return host[:count], 0.0 if after <= cw.finfo(basis.dtype).eps * before else after
