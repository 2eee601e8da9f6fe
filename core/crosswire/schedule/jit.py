"""The ``jit`` decorator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from crosswire.plugin import Device
from crosswire.runtime.selection import DeviceLike

if TYPE_CHECKING:
    from crosswire.schedule.jitted import Jitted

P = ParamSpec("P")
R = TypeVar("R")


@overload
def jit(
    fn: Callable[P, R], *, devices: Sequence[DeviceLike] | None = None, static: bool = False
) -> Jitted[P, R]: ...
@overload
def jit(
    fn: None = None, *, devices: Sequence[DeviceLike] | None = None, static: bool = False
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    fn: Any = None, *, devices: Sequence[DeviceLike] | None = None, static: bool = False
) -> Any:
    """Make a function faster, with the same results and side effects.

    Its ops are recorded while it runs, and then fused, placed and replayed together. With
    ``static=True`` its Python runs only once for each signature, as under ``jax.jit``.

    Without ``devices``, work stays where its data is. With them, each op goes to the one that has
    it, has room and is fastest, and arrays of several devices may meet in one op.

    >>> @cw.jit
    ... def centre(x, scale):
    ...     return (x - cw.mean(x)) * scale
    >>> print(centre(cw.asarray([1.0, 2.0, 6.0]), 0.5))
    [-1.  -0.5  1.5]
    """
    if isinstance(devices, str | Device):
        devices = [devices]
    if devices is not None and not (devices := list(devices)):
        raise ValueError(
            "jit needs at least one device, or devices=None to leave work with its data"
        )
    if fn is None:
        return functools.partial(jit, devices=devices, static=static)
    if not callable(fn):
        raise TypeError(f"jit takes a function, not {type(fn).__name__}: name devices as devices=")
    # The compiler takes a while to import, which a program without `jit` need not pay.
    from crosswire.schedule.jitted import Jitted

    return Jitted(fn, devices, static)
