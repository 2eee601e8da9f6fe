"""Stages whose code a Python function writes, through `Code`, for one work item at a time."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from crosswire.plugin.dtypes import int64
from crosswire_cpu.common.code import Code
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma
from crosswire_cpu.device.compile import compiled, new_module
from crosswire_cpu.device.launch import Stage, Workspace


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
    kinds: Any = tuple([(type(arg), getattr(arg, "dtype", None)) for arg in args])

    def module(name: str) -> Any:
        result = new_module()
        code = Code(result, name, 4)
        words, start, stop, workspace = Pointer.at(code.args[0], int64), *code.args[1:]
        given: list[Value | Pointer] = []
        for place, (kind, dtype) in enumerate(kinds):
            word = words[place] + workspace if kind is Workspace else words[place]
            given.append(word if dtype is None else Pointer.at(word, dtype))
        with code.loop(start, stop) as item:
            write(code, item, constants, *given)
        code.leave()
        return result

    address = compiled(f"{write.__module__} {__name__}", (write.__name__, constants, kinds), module)
    return Stage(address, args, items, cost)


def plus_times(total: Value, a: Value, b: Value) -> Value:
    """``total + a * b``, for floats or integers."""
    return fma(a, b, total) if total.dtype.kind == "f" else total + a * b


def summed(vector: Value, lanes: int = 1) -> Value:
    """A vector's halves added up, until ``lanes`` are left."""
    while vector.lanes > lanes:
        low, high = vector.halves()
        vector = low + high
    return vector
