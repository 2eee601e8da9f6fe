"""Stages whose code a Python function writes, through `Code`, for one work item at a time."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from crosswire.plugin import DType
from crosswire_cpu.common.frame import Frame
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma
from crosswire_cpu.device.compile import compiled
from crosswire_cpu.device.launch import WHOLE, Stage, Workspace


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
    kinds: Any = tuple([None if isinstance(a, WHOLE) else (type(a), a.dtype) for a in args])

    def module(name: str) -> Any:
        frame = Frame(name, ())
        given = [_argument(frame, kind) for kind in kinds]
        with frame.code.loop(frame.start, frame.stop) as item:
            write(frame.code, item, constants, *given)
        frame.code.leave()
        return frame.module

    address = compiled(f"{write.__module__} {__name__}", (write.__name__, constants, kinds), module)
    return Stage(address, args, items, cost)


def _argument(frame: Frame, kind: tuple[type, DType] | None) -> Value | Pointer:
    if kind is None:
        return frame.word()
    form, dtype = kind
    return frame.workspace(dtype) if form is Workspace else frame.pointer(dtype)


def plus_times(total: Value, a: Value, b: Value) -> Value:
    """``total + a * b``, for floats or integers."""
    return fma(a, b, total) if total.dtype.kind == "f" else total + a * b


def summed(vector: Value, lanes: int = 1) -> Value:
    """A vector's halves added up, until ``lanes`` are left."""
    while vector.lanes > lanes:
        low, high = vector.halves()
        vector = low + high
    return vector
