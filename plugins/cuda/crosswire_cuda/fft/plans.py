"""Transforms by cuFFT's plans, with no copy but those that cuFFT needs."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import cupy

from crosswire import gpu, lang
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.fused import elementwise
from crosswire.lang import Pointer, Value
from crosswire.plugin import Answer, Call, Handle, Kernel, Spec, fourier
from crosswire.plugin.layout import ceil_div, densified
from crosswire_cuda.device import library
from crosswire_cuda.device.card import on, thread
from crosswire_cuda.device.memory import allocator

MOST_AXES = 3
MOST_ELEMENTS = 2**31 - 1
"""What one plan can take."""
GROUP = 256

_Pass = Callable[[Handle, Handle], object]


def kernel(call: Call) -> Answer:
    """For a transform of the last axes that neither cuts nor pads them."""
    (x,), axes = call.inputs, call.params["axes"]
    are_last = len(axes) <= MOST_AXES and axes == tuple(range(x.ndim))[-len(axes) :]
    fits = max(x.size, call.outputs[0].size) <= MOST_ELEMENTS
    if not (are_last and fits and fourier.is_whole(call)):
        return None
    if call.op.name == "irfftn":
        return densified(call) or Kernel(_to_real(call), "cuFFT", scratch=(x,), library=True)
    transform = _from_real(call) if call.op.name == "rfftn" else _complex(call)
    scale = fourier.scaler(call, elementwise.kernel)

    def run(given: Handle, result: Handle) -> None:
        transform(given, result)
        if scale:
            scale(result)

    return Kernel(run, "cuFFT", library=True)


def _complex(call: Call) -> _Pass:
    """A real or strided input is copied to the output, and transformed there."""
    (x,), (out,) = call.inputs, call.outputs
    execute = _executor(call, out, "C2C")
    if x is out:
        return execute
    copy = elementwise.copier(x, out).run

    def run(given: Handle, result: Handle) -> None:
        copy(given, result)
        execute(result, result)

    return run


def _from_real(call: Call) -> _Pass:
    """cuFFT reads a real signal in aligned pairs."""
    (x,) = call.inputs
    dense, pair = x.dense(), 2 * x.dtype.itemsize
    execute, allocate = _executor(call, dense, "R2C"), allocator(dense)

    def run(given: Handle, result: Handle) -> None:
        if x.contiguous and not given.ptr % pair:
            execute(given, result)
            return
        copy = allocate()
        elementwise.copier(x, dense).run(given, copy)
        execute(copy, result)

    return run


def hermitian(
    x: Pointer, out: Pointer, scale: Value, size: Value, tall: Value, wide: Value, length: Value
) -> None:
    """Copy the half spectra of real signals, scaled, and without the part that they cannot have.

    A spectrum has ``tall * wide`` rows. In its first column, and in the last for an even length,
    each element must be the conjugate of its mirror image.
    """
    at, columns = lang.group_id() * lang.group_size() + lang.local_id(), length // 2 + 1
    if at >= size:
        return
    row, column = at // columns, at % columns
    real, imag = x[at].real, x[at].imag
    if column == 0 or 2 * column == length:
        i, j = row // wide % tall, row % wide
        mirror = row - (i * wide + j) + (tall - i) % tall * wide + (wide - j) % wide
        other = x[mirror * columns + column]
        real = real / 2 + other.real / 2
        imag = lang.where(mirror == row, 0, imag / 2 - other.imag / 2)
    out[at] = lang.make_complex(real * scale, imag * scale)


def _to_real(call: Call) -> Callable[..., None]:
    """cuFFT overwrites a spectrum, and at some lengths misreads one that is not Hermitian."""
    (x,), real = call.inputs, call.outputs[0].dtype
    sizes = x.size, *(1, 1, *call.params["s"])[-MOST_AXES:]
    arguments = gpu.Operand(0, x.dtype), gpu.Operand(1, x.dtype), real.type(fourier.factor(call))
    groups, index = ceil_div(x.size, GROUP), index_dtype(call)
    copy = gpu.launch(call.device, hermitian, groups, GROUP, *arguments, *sizes, index=index)
    execute = _executor(call, x, "C2R")

    def run(given: Handle, result: Handle, spectrum: Handle) -> None:
        copy(given, spectrum)
        execute(spectrum, result)

    return run


def _executor(call: Call, x: Spec, kind: str) -> _Pass:
    """Plans are kept in CuPy's cache, which is bounded and gives each thread and card its own."""
    s, axes = call.params["s"], call.params["axes"]
    key, exponent = (x, s, axes, kind), -1 if fourier.is_forward(call) else 1
    plans, stream = cupy.fft.config.get_plan_cache, cupy.cuda.get_current_stream

    def launch(plan: Any, given: Handle, out: Handle) -> None:
        # A plan takes only the addresses of its arrays, which would be slow to make.
        plan.fft(SimpleNamespace(data=given), SimpleNamespace(data=out), exponent)

    def planning(given: Handle, out: Handle) -> None:
        # Not at the top, as it imports SciPy.
        from cupyx.scipy.fftpack import get_fft_plan

        if (plan := plans().get(key)) is None:
            plans()[key] = plan = get_fft_plan(library.read(given, x), s, axes, kind)
        launch(plan, given, out)

    def execute(given: Handle, out: Handle) -> None:
        plan = plans().get(key)
        if plan is None or stream() is not thread.stream:
            library.bind(planning, x.device)(given, out)
        else:
            launch(plan, given, out)

    return on(x.device, execute)
