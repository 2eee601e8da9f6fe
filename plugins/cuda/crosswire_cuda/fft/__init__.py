"""Fourier transforms are cuFFT's: called directly along the last axes, and else through CuPy."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import cupy

from crosswire.kernels.single import densified
from crosswire.plugin import Answer, Call, Handle, Kernel, Spec, dtypes, library_kernel
from crosswire.plugin.call import OPS
from crosswire.plugin.fourier import transform
from crosswire_cuda.device.card import on, thread
from crosswire_cuda.fused import elementwise

MOST_AXES = 3
MOST_ELEMENTS = 2**31 - 1
"""What one plan can take."""

# cuFFT's name for each transform, and the sign of its exponent.
_KINDS = {"fftn": ("C2C", -1), "ifftn": ("C2C", 1), "rfftn": ("R2C", -1), "irfftn": ("C2R", 1)}


def kernel(call: Call) -> Answer:
    (x,) = call.inputs
    if x.dtype in dtypes.HALVES:
        return None
    if _one_plan_does(call):
        return densified(call) or _planned(call)
    if call.op.name != "rfftn":
        return None
    function, pair = transform(cupy.fft, call), 2 * x.dtype.itemsize

    def aligned(x: Any) -> Any:
        return function(x.copy() if x.data.ptr % pair else x)

    return library_kernel(call, aligned, "cupy.fft.rfftn")


def _one_plan_does(call: Call) -> bool:
    """Whether the transform is of the last axes, and neither cuts nor pads them."""
    (x,), (out,), s = call.inputs, call.outputs, call.params["s"]
    whole = (*s[:-1], s[-1] // 2 + 1) if call.op.name == "irfftn" else s
    return (
        call.params["axes"] == tuple(range(x.ndim))[-len(s) :]
        and x.shape[-len(s) :] == whole
        and len(s) <= MOST_AXES
        and min(s) > 1
        and max(x.size, out.size) <= MOST_ELEMENTS
    )


def _planned(call: Call) -> Kernel:
    """cuFFT does not normalise, and may overwrite a spectrum, so it may need a scaled copy."""
    (x,), name, norm = call.inputs, call.op.name, call.params["norm"]
    divides = (norm == "backward") == name.startswith("i")
    factor = math.prod(call.params["s"]) ** -(0.5 if norm == "ortho" else divides)
    real = dtypes.real_of(x.dtype)
    parts, multiply = Spec(x.device, real, (x.nbytes // real.itemsize,)), OPS["multiply"]
    number = Spec(x.device, real, (), scalar=True)
    scale = elementwise.kernel(multiply.rule(multiply, x.device, parts, number)).run
    allocate, execute, by = x.device.runtime.allocator(x), _executor(call), real.type(factor)
    always, pair = factor != 1 or name == "irfftn", 2 * real.itemsize

    def run(given: Handle, out: Handle) -> None:
        # It reads and writes real signals in aligned pairs.
        if always or given.ptr % pair:
            copy = allocate()
            scale(given, by, copy)
            given = copy
        execute(given, out)

    return Kernel(run, "cuFFT", library=True)


def _executor(call: Call) -> Callable[[Handle, Handle], None]:
    """Plans are kept in CuPy's cache, which is bounded and gives each thread and card its own."""
    (x,), backend = call.inputs, call.device.runtime
    kind, direction = _KINDS[call.op.name]
    key = x, call.params["s"], call.params["axes"], kind
    plans, stream = cupy.fft.config.get_plan_cache, cupy.cuda.get_current_stream

    def launch(plan: Any, given: Handle, out: Handle) -> None:
        # A plan takes only the addresses of its arrays, which would be slow to make.
        plan.fft(SimpleNamespace(data=given), SimpleNamespace(data=out), direction)

    def planning(given: Handle, out: Handle) -> None:
        # Not at the top, as it imports SciPy.
        from cupyx.scipy.fftpack import get_fft_plan

        if (plan := plans().get(key)) is None:
            plans()[key] = plan = get_fft_plan(backend.read(given, x), *key[1:])
        launch(plan, given, out)

    def execute(given: Handle, out: Handle) -> None:
        plan = plans().get(key)
        if plan is None or stream() is not thread.stream:
            backend.bind(planning, x.device)(given, out)
        else:
            launch(plan, given, out)

    return on(x.device, execute)
