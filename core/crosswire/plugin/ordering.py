"""Calls of the ``sort`` family, as libraries take them."""

from collections.abc import Callable
from typing import Any

from crosswire.plugin.call import Call


def directed(xp: Any, call: Call, ascending: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A library's stable, ascending ``sort`` or ``argsort``, turned the way that the call asks.

    Libraries lack ``descending``, or differ on its NaN, so they sort the reversed array.
    """
    axis = call.params["axis"]
    last = call.inputs[0].shape[axis] - 1

    def descending(x: Any) -> Any:
        result = xp.flip(ascending(xp.flip(x, axis=axis)), axis=axis)
        return result if call.op.name == "sort" else last - result

    return descending if call.params["descending"] else ascending
