"""A user's kernel as a callable: from its arguments and globals to an op and its operands."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from itertools import compress
from operator import attrgetter, is_
from types import FunctionType, MethodType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from crosswire.errors import UnsupportedError
from crosswire.functions.host import asarray
from crosswire.functions.operands import STRONG
from crosswire.lang import sources, tracing, trees
from crosswire.lang.conversions import is_beyond
from crosswire.lang.loops import captures, trace
from crosswire.lang.loops.captures import Origin, Snapshot
from crosswire.lang.loops.stand_ins import Wanted
from crosswire.ops import checks
from crosswire.ops.kernel import op_for
from crosswire.plugin import Device, Op, dtypes
from crosswire.runtime import runners, selection
from crosswire.runtime.array import Array, overlap
from crosswire.runtime.dispatch import active, apply, require_writable
from crosswire.runtime.routing import resolve
from crosswire.runtime.signature import default_dtype, typed_call

TRACES_KEPT = 256
"""Of one function: for different dtypes, numbers of axes, and values that are compiled in."""
SIGNATURES_KEPT = 4096
_CONSTANTS = frozenset([FunctionType, np.ufunc, str, type(None), *map(type, dtypes.ALL)])
_is_too_long = functools.partial(is_beyond, dtypes.int64)


class _History:
    """What the calls so far have taught about a function, which all its kernels share."""

    def __init__(self) -> None:
        self.ops: dict[Any, Op] = {}
        self.needed: set[tuple[Origin, str, int]] = set()
        """The numbers and lengths that must be constants, as for the size of a local array."""
        self.attributes: dict[Origin, tuple[str, ...]] = {}
        """Those that it reads of each object that it is given."""
        self._seen: dict[Origin, Any] = {}

    def passes(self, origin: Origin, number: Any) -> bool:
        """Arguments are operands. A global is compiled in, until it is seen to change."""
        if (origin, "value", 0) in self.needed:
            return False
        if captures.is_argument(origin) or hasattr(number, "_spec"):
            return True
        if _is_too_long(number):
            return False
        if self._seen.setdefault(origin, repr(number)) != repr(number):
            self._seen[origin] = None
        return self._seen[origin] is None


_history = functools.lru_cache(maxsize=1024)(lambda code: _History())


class _Prepared(NamedTuple):
    """A call's op, and all its operands."""

    op: Op
    operands: list[Any]
    device: Device


class _Quick(NamedTuple):
    """What a later call needs, if its arguments have the same specs, types and constants."""

    unchanged: Callable[[], bool]
    """Whether each function that the kernel reaches still has the same globals."""
    op: Op
    chosen: list[bool] | None
    """Which of the arguments are operands, unless all are."""
    captured: list[Any]
    """The operands that follow those."""
    signature: tuple[Any, ...]
    """The key of the op's runner."""


def _is_constant(argument: Any) -> bool:
    """Whether it is compiled in, and may be kept. A local function may hold large arrays."""
    kind = type(argument)
    return kind in _CONSTANTS and (kind is not FunctionType or "<" not in argument.__qualname__)


def _leaves(items: tuple[Any, ...], outline: list[Any]) -> tuple[Any, ...]:
    """The items, with plain tuples taken apart. ``outline`` gets the place and length of each."""
    found: tuple[Any, ...] = ()
    for x in items:
        if type(x) is tuple:
            outline.append(f"{len(found)}:{len(x)}")
            found += _leaves(x, outline) if tuple in map(type, x) else x
            outline.append("end")
        else:
            found += (x,)
    return found


class KernelFunction:
    """A function that `kernel` has compiled. Call it as the function itself would be called."""

    __qualname__: str

    def __init__(self, function: FunctionType) -> None:
        functools.update_wrapper(self, function)
        self.kernel_function = function
        self._history = _history(function.__code__)
        self._quick: dict[tuple[Any, ...], _Quick] = {}
        self._unchanged: Callable[[], bool] = bool
        """That of the newest entry. When it fails, all go, as they may hold old global arrays."""
        self._globals()  # It reads the source, which may change later.

    def __repr__(self) -> str:
        return f"<kernel {self.__qualname__}>"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **named: Any) -> Any:
        forms: list[Any] = []
        given = (*args, *named.values()) if named else args
        if tuple in map(type, given):
            given = _leaves(given, forms)
        for x in given:
            forms.append(
                getattr(x, "_spec", None)
                or ((x,) if type(x) in _CONSTANTS else _is_too_long(x) or type(x))
            )
        if quick := self._quick.get(key := (*forms, *named)):
            unchanged, op, chosen, captured, signature = quick
            if unchanged():
                given = given if chosen is None else (*compress(given, chosen),)
                operands = (*given, *captured) if captured else given
                return _run(op, operands, active().runners.get(signature))
            self._quick = {}
        op, everything, device = self._prepare(args, named, key)
        there = None if _device_of(everything) else functools.partial(apply, op, device=device)
        return _run(op, everything, there)

    def source(self, *args: Any, **named: Any) -> str:
        """The code that is generated for a call with these arguments, on their device."""
        op, operands, device = self._prepare(args, named, None)
        call = typed_call(op, operands, {"device": device})
        if not (found := resolve(call).kernel) or not found.source:
            raise UnsupportedError(
                f"{device} does not compile kernels, so it has no source to show"
            )
        given = zip(call.inputs, operands, strict=True)
        return found.source(*[runners.argument(s)(x) if s.scalar else None for s, x in given])

    def guard(self) -> Callable[[], bool] | None:
        """What tells that the kernel still reads the same globals, if that can be told."""
        return None if (snapshot := self._globals()).volatile else snapshot.guard()

    def _globals(self) -> Snapshot:
        snapshot = Snapshot(
            self.kernel_function, lambda origin, number: False, self._history.attributes
        )
        snapshot.form(self.kernel_function, ())
        return snapshot

    def _prepare(self, args: Sequence[Any], named: dict[str, Any], key: Any) -> _Prepared:
        history = self._history
        while True:
            snapshot = Snapshot(self.kernel_function, history.passes, history.attributes)
            given = snapshot.form(tuple(args), ("argument",))
            keywords = snapshot.form(tuple(named.items()), ("keyword",))
            count = len(snapshot.operands)
            _refuse_host_arrays(self.kernel_function, snapshot.operands)
            form = captures.Items(tuple, (snapshot.form(self.kernel_function, ()), given, keywords))
            device = _device_of(snapshot.operands) or selection.device()
            operands = [
                asarray(x, device=device, copy=True) if isinstance(x, np.ndarray) else x
                for x in snapshot.operands
            ]
            described = zip(operands, snapshot.origins, strict=True)
            arguments = tuple([self._described(device, named, *each) for each in described])
            try:
                op = self._op(form, arguments, device)
                break
            except trace.Demand as demand:
                history.needed |= {(snapshot.origins[k], *rest) for k, *rest in demand.wanted}  # type: ignore[misc]
            except Wanted as wanted:
                known = history.attributes.get(wanted.origin, ())
                history.attributes[wanted.origin] = tuple(sorted({*known, wanted.name}))
        if op.body.prints and device.backend != "reference":
            raise tracing.located(
                f"a kernel cannot call print on {device}: run it on reference:0", *op.body.prints
            )
        leaves = _leaves((*args, *named.values()), [])
        chosen = [not _is_constant(x) for x in leaves]
        passed = [*compress(leaves, chosen)]
        direct = count == len(passed) and all(map(is_, passed, operands))
        direct = direct and all(map(captures.is_argument, snapshot.origins[:count]))
        if key and direct and not snapshot.volatile and _device_of(passed):
            if len(self._quick) >= SIGNATURES_KEPT or not self._unchanged():
                self._quick = {}
            self._unchanged = snapshot.guard()
            signature = op, *[getattr(x, "_spec", None) or type(x) for x in operands]
            some = None if all(chosen) else chosen
            self._quick[key] = _Quick(self._unchanged, op, some, operands[count:], signature)
        return _Prepared(op, operands, device)

    def _op(
        self, form: captures.Items, arguments: tuple[trace.Argument, ...], device: Device
    ) -> Op:
        ops, key = self._history.ops, (form, arguments, device.default_float)
        if (op := ops.get(key)) is None:
            if len(ops) >= TRACES_KEPT:
                ops.pop(next(iter(ops)), None)
            op = ops.setdefault(key, op_for(trace.trace(form, arguments, device.default_float)))
        return op

    def _described(
        self, device: Device, named: dict[str, Any], x: Any, origin: Origin
    ) -> trace.Argument:
        code = self.kernel_function.__code__
        if origin[0] == "argument":
            name = code.co_varnames[min(origin[1], code.co_argcount)] if code.co_varnames else "x"
        else:
            name = [*named][origin[1]] if origin[0] == "keyword" else captures.name_of(origin)
        name = ".".join([name, *[step for step in origin[2:] if isinstance(step, str)]])
        if _is_too_long(x):
            raise OverflowError(
                f"{name} is {x}, which does not fit int64: pass np.uint64({name}) or float({name})"
            )
        if not isinstance(x, Array):
            if type(x) in STRONG:
                return trace.Argument(name, checks.held(device, dtypes.as_dtype(x.dtype)))
            own = x._spec.dtype if hasattr(x, "_spec") else np.asarray(x * 0).dtype
            kind = "b" if isinstance(x, bool | np.bool_) else dtypes.kind(own)
            return trace.Argument(name, default_dtype(device, kind), weak=True)
        spec, needed = x._spec, self._history.needed
        shape = [
            n if (origin, "shape", axis) in needed else None for axis, n in enumerate(spec.shape)
        ]
        strides = [1 if stride == 1 else None for stride in spec.strides]
        if spec.contiguous:
            strides = [*[None] * spec.ndim, 1][1:]
        return trace.Argument(name, spec.dtype, False, tuple(shape), tuple(strides))

    def __reduce__(self) -> tuple[Any, ...]:
        """With the syntax trees, as a worker may have no file for a script or a notebook."""
        function, snapshot = self.kernel_function, self._globals()
        try:
            if attrgetter(function.__qualname__)(sys.modules[function.__module__]) is self:
                function.__qualname__ += ".kernel_function"  # Where `pickle` will look for it.
        except (AttributeError, KeyError):
            pass
        known = [(each, sources.definition(each)) for each in snapshot.functions]
        return _unpickled, (function, known)


def _unpickled(function: FunctionType, known: list[tuple[FunctionType, Any]]) -> KernelFunction:
    for each, tree in known:
        sources.remember(each, tree)
    return KernelFunction(function)


def _device_of(operands: Sequence[Any]) -> Device | None:
    return next((x.device for x in operands if isinstance(x, Array)), None)


def _refuse_host_arrays(function: FunctionType, operands: Sequence[Any]) -> None:
    if any(isinstance(x, np.ndarray) and x.flags.writeable for x in operands):
        raise TypeError(
            f"{function.__name__} needs Crosswire arrays, not NumPy's: make one with asarray()"
        )


def _run(op: Op, operands: Sequence[Any], runner: Callable[..., Any] | None) -> Any:
    for k in op.writes:
        target = operands[k]
        if target._base is not None or not target._spec.contiguous or target._read_only:
            require_writable(target)
        is_owner, other = type(target) is Array and target._base is None, -1
        for x in operands:
            other += 1
            # Two arrays that each own their memory cannot overlap.
            if is_owner and type(x) is Array and x._base is None and x is not target:
                continue
            if other != k and isinstance(x, Array) and overlap(target, x):
                _refuse_overlap(op, k, other)
    results = runner(*operands) if runner else apply(op, *operands)
    returned = op.body.returned
    if returned is None or returned == 0:
        return None if returned is None else results
    return trees.mapped(
        (results if len(op.body.results) != 1 else (results,)).__getitem__, returned
    )


def _refuse_overlap(op: Op, written: int, other: int) -> NoReturn:
    names = [argument.name for argument in op.body.arguments]
    raise ValueError(
        f"{op} writes {names[written]}, which overlaps {names[other]}: pass a copy of one of them"
    )
