"""The hot path: functions of arrays that allocate the outputs and call one kernel."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeAlias

from crosswire.plugin import Call, Handle, Kernel, Spec
from crosswire.plugin.numpy_backend import quiet
from crosswire.runtime.array import Array

Runner: TypeAlias = Callable[..., Any]

_HANDLE = attrgetter("_handle")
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
    return lambda: create()._view(spec.shape, spec.strides)


def returning(call: Call, kernel: Kernel) -> Runner:
    """The runner that returns new arrays. The common arities have no loop or unpacking."""
    getters = [argument(spec) for spec in call.inputs]
    if len(call.outputs) != 1 or not call.outputs[0].contiguous:
        return _general(call, kernel, getters)
    (spec,) = call.outputs
    make = kernel.make or _maker(spec, kernel)
    if len(getters) == 1:
        (first,) = getters
        return lambda a: Array(spec, make(first(a)))
    if getters == [_HANDLE, _HANDLE]:
        return lambda a, b: Array(spec, make(a._handle, b._handle))
    if len(getters) == 2:
        first, second = getters
        return lambda a, b: Array(spec, make(first(a), second(b)))
    if all(getter is _HANDLE for getter in getters):
        return lambda *operands: Array(spec, make(*map(_HANDLE, operands)))
    return lambda *operands: Array(spec, make(*[g(x) for g, x in zip(getters, operands)]))  # noqa: B905


def writing(call: Call, kernel: Kernel) -> Runner:
    """The runner whose last operand is an existing array, which is the output."""
    getters: list[Callable[[Any], Any]] = [*map(argument, call.inputs), _HANDLE]
    run = with_scratch(kernel)
    return lambda *operands: run(*[g(x) for g, x in zip(getters, operands)])  # noqa: B905


def with_scratch(kernel: Kernel) -> Callable[..., object]:
    """A kernel's ``run``, with its workspace allocated at each call."""
    run = kernel.run
    if not kernel.scratch:
        return run
    allocators = [spec.device.runtime.allocator(spec) for spec in kernel.scratch]
    return lambda *args: run(*args, *[allocate() for allocate in allocators])


def _maker(spec: Spec, kernel: Kernel) -> Callable[..., Handle]:
    allocate, run = spec.device.runtime.allocator(spec), with_scratch(kernel)

    def make(*args: Handle) -> Handle:
        out = allocate()
        run(*args, out)
        return out

    return make


def _general(call: Call, kernel: Kernel, getters: list[Callable[[Any], Any]]) -> Runner:
    specs, run = call.outputs, with_scratch(kernel)
    creators = [creator(spec) for spec in specs]
    make = kernel.make if all(spec.contiguous for spec in specs) else None

    if make is not None and getters == [_HANDLE]:
        return lambda a: tuple(map(Array, specs, make(a._handle)))

    def runner(*operands: Any) -> Any:
        args = [get(operand) for get, operand in zip(getters, operands, strict=True)]
        if make is not None:
            return tuple(map(Array, specs, make(*args)))
        outputs = [create() for create in creators]
        run(*args, *[out._handle for out in outputs])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return runner
