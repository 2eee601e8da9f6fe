"""The hot path: functions of arrays that allocate the outputs and call one kernel."""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, TypeAlias

from crosswire.plugin import Call, Kernel, Spec
from crosswire.plugin.numpy_backend import quiet
from crosswire.runtime.array import Array

Runner: TypeAlias = Callable[..., Any]

FORMS_KEPT = 256

_HANDLE, _CONTIGUOUS = attrgetter("_handle"), attrgetter("contiguous")
_FINITE_IN_EVERY_FLOAT = 65504


def argument(spec: Spec) -> Callable[[Any], Any]:
    """What turns an operand into a kernel's argument: a handle, or a scalar of the right dtype."""
    if not spec.scalar:
        return _HANDLE
    scalar = spec.dtype.type
    if spec.dtype.kind in "iu":
        # Through `int`, as NumPy checks the range of Python's integers and wraps its own.
        return lambda value: scalar(int(value))

    def convert(value: Any) -> Any:
        if type(value) is float and -_FINITE_IN_EVERY_FLOAT <= value <= _FINITE_IN_EVERY_FLOAT:
            return scalar(value)
        return quiet().run(scalar, value)

    return convert


def creator(spec: Spec) -> Callable[[], Array]:
    """What makes a new, unwritten array. The strides may be those of any dense layout."""
    if spec.contiguous:
        allocate = spec.device.runtime.allocator(spec)
        return lambda: Array(spec, allocate())
    create = creator(spec.dense())
    return lambda: create()._seen_as(spec)


def for_kernel(call: Call, kernel: Kernel, in_place: bool) -> Runner:
    """The runner of a kernel. It returns new arrays or, in place, writes its last operand."""
    outputs, allocator = () if in_place else call.outputs, call.device.runtime.allocator
    scalars, bound = _numbers(call)
    if kernel.make and outputs and all(map(_CONTIGUOUS, outputs)):
        return _making(scalars, len(outputs))(*bound, kernel.make, *outputs)
    bind = _running(scalars + (False,) * in_place, len(outputs), len(kernel.scratch))
    return bind(*bound, kernel.run, *map(creator, outputs), *map(allocator, kernel.scratch))


def making(call: Call, kernel: Kernel) -> Callable[[Spec], Runner] | None:
    """What gives the runner of a kernel's ``make``, for one contiguous output of any spec."""
    scalars, bound = _numbers(call)
    return partial(_making(scalars, 1), *bound, kernel.make) if kernel.make else None


def writing(call: Call) -> Callable[[Runner, Spec, Callable[[], Any]], Runner]:
    """What gives the runner of any ``run`` without scratch, for an output and its allocator."""
    scalars, bound = _numbers(call)
    return partial(_writing(scalars), *bound)


def _numbers(call: Call) -> tuple[tuple[bool, ...], list[Callable[[Any], Any]]]:
    """Whether each input is a scalar, and the `argument` of each that is."""
    scalars, bound = [], []
    for spec in call.inputs:
        scalars.append(spec.scalar)
        if spec.scalar:
            bound.append(argument(spec))
    return tuple(scalars), bound


# Runners are written out for each list of operands, as a loop over those would double their time.
_BINDER = """
def bind({bound}):
    def runner({operands}):
        {body}
    return runner
"""


@lru_cache(maxsize=FORMS_KEPT)
def _making(scalars: tuple[bool, ...], outputs: int) -> Callable[..., Runner]:
    """What binds each scalar's `argument`, a kernel's ``make``, and the outputs' specs."""
    made = f"{_numbered('made{}', outputs)} = kernel({', '.join(_arguments(scalars))})"
    body = [made, f"return {_numbered('Array(spec{0}, made{0})', outputs)}"]
    return _binder(scalars, [f"spec{i}" for i in range(outputs)], body)


@lru_cache(maxsize=FORMS_KEPT)
def _running(scalars: tuple[bool, ...], outputs: int, scratch: int) -> Callable[..., Runner]:
    """What binds each scalar's `argument`, a kernel's ``run``, creators, and scratch allocators."""
    creators = [f"create{i}" for i in range(outputs)]
    allocators = [f"allocate{i}" for i in range(scratch)]
    arguments = _arguments(scalars)
    arguments += [f"out{i}._handle" for i in range(outputs)]
    arguments += [f"{allocate}()" for allocate in allocators]
    body = [f"out{i} = {create}()" for i, create in enumerate(creators)]
    body += [f"kernel({', '.join(arguments)})", f"return {_numbered('out{}', outputs)}"]
    return _binder(scalars, creators + allocators, body)


@lru_cache(maxsize=FORMS_KEPT)
def _writing(scalars: tuple[bool, ...]) -> Callable[..., Runner]:
    launch = f"kernel({', '.join([*_arguments(scalars), 'handle'])})"
    body = ["handle = allocate()", launch, "return Array(spec, handle)"]
    return _binder(scalars, ["spec", "allocate"], body)


def _numbered(pattern: str, count: int) -> str:
    return ", ".join(map(pattern.format, range(count)))


def _arguments(scalars: tuple[bool, ...]) -> list[str]:
    return [f"convert{i}(x{i})" if scalar else f"x{i}._handle" for i, scalar in enumerate(scalars)]


def _binder(scalars: tuple[bool, ...], names: list[str], body: list[str]) -> Callable[..., Runner]:
    converters = [f"convert{i}" for i, scalar in enumerate(scalars) if scalar]
    source = _BINDER.format(
        bound=", ".join([*converters, "kernel", *names]),
        operands=_numbered("x{}", len(scalars)),
        body="; ".join(body),
    )
    scope: dict[str, Any] = {"Array": Array, "__name__": __name__}
    exec(source, scope)
    return scope["bind"]
