"""What the dispatchers that record have in common: a signature and a runner for each call."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from crosswire.plugin import Call, Device, Op, Spec
from crosswire.plugin.journal import TAKE_INDICES
from crosswire.runtime import runners
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import Dispatcher
from crosswire.runtime.routing import Route, needs_no_kernel, resolve
from crosswire.runtime.runners import Runner
from crosswire.runtime.signature import typed_call
from crosswire.schedule.graph import on, queues, traffic
from crosswire.schedule.recording.numbers import TracedNumber
from crosswire.schedule.recording.record import Body, Signature
from crosswire.schedule.recording.runners import recording

Key = tuple[Any, ...]

_TABLES: dict[tuple[type, bool], dict[Key, Runner]] = {}


class Recorder(Dispatcher):
    """Adds each call to the present thread's record.

    With ``mixing``, a call may have operands of several devices. It is typed for the device of the
    first, and placement inserts the copies.
    """

    defers = True

    def __init__(self, mixing: bool) -> None:
        self.mixing = mixing
        self.runners = self.kept = _TABLES.setdefault((type(self), mixing), {})

    def empty(self, spec: Spec) -> Array:
        runner = self.runners.get(("empty", spec)) or self.keep(
            ("empty", spec),
            recording(Signature("empty", (), (spec,), lambda eager, _: partial(eager.empty, spec))),
        )
        return runner()

    def move(self, x: Array, device: Device) -> Array:
        key = "copy", x._spec, device
        if (runner := self.runners.get(key)) is None:
            outputs = (Spec(device, x.dtype, x.shape),)
            find = lambda eager, _: partial(eager.move, device=device)  # noqa: E731
            signature = Signature("copy", (x._spec,), outputs, find, 2 * x.nbytes)
            runner = self.keep(key, recording(signature))
        return runner(x)

    def stay(self, x: Array) -> None:
        if self.mixing:
            key = "pin", x._spec
            if (runner := self.runners.get(key)) is None:
                signature = Signature("pin", (x._spec,), (), lambda eager, _: eager.stay)
                runner = self.keep(key, recording(signature))
            runner(x)

    def prepare(self, key: Key, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Runner:
        if any(type(value) is TracedNumber for value in params.values()):
            # The trace then holds for this value alone, and no later trace may find the key.
            plain = {name: _plain(value) for name, value in params.items()}
            return self._runner(tuple(map(_plain_item, key)), op, operands, plain)
        runner = self._runner(key, op, operands, params)
        # Threads must agree on a signature, or their records would differ.
        return self.kept.get(key) or self.keep(key, runner)

    def definition(self, op: Op, specs: Sequence[Spec], params: dict[str, Any]) -> Body | None:
        """The entries of a composite function, if one entry of a record can stand for them."""
        raise NotImplementedError

    def route(self, call: Call) -> Route | None:
        """Who runs a call, if that must be known when it is recorded."""
        return None

    def _runner(self, key: Key, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Runner:
        find = partial(_eager_runner, key, op, params)
        if op.family == "composite" and op.portable:
            specs = tuple([x._spec for x in operands])
            if (body := self.definition(op, specs, params)) is None:
                return partial(op.portable, **params)
            parts: list[Signature] = [entry[0] for entry in body.entries]
            work, urgent = sum(p.work for p in parts), max(p.urgent for p in parts)
            launches = queues(body.spec.device)
            return recording(
                Signature(
                    "composite", specs, (body.spec,), find, work, launches, urgent=urgent, body=body
                )
            )
        typed = _on_one_device(operands, params) if self.mixing else operands
        call, in_place = typed_call(op, typed, params), "out" in params
        if needs_no_kernel(call):
            return self.build(resolve(call), in_place)
        route = self.route(call)
        if route and route.kind in ("convert", "portable"):
            return self.build(route, in_place)
        checks = [
            (i, check)
            for i, (spec, x) in enumerate(zip(call.inputs, operands, strict=True))
            if spec.scalar and (check := _check(spec, x))
        ]
        signature = Signature(
            "op",
            call.inputs + call.outputs * in_place,
            () if in_place else call.outputs,
            find,
            work=traffic(call) + call.operations,
            launches=queues(call.device),
            targets=(len(call.inputs),) if in_place else op.writes,
            checks=tuple(checks),
            urgent="" if self.mixing else _urgency(call, route),
            call=call,
        )
        return recording(signature)


def _check(spec: Spec, number: Any) -> Callable[[Any], Any] | None:
    """What raises for a number of this type that does not fit the spec, if one may not."""
    if spec.dtype.kind not in "iu":
        return float if type(number) is int and spec.dtype.kind != "b" else None
    convert = runners.argument(spec)
    if type(number) is not TracedNumber:
        return convert
    if number._spec.dtype.kind != "f":
        return None
    # The trace then holds only for numbers that fit, so no replay fails half-way.
    return lambda x: x.tape.apply(lambda value: convert(value) is not None, x)


def _urgency(call: Call, route: Route | None) -> str:
    if route and route.kind == "host":
        return f"{call.op} runs on the host"
    return f"{call.op} may raise for its values" if may_raise(call) else ""


def may_raise(call: Call) -> bool:
    """Whether eager code raises at this call for some values of its operands."""
    # A device that queues work reports a bad index at the next wait, in eager code too.
    fallible = call.op.family in ("index", "custom") or call.op.name in TAKE_INDICES
    return not queues(call.device) and (call.op.body.may_fail(call) if call.op.body else fallible)


def _eager_runner(
    key: Key, op: Op, params: dict[str, Any], eager: Dispatcher, operands: Sequence[Any]
) -> Runner:
    in_place = "out" in params
    return eager.kept.get(key) or eager.prepare(
        key, op, operands[:-1] if in_place else operands, params
    )


def _plain(value: Any) -> Any:
    return float(value) if type(value) is TracedNumber else value


def _plain_item(part: Any) -> Any:
    return tuple(map(_plain, part)) if type(part) is tuple else part


def _on_one_device(operands: Sequence[Any], params: dict[str, Any]) -> Sequence[Any]:
    specs = (
        [params["out"]] if "out" in params else [x._spec for x in operands if isinstance(x, Array)]
    )
    return [Abstract(on(x._spec, specs[0].device)) if isinstance(x, Array) else x for x in operands]


def _after_fork() -> None:
    # The child must ask the plugins again, so that it is told if it cannot use a device.
    for table in _TABLES.values():
        table.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
