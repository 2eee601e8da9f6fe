"""Ops that a package defines for itself."""

import functools
import inspect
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
    spec, by default like the first operand's. ``samples()`` yields arguments for the conformance
    kit: tuples of NumPy arrays and numbers, each with an optional last dict of parameters.
    """

    def rule(op: Op, device: Device, *specs: Spec, **params: Any) -> Call:
        out = result(*specs, **params).dense()
        return Call(op, device, specs, (out,), params, operations=out.size)

    def decorate(body: Callable[P, R]) -> Callable[P, R]:
        op = Op(name, "custom", rule, portable=body, samples=samples)
        signature = inspect.signature(body)
        kinds = [parameter.kind for parameter in signature.parameters.values()]
        arity = None if inspect.Parameter.KEYWORD_ONLY in kinds else len(kinds)

        @functools.wraps(body)
        def function(*operands: Any, **params: Any) -> Any:
            if params or len(operands) != arity:
                operands, params = with_defaults(signature, operands, params)
            if not hasattr(x := operands[0], "_spec"):
                raise TypeError(f"{name} needs a Crosswire array, not {type(x).__name__}")
            return x.__array_namespace__().apply(op, *operands, **params)

        return function

    return decorate


def with_defaults(
    signature: inspect.Signature, args: Iterable[Any], named: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """All operands and parameters, so that a kernel sees one call however it was written."""
    bound = signature.bind(*args, **named)
    bound.apply_defaults()
    return bound.args, bound.kwargs
