"""The parts of matrices on one side of a diagonal."""

from crosswire.functions.composite import composite
from crosswire.functions.creation import arange
from crosswire.functions.elementwise import where
from crosswire.ops import checks
from crosswire.runtime.array import Array, spec_of


@composite
def tril(x: Array, /, *, k: int = 0) -> Array:
    """Each matrix with zeros above its ``k``-th diagonal.

    >>> print(cw.tril(cw.ones((2, 2))))
    [[1. 0.]
     [1. 1.]]
    """
    return where(_above("tril", x, k), False, x)


@composite
def triu(x: Array, /, *, k: int = 0) -> Array:
    """Each matrix with zeros below its ``k``-th diagonal.

    >>> print(cw.triu(cw.ones((2, 2))))
    [[1. 1.]
     [0. 1.]]
    """
    return where(_above("triu", x, k - 1), x, False)


def _above(name: str, x: Array, k: int) -> Array:
    """Which elements lie above a diagonal: a view of one flag for each diagonal."""
    checks.require_matrices(name, spec_of(x).shape)
    m, n = x.shape[-2:]
    flags = arange(-m, n, device=x.device) > min(max(k, -m), n)
    return flags._view((m, n), (-1, 1), m)
