"""Kernels made from functions that take and return a library's arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from crosswire.plugin.call import Call, Handle, Kernel
from crosswire.plugin.journal import watched
from crosswire.plugin.pool import out_of_memory
from crosswire.plugin.spec import Spec


def within_memory(call: Call, function: Callable[..., Any]) -> Callable[..., Any]:
    """A library's function, or what raises `OutOfMemoryError` if the call could never fit.

    A library may take hours to find that out. Those for matrices copy their inputs.
    """
    held = (*call.outputs, *(call.inputs if call.op.family == "linalg" else ()))
    largest = max([spec.nbytes for spec in held], default=0)

    def refuse(*args: Any) -> None:
        raise out_of_memory(call.device, largest)

    return refuse if 0 < call.device.info.memory < largest else function


def library_kernel(
    call: Call, function: Callable[..., Any], name: str = "library", priority: int = 0
) -> Kernel:
    """A kernel that calls ``function(*inputs)`` and stores what it returns.

    The function gets library arrays (and NumPy scalars), and returns a library array for each
    output, in any dtype. For an op that updates its first input, it returns that input's new value.
    """
    backend, count = call.device.runtime, len(call.inputs)
    targets = call.inputs[:1] if call.op.updates else call.outputs
    arrays = [(i, spec) for i, spec in enumerate(call.inputs) if not spec.scalar]
    read, single, function = backend.read, len(targets) == 1, within_memory(call, function)

    def compute(handles: Sequence[Handle]) -> tuple[list[Any], Any]:
        args = list(handles)
        for i, spec in arrays:
            args[i] = read(args[i], spec)
        return args, function(*args)

    def run(*handles: Handle) -> None:
        _, result = compute(handles[:count])
        values = (result,) if single else result
        outputs = handles[:1] if call.op.updates else handles[count:]
        for handle, spec, value in zip(outputs, targets, values, strict=True):
            backend.write(handle, spec, value)

    def kept(value: Any, spec: Spec, args: list[Any]) -> Handle:
        """The handle of a result, which is copied unless it is new and of the whole shape."""
        fresh = value.shape == spec.shape
        for i, _ in arrays:
            fresh = fresh and not backend.shares_memory(value, args[i])
        if fresh:
            return backend.adopt(value, spec)
        handle = backend.allocator(spec)()
        backend.write(handle, spec, value)
        return handle

    def make(*handles: Handle) -> Handle:
        args, result = compute(handles)
        if single:
            return kept(result, targets[0], args)
        return tuple([kept(value, s, args) for value, s in zip(result, targets, strict=True)])

    kernel = Kernel(
        backend.bind(run, call.device),
        name,
        priority,
        make=None if call.op.updates else backend.bind(make, call.device),
        library=True,
    )
    return watched(call, kernel)
