"""The parts of matrices on one side of a diagonal."""

import operator

from crosswire.functions.composite import composite
from crosswire.functions.creation import generate
from crosswire.functions.elementwise import where
from crosswire.ops import checks
from crosswire.plugin import Program, Spec, Step, dtypes
from crosswire.runtime.array import Array, spec_of

_PAST = Program(
    (dtypes.int64,), (Step("index", (), dtypes.int64), Step("greater", (1, 0), dtypes.bool_)), (2,)
)
"""Whether an element's position is past the input."""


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
    (m, n), k = x.shape[-2:], operator.index(k)
    flags = generate(_PAST, Spec(x.device, dtypes.bool_, (m + n,)), min(max(k, -m), n) + m)
    return flags._view((m, n), (-1, 1), m)
