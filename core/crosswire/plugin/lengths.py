"""Lets a program say that its lengths change from call to call, so that few kernels serve all."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SHORT, LONG = 16, 128

_VARY: ContextVar[bool] = ContextVar("crosswire_varying_lengths", default=False)
vary = _VARY.get
"""Whether a hook should answer with a kernel that is compiled for as few sizes as it can be."""


@contextmanager
def varying_lengths(varying: bool = True, /) -> Iterator[None]:
    """Prefer kernels that serve many lengths to those tuned for one, in this thread or task.

    It is for ops that are called one by one on shapes which seldom recur, where a compile would
    cost more than it saves. A shape keeps the kernel that it got first. `jit` pays it no heed.

    >>> with cw.varying_lengths():
    ...     print(cw.nn.softmax(cw.zeros(2)))
    [0.5 0.5]
    """
    token = _VARY.set(varying)
    try:
        yield
    finally:
        _VARY.reset(token)


def typical(length: int) -> int:
    """The length to choose a kernel for. While lengths `vary`, it is 1, `SHORT` or `LONG`."""
    if length <= 1 or not vary():
        return length
    return SHORT if length <= SHORT else LONG
