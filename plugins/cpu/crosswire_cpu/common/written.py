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


def stage(
    write: Callable[..., None],
    constants: Hashable,
    args: Sequence[Any],
    items: int,
    cost: float,
) -> Stage:
    """The stage of ``write(code, item, constants, *args)``.

    An integer among ``args`` arrives as a `Value`, and anything else as a `Pointer`.
    """
    kinds = tuple([None if isinstance(arg, WHOLE) else (type(arg), arg.dtype) for arg in args])
    return Stage(compiled(_module, write, constants, kinds), args, items, cost)


def _module(
    write: Callable[..., None], constants: Hashable, kinds: Sequence[_Kind], name: str
) -> Any:
    frame = Frame(name, ())
    given = [_argument(frame, kind) for kind in kinds]
    with frame.code.loop(frame.start, frame.stop) as item:
        write(frame.code, item, constants, *given)
    frame.code.leave()
    return frame.module


def _argument(frame: Frame, kind: _Kind) -> Value | Pointer:
    if kind is None:
        return frame.word()
    form, dtype = kind
    return frame.workspace(dtype) if form is Workspace else frame.pointer(dtype)
