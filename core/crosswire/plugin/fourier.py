"""Calls of the ``fft`` family, as libraries take them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from crosswire.plugin.call import Call


def transform(module: Any, call: Call) -> Callable[..., Any]:
    """The function of a module like `numpy.fft`, with the call's parameters."""
    s, axes, norm = (call.params[name] for name in ("s", "axes", "norm"))
    if len(axes) == 1:
        along_one = getattr(module, call.op.name.removesuffix("n"))
        return partial(along_one, n=s[0], axis=axes[0], norm=norm)
    return partial(getattr(module, call.op.name), s=s, axes=axes, norm=norm)
