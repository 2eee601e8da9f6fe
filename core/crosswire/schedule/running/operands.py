"""Finds a node's arrays and numbers among those of a call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any, TypeAlias

from crosswire.plugin import Handle, Spec
from crosswire.runtime import runners
from crosswire.runtime.array import Array
from crosswire.schedule.graph import Buffer, Operand, Ref

Env: TypeAlias = list[Any]
"""What one call has: its arguments, results and large temporaries, then the values of the tape."""
Step: TypeAlias = Callable[[Env], object]


def getter(ref: Ref, place: int | None, fixed: Mapping[Buffer, Array]) -> Callable[[Env], Array]:
    """What gives a view's array, of a buffer that is at a place of each call, or else fixed."""
    if place is None:
        whole = fixed[ref.buffer]
        return lambda env: _view(whole, ref)
    return itemgetter(place) if ref == ref.buffer.whole else lambda env: _view(env[place], ref)


@dataclass(slots=True)
class Arguments:
    """Those of one kernel."""

    known: list[Any]
    """With None for those that differ from call to call."""
    whole: list[tuple[int, int]]
    """The position of each that is a whole array of the `Env`, and its place there."""
    views: list[tuple[int, int, Ref]]
    """The same for views of those."""
    numbers: list[tuple[int, int, Spec]]
    places: list[int]
    """Of the arrays."""

    def of(self, env: Sequence[Any]) -> list[Any]:
        args = self.known.copy()
        for i, place in self.whole:
            args[i] = env[place]._handle
        for i, place, ref in self.views:
            args[i] = env[place]._seen_as(ref.spec, ref.offset)._handle
        for i, place, spec in self.numbers:
            args[i] = converter(spec)(env[place])
        return args


converter = cache(runners.argument)
"""By the spec of a scalar, of which there are few."""


class Binder:
    """Works out once the arguments that are the same at every call, for many kernels."""

    def __init__(self, fixed: Mapping[Buffer, Array], tape_start: int) -> None:
        self._fixed, self._tape_start = fixed, tape_start
        self._known: dict[Any, Any] = {}

    def bind(self, operands: Sequence[Operand], places: Mapping[Buffer, int]) -> Arguments:
        """``places`` has the buffers that are not fixed."""
        known: list[Any] = []
        whole: list[tuple[int, int]] = []
        views: list[tuple[int, int, Ref]] = []
        numbers: list[tuple[int, int, Spec]] = []
        used = []
        for i, x in enumerate(operands):
            value = place = None
            if isinstance(x, Ref):
                if (place := places.get(x.buffer)) is None:
                    value = self._fixed_handle(x)
                elif x.spec is x.buffer.spec and not x.offset:
                    whole.append((i, place))
                else:
                    views.append((i, place, x))
            elif isinstance(x.value, int):
                numbers.append((i, self._tape_start + x.value, x.spec))
            elif (value := self._known.get(x)) is None:
                value = self._known[x] = x.constant
            known.append(value)
            if place is not None:
                used.append(place)
        return Arguments(known, whole, views, numbers, used)

    def _fixed_handle(self, ref: Ref) -> Handle:
        # Many buffers take turns in one slot, mostly through the same view.
        array = self._fixed[ref.buffer]
        key = id(array), ref.spec, ref.offset
        if (handle := self._known.get(key)) is None:
            handle = self._known[key] = _view(array, ref)._handle
        return handle


def _view(whole: Array, ref: Ref) -> Array:
    """A view of the array that holds a buffer."""
    if ref.spec is whole._spec and not ref.offset and type(whole) is Array:
        return whole
    return whole._seen_as(ref.spec, ref.offset)
