"""Functions that are written in other ops, and that a plugin may still run in one step.

Their hook is ``crosswire_composite``. A call has the function's name, and the keywords that its
caller gave. The body is the portable definition, and also the rule: run on specs alone, it gives
the output's spec or raises. It returns one new array.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from crosswire.ops import checks
from crosswire.plugin import Call, Device, Op, Spec, lengths
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import EAGER, active, apply, filled
from crosswire.runtime.explain import Rehearsal, explain
from crosswire.runtime.runners import Runner
from crosswire.runtime.script import scripted
from crosswire.runtime.signature import typed_call

P = ParamSpec("P")


class _Typing(Rehearsal):
    """Applies each op's rule, and asks no plugin."""

    operations = 0

    def learn(
        self, key: tuple[Any, ...], op: Op, operands: Sequence[Any], params: dict[str, Any]
    ) -> Runner:
        call = typed_call(op, operands, params)
        self.operations += call.operations
        outputs = tuple(map(self.empty, call.outputs))
        return lambda *operands: outputs[0] if len(outputs) == 1 else outputs


def _rule(op: Op, device: Device, *specs: Spec, **params: Any) -> Call:
    assert op.portable is not None
    if not specs:
        params["device"] = device
    with _Typing().installed() as typing:
        out = op.portable(*map(Abstract, specs), **params)._spec.dense()
    return Call(op, device, specs, (out,), params, operations=typing.operations)


def composite(body: Callable[P, Array]) -> Callable[P, Array]:
    """Make an op of a function whose positional arguments are arrays, and the rest keywords.

    One that takes no array has the keyword ``device``.
    """
    op = Op(body.__name__.lstrip("_"), "composite", _rule, portable=body, exact=True)
    return functools.wraps(body)(scripting(op, body))


def scripting(op: Op, definition: Callable[..., Array]) -> Callable[..., Array]:
    """`apply` for an op whose portable definition is worth a script, once a call is repeated.

    ``definition`` takes the calls whose operands are not all plain arrays.
    """

    def function(*operands: Any, **params: Any) -> Array:
        try:
            runner = active().runners[op, *[x._spec for x in operands], *params.items()]
        except (KeyError, AttributeError, TypeError) as miss:
            frozen = {k: v if hasattr(v, "_spec") else checks.plain(v) for k, v in params.items()}
            plain = all(isinstance(x, Array) and not hasattr(x, "parts") for x in operands)
            if (
                plain
                and (operands or "device" in params)
                and not any(hasattr(v, "_spec") for v in frozen.values())
            ):
                specs = [x._spec for x in operands]
                new = type(miss) is KeyError and (op, *specs, *frozen.items()) not in EAGER.kept
                result = apply(op, *operands, **frozen)
                if new and active() is EAGER and not lengths.vary():
                    _script_when_repeated(op, specs, frozen)
                return _as_computed(result)
            runner = functools.partial(definition, **frozen)
        result = runner(*operands)
        return result if result._base is None else _as_computed(result)

    return function


def _as_computed(x: Array) -> Array:
    """A zero-dimensional result as a root, so that ``+=`` rebinds it as it does any other."""
    base = x._base
    if x._spec.shape or base is None:
        return x
    whole = type(base) is Array and base._spec.size == 1 and base._spec.dtype is x._spec.dtype
    return Array(x._spec, x._handle) if whole else filled(x, x._spec)


def _script_when_repeated(op: Op, specs: list[Spec], params: dict[str, Any]) -> None:
    """At its second call, a signature that runs by its definition gets a script to run instead."""
    key = op, *specs, *params.items()
    usual = EAGER.kept.get(key)
    if usual is None:
        return

    def second(*operands: Array) -> Array:
        script = None
        if explain(apply, op, *operands, **params).routes[0].kind == "portable":
            script = scripted(functools.partial(apply, op, **params), specs)
        EAGER.kept[key] = runner = script or usual
        return runner(*operands)

    EAGER.kept[key] = second
