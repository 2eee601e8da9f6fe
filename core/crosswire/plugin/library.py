"""Kernels made from functions that take and return a library's arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from crosswire.plugin.call import Call, Handle, Kernel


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
    read, single = backend.read, len(targets) == 1

    def compute(handles: Sequence[Handle]) -> tuple[list[Any], Sequence[Any]]:
        args = list(handles)
        for i, spec in arrays:
            args[i] = read(args[i], spec)
        result = function(*args)
        return args, (result,) if single else result

    def run(*handles: Handle) -> None:
        _, values = compute(handles[:count])
        outputs = handles[:1] if call.op.updates else handles[count:]
        for handle, spec, value in zip(outputs, targets, values, strict=True):
            backend.write(handle, spec, value)

    def make(*handles: Handle) -> Handle:
        args, values = compute(handles)
        outputs = []
        for spec, value in zip(targets, values, strict=True):
            fresh = value.shape == spec.shape
            for i, _ in arrays:
                fresh = fresh and not backend.shares_memory(value, args[i])
            outputs.append(backend.adopt(value, spec) if fresh else backend.allocator(spec)())
            if not fresh:
                backend.write(outputs[-1], spec, value)
        return outputs[0] if single else tuple(outputs)

    return Kernel(
        backend.bind(run, call.device),
        name,
        priority,
        make=None if call.op.updates else backend.bind(make, call.device),
        library=True,
    )
