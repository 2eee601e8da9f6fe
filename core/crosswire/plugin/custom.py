"""Ops that a package defines for itself."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from crosswire.plugin.call import Call, Op
from crosswire.plugin.device import Device
from crosswire.plugin.spec import Spec

P = ParamSpec("P")
R = TypeVar("R")


def define_op(
    name: str,
    *,
    result: Callable[..., Spec] = lambda x, *others, **params: x,
    samples: Callable[[], Iterable[Any]] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make the decorated function an op, which ``crosswire_custom`` hooks can give kernels for.

    Its body is the portable definition. Positional arguments are operands, the first an array;
    keyword-only arguments are hashable parameters. ``result(*specs, **params)`` gives the output's
    spec, by default like the first operand's.
    """

    def rule(op: Op, device: Device, *specs: Spec, **params: Any) -> Call:
        out = result(*specs, **params).dense()
        return Call(op, device, specs, (out,), params, operations=out.size)

    def decorate(body: Callable[P, R]) -> Callable[P, R]:
        op = Op(name, "custom", rule, portable=body, samples=samples)
        defaults = getattr(body, "__kwdefaults__", None) or {}

        @functools.wraps(body)
        def function(x: Any, *operands: Any, **params: Any) -> Any:
            return x.__array_namespace__().apply(op, x, *operands, **{**defaults, **params})

        return function  # type: ignore[return-value]

    return decorate
