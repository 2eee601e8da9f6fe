"""From an op and its operands to a result, through one dictionary look-up.

A `Dispatcher` keeps a runner for each signature. The one in force is a context variable, so that
``explain``, ``profile`` and ``jit`` each swap in a subclass, and eager calls pay nothing for them.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from crosswire.errors import PluginError
from crosswire.ops import checks
from crosswire.ops.elementwise import ASTYPE
from crosswire.ops.fused import INDEX
from crosswire.plugin import Call, Device, HostArray, Op, Spec, dtypes
from crosswire.plugin.call import OPS
from crosswire.plugin.program import ROW_REDUCTIONS
from crosswire.runtime import backends, pending, policy, resizing, runners, scalars, transfer
from crosswire.runtime.array import Array, may_overlap, same_view
from crosswire.runtime.reference import REFERENCE
from crosswire.runtime.routing import Route, asking, resolve
from crosswire.runtime.runners import Runner
from crosswire.runtime.signature import typed_call

SIGNATURES_KEPT = 4096
CONSTANTS_KEPT = 64
KEPT_OF_RESIZED = 5
"""One in so many of the runners for new sizes is stored."""

_creator = lru_cache(maxsize=SIGNATURES_KEPT)(runners.creator)


class Dispatcher:
    """Runs each call at once."""

    defers = False
    """Whether calls are written down to run later, or never, which only this thread can do."""
    takes_shortcuts = False
    """Whether a function may work on small arrays in host memory, without any op."""
    is_immediate = False
    """Whether no work is pending and a small op would run now, so that NumPy may do it."""

    def __init__(self) -> None:
        self.runners: dict[tuple[Any, ...], Runner] = {}
        self.kept = self.runners
        """The runners that have been built. ``runners`` is where calls look for them."""

    @contextmanager
    def installed(self) -> Iterator[Self]:
        """Make this the dispatcher of the present thread or task."""
        token = _ACTIVE.set(self)
        try:
            yield self
        finally:
            _ACTIVE.reset(token)

    def build(self, route: Route, in_place: bool) -> Runner:
        """The runner of a signature. In place, it takes the output as a last operand."""
        if route.kernel is not None:
            return runners.for_kernel(route.call, route.kernel, in_place)
        compute = partial(_COMPOSITIONS[route.kind], route)
        if not in_place or route.kind == "constant":
            return (lambda *operands: None) if in_place else compute
        return lambda *operands: assign(operands[-1], compute(*operands[:-1]))

    def empty(self, spec: Spec) -> Array:
        """A new, unwritten array."""
        return _creator(spec)()

    def from_host(self, host: HostArray, device: Device) -> Array:
        """A copy of a contiguous NumPy array."""
        target = self.empty(Spec(device, dtypes.as_dtype(host.dtype), host.shape))
        transfer.upload(host, target)
        return target

    def constant(self, value: int, spec: Spec) -> Array:
        """An array of one value that costs no launch. All callers share it, so none may write."""
        return _constant(value, spec)

    def to_host(self, x: Array) -> HostArray:
        """A NumPy copy of a contiguous array."""
        if pending.OPEN:
            self.will_read(x)
        return transfer.download(x)

    def reads_at_once(self) -> bool:
        """While a jitted call is in progress, whether a read needs nothing of `to_host`."""
        return False

    def will_read(self, x: Array) -> None:
        """Run any deferred work that an array's values depend on."""
        pending.settle(getattr(x, "parts", (x,)))

    def move(self, x: Array, device: Device) -> Array:
        """A copy of a contiguous array on another device."""
        if pending.OPEN:
            self.will_read(x)
        target = self.empty(Spec(device, x.dtype, x.shape))
        transfer.copy(x, target)
        return target

    def stay(self, x: Array) -> None:
        """Note that an array was asked to be on the device where it is."""

    def raise_if(self, failed: Array, error: Callable[[], Exception]) -> None:
        """Wait for a contiguous array of booleans, and raise ``error()`` if any of them is true."""
        if self.to_host(failed).any():
            raise error()

    def finish(self) -> None:
        """Start all the work that has been deferred."""

    def at_each_call(self, compute: Callable[[], int]) -> Any:
        """An unsigned integer that must be computed again if the calls are replayed."""
        return compute()

    def resized(self, key: tuple[Any, ...]) -> Runner | None:
        """A quick way to the runner of a key that ``runners`` lacks, if there is one."""
        return None

    def learn(
        self, key: tuple[Any, ...], op: Op, operands: Sequence[Any], params: dict[str, Any]
    ) -> Runner:
        """The slow path, for a new signature or an operand that takes the op over."""
        return _taken_over(op, operands, params) or self.prepare(key, op, operands, params)

    def prepare(
        self, key: tuple[Any, ...], op: Op, operands: Sequence[Any], params: dict[str, Any]
    ) -> Runner:
        """Check a signature, ask the plugins, and keep the runner."""
        call = typed_call(op, operands, params)
        with asking(call.device):
            return self.kept.get(key) or self.keep(key, self.build(resolve(call), "out" in params))

    def keep(self, key: tuple[Any, ...], runner: Runner) -> Runner:
        """Store a runner, in place of the oldest ones if there are too many."""
        kept = self.kept
        if len(kept) >= SIGNATURES_KEPT:
            for old in list(kept)[: SIGNATURES_KEPT // 4]:
                kept.pop(old, None)
        kept[key] = runner
        return runner


class Eager(Dispatcher):
    """The dispatcher of ordinary code.

    While any jitted call has pending work, calls find no runner here. So they reach `learn`, which
    first runs the work that they depend on, and at other times they pay nothing for that check.
    """

    takes_shortcuts = True

    def __init__(self) -> None:
        super().__init__()
        self.resizers: dict[tuple[Any, ...], resizing.Resizer] = {}
        self._resized, self.is_immediate = 0, True

    def build(self, route: Route, in_place: bool) -> Runner:
        runner = super().build(route, in_place)
        by_library = route.kernel is not None and route.kernel.library and not in_place
        return scalars.quicker(route.call, runner) if by_library else runner

    def resized(self, key: tuple[Any, ...], settled: bool = False) -> Runner | None:
        """``settled`` says that the caller sees to pending work."""
        if pending.OPEN and not settled:
            return None
        resize = self.resizers.get(resizing.form_of(key))
        if resize is None or (runner := resize(key)) is None:
            return None
        # Storing each would be a waste where no shape recurs. One that does recur is soon stored.
        self._resized = count = (self._resized + 1) % KEPT_OF_RESIZED
        return runner if count else self.keep(key, runner)

    def prepare(
        self, key: tuple[Any, ...], op: Op, operands: Sequence[Any], params: dict[str, Any]
    ) -> Runner:
        if runner := self.resized(key, settled=True):
            return runner
        call, in_place = typed_call(op, operands, params), "out" in params
        with asking(call.device):
            if runner := self.kept.get(key):
                return runner
            runner = self.build(route := resolve(call), in_place)
            if resizer := resizing.resizer(key, route, in_place, runner):
                if len(self.resizers) >= SIGNATURES_KEPT:
                    self.resizers.clear()
                self.resizers[resizing.form_of(key)] = resizer
            return self.keep(key, runner)

    def learn(
        self, key: tuple[Any, ...], op: Op, operands: Sequence[Any], params: dict[str, Any]
    ) -> Runner:
        runner = self.kept.get(key) or super().learn(key, op, operands, params)
        return pending.settling(runner, op, "out" in params) if pending.OPEN else runner


def _taken_over(op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Runner | None:
    for operand in operands:
        if takes_over := getattr(operand, "__crosswire_apply__", None):
            return lambda *args: takes_over(op, args, params)
    return None


EAGER = Eager()
NO_RUNNERS: dict[tuple[Any, ...], Runner] = {}
"""What ``EAGER.runners`` is while `pending.OPEN` has a record."""
_ACTIVE: ContextVar[Dispatcher] = ContextVar("crosswire_dispatcher", default=EAGER)
active, install, uninstall = _ACTIVE.get, _ACTIVE.set, _ACTIVE.reset


@lru_cache(maxsize=CONSTANTS_KEPT)
def _constant(value: int, spec: Spec) -> Array:
    return EAGER.from_host(np.full(spec.shape, value, spec.dtype), spec.device)


def apply(op: Op, *operands: Any, **params: Any) -> Any:
    """Run an op on arrays and numbers. ``params`` are hashable, and select the kernel."""
    forms = []
    for x in operands:  # A comprehension would be one more call.
        forms.append(getattr(x, "_spec", None) or type(x))
    key = (op, *forms, *params.items())
    dispatcher = active()
    try:
        runner = dispatcher.runners.get(key)
    except TypeError:
        params = {name: checks.plain(value) for name, value in params.items()}
        key = (op, *forms, *params.items())
        runner = dispatcher.runners.get(key)
    runner = runner or dispatcher.resized(key) or dispatcher.learn(key, op, operands, params)
    return runner(*operands)


def unary(op: Op, x: Any) -> Array:
    """`apply` for one operand and no parameters."""
    try:
        runner = active().runners[op, x._spec]
    except KeyError:
        runner = active().resized((op, x._spec)) or partial(apply, op)
    except AttributeError:
        runner = partial(apply, op)
    return runner(x)


def apply_into(target: Array, op: Op, *operands: Any, **params: Any) -> None:
    """Run an elementwise op or a scan into ``target``, as if the operands were read first."""
    spec = target._spec
    if not spec.contiguous or (target._base is not None and target._base._read_only):
        require_writable(target)
    sources, forms = [], []
    for x in operands:
        if x is not target and isinstance(x, Array) and _clobbers(target, x):
            x = converted(x, x._spec.dense())
        sources.append(x)
        forms.append(getattr(x, "_spec", None) or type(x))
    key = (apply_into, op, *forms, *params.items(), spec)
    dispatcher = active()
    runner = dispatcher.runners.get(key) or dispatcher.resized(key)
    if runner is None:
        params["out"] = spec
        runner = _taken_over(op, [target], params) or dispatcher.learn(key, op, sources, params)
    runner(*sources, target)


def update(target: Array, op: Op, other: Any) -> None:
    """`apply_into` for ``target = op(target, other)``, in half its time where that has a runner."""
    spec, root = target._spec, target if target._base is None else target._base
    if type(other) is not Array:
        form, apart = type(other), True
    else:
        # Memory that another library has been given may come back as a second root.
        form = other._spec  # type: ignore[assignment]
        apart = other._base is None and other is not root and id(other) not in pending.EXPORTED
    runner = active().runners.get((apply_into, op, spec, form, spec))
    if runner and not root._read_only and (apart or not _clobbers(target, other)):
        runner(target, other, target)
    else:
        apply_into(target, op, target, other)


def require_writable(x: Array) -> None:
    """Raise `ValueError` for read-only memory, or a view in which several elements are one."""
    if x._root._read_only:
        raise ValueError(
            "this array is read-only, as its memory's owner marked it so, or as it is a copy "
            "where NumPy gives a view: write to asarray(x, copy=True)"
        )
    if x._spec.repeats:
        raise ValueError(
            "a broadcast view, or one of overlapping windows, is read-only: write to "
            "asarray(x, copy=True)"
        )


def _clobbers(target: Array, x: Array) -> bool:
    """Whether writing an element of ``target`` may change one of ``x`` that is read later."""
    return (
        x._spec.device is target._spec.device
        and may_overlap(x, target)
        and not same_view(x, target)
    )


def assign(target: Array, value: Any) -> None:
    """``target[...] = value``, for an array or a number."""
    apply_into(target, ASTYPE, value, dtype=target._spec.dtype)


def filled(value: Any, spec: Spec) -> Array:
    """A new array of a contiguous spec, that holds a number or a broadcast array."""
    key = filled, getattr(value, "_spec", None) or type(value), spec
    runner = active().runners.get(key) or active().resized(key)
    if runner is None:
        params = {"dtype": spec.dtype, "shape": spec.shape, "device": spec.device}
        runner = active().learn(key, ASTYPE, (value,), params)
    return runner(value)


def converted(x: Any, spec: Spec) -> Array:
    """A new array of ``spec`` that holds an array or a number, cast and broadcast."""
    if hasattr(x, "__crosswire_apply__") and x.shape == spec.shape:
        return apply(ASTYPE, x, dtype=spec.dtype)
    spec.device.require(spec.dtype)
    out = active().empty(spec)
    assign(out, x)
    return out


def contiguous(x: Array) -> Array:
    """The array itself, or a row-major copy."""
    return x if x._spec.contiguous else converted(x, x._spec.dense())


def moved(x: Array, device: Device) -> Array:
    """The array itself, or a copy on another device."""
    if x._spec.device is device:
        active().stay(x)
        return x
    if hasattr(x, "__crosswire_apply__"):
        return x if x.device is device else x.to_device(device)
    device.require(x.dtype)
    return active().move(contiguous(x), device)


def _finish(call: Call, result: Any) -> Any:
    """What other ops computed for a call, on its device and rounded to its dtypes."""
    finished = []
    parts = (result,) if len(call.outputs) == 1 else result or ()
    for spec, part in zip(call.outputs, parts, strict=True):
        if part.shape != spec.shape:
            raise PluginError(f"{call} gave shape {part.shape}, where its rule says {spec.shape}")
        part = part if part.dtype == spec.dtype else apply(ASTYPE, part, dtype=spec.dtype)
        finished.append(moved(part, spec.device))
    return finished[0] if len(finished) == 1 else tuple(finished)


def _again(call: Call, operands: Sequence[Any], changed: Sequence[Any], device: Device) -> Any:
    """Run the call on copies of its operands."""
    result = apply(call.op, *changed, **call.params, device=device)
    for k in call.op.writes:
        if changed[k] is not operands[k]:
            assign(operands[k], moved(changed[k], call.device))
    return _finish(call, result)


def _rounded(spec: Spec, operand: Any) -> Any:
    """A number as the call's dtype holds it, whatever dtype the work is then done in."""
    return runners.argument(spec)(operand) if not hasattr(operand, "_spec") else operand


def _by_converting(route: Route, *operands: Any) -> Any:
    call = route.call
    changed = [
        _rounded(spec, x) if spec.scalar or wanted is spec else converted(x, wanted)
        for x, spec, wanted in zip(operands, call.inputs, route.converted, strict=True)
    ]
    return _again(call, operands, changed, call.device)


def _on_the_host(route: Route, *operands: Any) -> Any:
    call = route.call
    policy.permit_host(call.op.name, call.device, route.reasons)
    # The reference device would run a user's kernel in Python.
    compiling = backends.devices_of("cpu") if call.op.family == "kernel" else ()
    host = next((device for device in compiling if device is not call.device), REFERENCE)
    changed = [moved(x, host) if isinstance(x, Array) else x for x in operands]
    return _again(call, operands, changed, host)


def _by_constant(route: Route, *operands: Any) -> Any:
    call = route.call
    filled = [converted(call.constant, s) if s.size else active().empty(s) for s in call.outputs]
    return filled[0] if len(filled) == 1 else tuple(filled)


def _by_definition(route: Route, *operands: Any) -> Any:
    call = route.call
    if call.op.portable is not None:
        return _finish(call, call.op.portable(*operands, **call.params))
    return _finish(call, step_by_step(call, operands))


def step_by_step(call: Call, operands: Sequence[Any]) -> Any:
    """Run a call's program one op at a time."""
    program, device = call.program, call.device
    assert program is not None
    values = [
        converted(x, Spec(device, spec.dtype, ())) if spec.scalar else x
        for x, spec in zip(operands, call.inputs, strict=True)
    ]
    for step in program.steps:
        args = [values[value] for value in step.args]
        if step.op == "constant":
            value = converted(step.value, Spec(device, step.dtype, ()))
        elif step.op == "index":
            value = apply(INDEX, shape=call.shape, device=device)
        elif step.op in ROW_REDUCTIONS:
            row = _spread(args[0], Spec(device, args[0].dtype, call.shape))
            value = apply(OPS[step.op], row, axis=call.params["axis"], keepdims=True)
        else:
            value = args[0] if step.op == "astype" else apply(OPS[step.op], *args)
        values.append(
            value if value.dtype == step.dtype else apply(ASTYPE, value, dtype=step.dtype)
        )
    outputs, taken = [], [*values[: len(operands)]]
    for number, spec in zip(program.outputs, call.outputs, strict=True):
        shared = any(values[number] is other for other in taken)
        taken.append(values[number])
        outputs.append(converted(values[number], spec) if shared else _spread(values[number], spec))
    return outputs[0] if len(outputs) == 1 else outputs


def _spread(x: Array, spec: Spec) -> Array:
    return x if x.shape == spec.shape else converted(x, spec)


_COMPOSITIONS = {
    "convert": _by_converting,
    "host": _on_the_host,
    "constant": _by_constant,
    "portable": _by_definition,
}


def _after_fork() -> None:
    # Runners hold the parent's drivers. They are kept alive, so that no finaliser calls one.
    _INHERITED.append((EAGER.kept, EAGER.resizers))
    EAGER.kept, EAGER.resizers = {}, {}
    EAGER.runners = NO_RUNNERS if pending.OPEN else EAGER.kept
    _creator.cache_clear()


_INHERITED: list[object] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
