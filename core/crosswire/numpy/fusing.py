"""Compositions that are fused in eager code too, and kernels."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, TypeVar

from crosswire.functions import kernels
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, active
from crosswire.schedule.jit import jit
from crosswire.schedule.static.data import trust

R = TypeVar("R")

FUSED_FROM = 1 << 15
"""Elements. Below this the temporaries stay in a CPU's cache, and fusing saves only the calls.
On a GPU those are launches, so there any size gains."""
BY_LINES = ("cpu",)
"""The kinds of device whose few threads each take a long line of elements."""


def fused(function: Callable[..., R], smallest: int | None = None) -> Callable[..., R]:
    """Run a function under `jit` if one of its arrays is large, or is on a GPU.

    Its result must depend on its arguments alone, so that `jit` may skip its Python. A call that
    makes a large array from small ones says so with ``size=``.
    """
    trust([function])
    jitted = cache(partial(jit, function))

    @wraps(function)
    def run(*args: Any, size: float = 0) -> Any:
        if active() is EAGER:
            least = FUSED_FROM if smallest is None else smallest
            if size >= least:
                return jitted()(*args)
            for x in args:
                if isinstance(x, Array) and x._spec.size >= (1 if is_on_a_gpu(x) else least):
                    return jitted()(*args)
        return function(*args)

    return run


def formula(function: Callable[..., R]) -> Callable[..., R]:
    """`fused` at every size, for elementwise work. Its one kernel serves all shapes."""
    return fused(function, 1)


def is_on_a_gpu(x: Array) -> bool:
    """Whether work should be cut by elements. A line for each would leave most work-items idle."""
    return x._spec.device.info.kind not in BY_LINES


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`crosswire.kernel` at the first call, which spares other programs the compiler's import."""
    compiled = cache(partial(kernels.kernel, function))
    return wraps(function)(lambda *args: compiled()(*args))
