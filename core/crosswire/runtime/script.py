"""Replays the kernel calls of a definition, so that its views and checks are worked out once."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from crosswire.plugin import Device, HostArray, Spec
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import EAGER
from crosswire.runtime.explain import Rehearsal
from crosswire.runtime.routing import Route
from crosswire.runtime.runners import Runner, creator

MOST_BYTES = 16 << 20
"""Of the arrays besides the result, all of which a script holds until it ends."""

_Getter: TypeAlias = Callable[[list[Array]], Any]
"""Finds an operand, given the arguments and the arrays made so far."""


class _Unscriptable(Exception):
    """The definition does more than call kernels on one device."""


class _Recorder(Rehearsal):
    def __init__(self, arguments: Sequence[Array]) -> None:
        super().__init__()
        self.steps: list[tuple[Runner, list[_Getter], int]] = []
        self._roots = list(arguments)
        self._slots = {id(x): slot for slot, x in enumerate(arguments)}
        self.nbytes = 0

    def empty(self, spec: Spec) -> Array:
        self.steps.append((creator(spec), [], 1))
        return self._made(spec)

    def from_host(self, host: HostArray, device: Device) -> Array:
        raise _Unscriptable

    def move(self, x: Array, device: Device) -> Array:
        raise _Unscriptable

    def build(self, route: Route, in_place: bool) -> Runner:
        if route.kind == "host":
            raise _Unscriptable
        if route.kernel is None:
            return super().build(route, in_place)
        real, specs = EAGER.build(route, in_place), () if in_place else route.call.outputs

        def runner(*operands: Any) -> Any:
            self.steps.append((real, [self.getter(x) for x in operands], len(specs)))
            outputs = tuple(map(self._made, specs))
            return outputs[0] if len(outputs) == 1 else outputs

        return runner

    def getter(self, x: Any) -> _Getter:
        if not isinstance(x, Array):
            return lambda arrays: x
        slot = self._slots.get(id(x._root))
        if slot is None:
            raise _Unscriptable
        spec, skip = x._spec, x._offset
        if spec is self._roots[slot]._spec and not skip:
            return lambda arrays: arrays[slot]
        return lambda arrays: arrays[slot]._seen_as(spec, skip)

    def _made(self, spec: Spec) -> Array:
        self.nbytes += spec.nbytes
        self._roots.append(super().empty(spec))
        self._slots[id(self._roots[-1]._root)] = len(self._roots) - 1
        return self._roots[-1]


def scripted(definition: Callable[..., Array], specs: Sequence[Spec]) -> Runner | None:
    """What does to arrays of these specs what ``definition`` does, if a script can."""
    arguments = [Abstract(spec) for spec in specs]
    try:
        with _Recorder(arguments).installed() as recorder:
            returned = definition(*arguments)
        result = recorder.getter(returned)
    except _Unscriptable:
        return None
    if recorder.nbytes - returned._root.nbytes > MOST_BYTES:
        return None
    steps = recorder.steps

    def replay(*operands: Array) -> Array:
        arrays = list(operands)
        for runner, getters, count in steps:
            made = runner(*[get(arrays) for get in getters])
            if count:
                arrays += (made,) if count == 1 else made
        return result(arrays)

    return replay
