"""Finds a node's arrays and numbers among those of a call."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

from crosswire.plugin import Handle
from crosswire.runtime import runners
from crosswire.runtime.array import Array
from crosswire.schedule.graph import Buffer, Operand, Ref, Scalar

Env: TypeAlias = list[Any]
"""What one call has: its arguments, results and large temporaries, then the values of the tape."""


def getter(ref: Ref, place: int | None, fixed: dict[Buffer, Array]) -> Callable[[Env], Array]:
    """What gives a view's array, of a buffer that is at a place of each call, or else fixed."""
    if place is None:
        whole = fixed[ref.buffer]
        return lambda env: _view(whole, ref)
    return itemgetter(place) if ref == ref.buffer.whole else lambda env: _view(env[place], ref)


def binder(
    operands: Sequence[Operand],
    place_of: Callable[[Buffer], int | None],
    fixed: dict[Buffer, Array],
    tape_start: int,
) -> Callable[[Sequence[Any]], list[Any]]:
    """What gives a kernel's arguments. Most are known now."""
    known: list[Any] = [None] * len(operands)
    whole: list[tuple[int, int]] = []
    others: list[tuple[int, int, Callable[[Any], Any]]] = []
    for i, x in enumerate(operands):
        if isinstance(x, Scalar):
            if isinstance(x.value, int):
                others.append((i, tape_start + x.value, runners.argument(x.spec)))
            else:
                known[i] = x.constant
        elif (place := place_of(x.buffer)) is None:
            known[i] = _view(fixed[x.buffer], x)._handle
        elif x == x.buffer.whole:
            whole.append((i, place))
        else:
            others.append((i, place, partial(_handle, x)))

    def arguments(env: Sequence[Any]) -> list[Any]:
        args = known.copy()
        for i, place in whole:
            args[i] = env[place]._handle
        for i, place, convert in others:
            args[i] = convert(env[place])
        return args

    return arguments


def _view(whole: Array, ref: Ref) -> Array:
    """A view of the array that holds a buffer."""
    if ref.spec is whole._spec and not ref.offset and type(whole) is Array:
        return whole
    return whole._seen_as(ref.spec, ref.offset)


def _handle(ref: Ref, whole: Array) -> Handle:
    return whole._seen_as(ref.spec, ref.offset)._handle
