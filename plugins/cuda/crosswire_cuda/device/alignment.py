"""Lets a kernel that needs aligned arrays take any view."""

from collections.abc import Sequence
from types import SimpleNamespace

from cupy.cuda import runtime

from crosswire.kernels.launches import Run
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Handle, Spec
from crosswire.plugin.layout import round_up
from crosswire_cuda.device.card import thread


def aligning(run: Run, inputs: Sequence[Spec], out: Spec) -> Run:
    """``run``, on copies of the arrays that do not start at a multiple of `VECTOR_BYTES`.

    The output is contiguous. The copies are allocated in the stream's order, so that a CUDA graph
    can hold them. The device must be the current one.
    """
    specs = *inputs, out
    arrays = [k for k, spec in enumerate(specs) if not spec.scalar]

    def on_copies(handles: list[Handle]) -> None:
        stream, result, blocks = thread.stream.ptr, handles[-1].ptr, []
        try:
            for k in [k for k in arrays if handles[k].ptr % VECTOR_BYTES]:
                low, high = (specs[k].itemsize * end for end in specs[k].extent)
                nbytes, ahead = high - low + specs[k].itemsize, round_up(-low, VECTOR_BYTES)
                blocks.append(runtime.mallocAsync(nbytes + VECTOR_BYTES, stream))
                source, handles[k] = handles[k].ptr, SimpleNamespace(ptr=blocks[-1] + ahead)
                _copy(handles[k].ptr + low, source + low, nbytes)
            run(*handles)
            if handles[-1].ptr != result:
                _copy(result, handles[-1].ptr, out.nbytes)
        finally:
            for block in blocks:
                runtime.freeAsync(block, stream)

    def checked(*handles: Handle) -> None:
        for k in arrays:
            if handles[k].ptr % VECTOR_BYTES:
                return on_copies(list(handles))
        return run(*handles)

    return checked


def _copy(target: int, source: int, nbytes: int) -> None:
    runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDeviceToDevice, thread.stream.ptr)
