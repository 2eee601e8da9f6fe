"""Stages whose code a Python function writes, through `Code`, for one work item at a time."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from crosswire.plugin import DType
from crosswire_cpu.common.frame import Frame
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value
from crosswire_cpu.device.compile import compiled
from crosswire_cpu.device.launch import WHOLE, Stage, Workspace

_Kind: TypeAlias = tuple[type, DType] | None
"""The class and dtype of an argument that is a pointer."""
Following: TypeAlias = Callable[[Value, Value], object]
"""Writes the call of another stage's function, for the items from one to another."""


def stage(
    write: Callable[..., None],
    constants: Hashable,
    args: Sequence[Any],
    items: int,
    cost: float,
    then: Stage | None = None,
) -> Stage:
    """The stage of ``write(code, item, constants, *args)``.

    An integer among ``args`` arrives as a `Value`, and anything else as a `Pointer`. With the stage
    ``then``, a last argument is a `Following`, through which the code runs that on some items.
    """
    kinds = tuple([None if isinstance(arg, WHOLE) else (type(arg), arg.dtype) for arg in args])
    if then:
        args, cost = [*args, then.function, *then.args], cost + then.cost * then.items / items
    return Stage(compiled(_module, write, constants, kinds, bool(then)), args, items, cost)


def _module(
    write: Callable[..., None], constants: Hashable, kinds: Sequence[_Kind], then: bool, name: str
) -> Any:
    frame = Frame(name, ())
    code, given = frame.code, list[Any]([_argument(frame, kind) for kind in kinds])
    if then:
        function, words = frame.word(), (frame.words + len(kinds) + 1).address
        given.append(lambda first, end: code.call_address(function, words, first, end, 0))
    with code.loop(frame.start, frame.stop) as item:
        write(code, item, constants, *given)
    code.leave()
    return frame.module


def _argument(frame: Frame, kind: _Kind) -> Value | Pointer:
    if kind is None:
        return frame.word()
    form, dtype = kind
    return frame.workspace(dtype) if form is Workspace else frame.pointer(dtype)
