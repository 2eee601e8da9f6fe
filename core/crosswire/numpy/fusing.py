"""Compositions that are fused in eager code too, and kernels."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, TypeVar

from crosswire.functions import kernels
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, active
from crosswire.schedule.jit import jit
from crosswire.schedule.static.data import trust

F = TypeVar("F", bound=Callable[..., Any])

FUSED_FROM = 1 << 15
"""Elements. Below this the temporaries stay in a CPU's cache, and fusing saves only the calls."""


def fused(function: F, smallest: int | None = None) -> F:
    """Run a function under `jit` if one of its arrays is large.

    Its result must depend on its arguments alone, so that `jit` may skip its Python.
    """
    trust([function])
    jitted = cache(partial(jit, function))

    @wraps(function)
    def run(*args: Any) -> Any:
        if active() is EAGER:
            least = FUSED_FROM if smallest is None else smallest
            for x in args:
                if isinstance(x, Array) and x._spec.size >= least:
                    return jitted()(*args)
        return function(*args)

    return run  # type: ignore[return-value]


def formula(function: F) -> F:
    """`fused` at every size, for elementwise work. Its one kernel serves all shapes."""
    return fused(function, 1)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`crosswire.kernel` at the first call, which spares other programs the compiler's import."""
    compiled = cache(partial(kernels.kernel, function))
    return wraps(function)(lambda *args: compiled()(*args))
