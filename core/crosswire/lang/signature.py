"""Traces a group-level kernel for the kinds of its arguments."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from crosswire.lang import control, hooks, ir, tracing
from crosswire.lang.builder import Builder
from crosswire.lang.conversions import stored
from crosswire.lang.pointers import Pointer
from crosswire.lang.pruning import pruned
from crosswire.lang.values import Value, part_dtypes
from crosswire.plugin import DType, dtypes


@dataclass(frozen=True, slots=True)
class Operand:
    """Stands for one of the arguments of ``Kernel.run``: an array, or else a ``scalar``."""

    number: int
    dtype: DType
    scalar: bool = False

    def view(self, dtype: DType) -> "Operand":
        """The same memory as another dtype."""
        return Operand(self.number, dtype)


@dataclass(frozen=True, slots=True)
class Constant:
    """An argument that the kernel is compiled for, and gets as its ``value``."""

    value: Any


def passed_as(dtype: DType) -> tuple[DType, ...]:
    """The dtypes of the parameters that carry a number."""
    return (dtypes.uint8,) if dtype == dtypes.bool_ else part_dtypes(dtype)


def number_parameter(name: str, dtype: DType) -> tuple[Value, list[ir.Parameter]]:
    """A number that a launch passes, and the parameters that carry it."""
    nodes = [ir.Parameter(part, name=name) for part in passed_as(dtype)]
    return Value(dtypes.uint8, *nodes) != 0 if dtype == dtypes.bool_ else Value(
        dtype, *nodes
    ), nodes


def traced(
    kernel: Callable[..., None],
    forms: Sequence[Any],
    constants: Mapping[str, Any],
    builder: Builder,
) -> ir.Function:
    """The kernel's IR.

    The form of an argument is an `Operand`, the dtype of a number, None, a `Constant`, or a tuple
    of a tuple's type and the forms of its items.
    """
    parameters: list[ir.Parameter] = []

    def argument(name: str, form: Any) -> Any:
        if type(form) is tuple:
            kind, *items = form
            names = getattr(kind, "_fields", None) or [f"{name}{k}" for k in range(len(items))]
            build: Any = getattr(kind, "_make", kind)
            return build(list(map(argument, names, items)))
        if form is None or isinstance(form, Constant):
            return form and form.value
        if isinstance(form, Operand) and not form.scalar:
            parameters.append(ir.Parameter(stored(form.dtype), name=name, space="global"))
            return Pointer(parameters[-1], form.dtype)
        value, nodes = number_parameter(name, form.dtype if isinstance(form, Operand) else form)
        parameters.extend(nodes)
        return value

    names = list(inspect.signature(kernel).parameters)
    with builder.tracing(), tracing.errors_located():
        args = [argument(names[min(k, len(names) - 1)], form) for k, form in enumerate(forms)]
        with suppress(control.Jump):  # It ends in a loop that never does.
            hooks.callee(kernel)(*args, **constants)
    return ir.Function(
        builder.name or kernel.__name__,
        parameters,
        pruned(builder.body),
        builder.group_size,
        builder.resident,
        builder.cluster,
        builder.starts_early,
    )
