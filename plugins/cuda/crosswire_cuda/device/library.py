"""CuPy's arrays over the plugin's memory, and CuPy's functions on the plugin's stream and pool."""

from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda.memory import OutOfMemoryError as PoolIsFull
from cupy.cuda.memory import _get_thread_local_allocator, _set_thread_local_allocator

from crosswire.gpu.fused.elementwise import copier
from crosswire.plugin import Device, Handle, Spec
from crosswire.plugin.pool import out_of_memory
from crosswire_cuda.device.card import card, on, thread
from crosswire_cuda.device.memory import allocator


def bind(function: Callable[..., Any], device: Device) -> Callable[..., Any]:
    """``function``, whose calls of CuPy go to this card, whatever the caller has told CuPy."""

    def bound(*args: Any) -> Any:
        if cupy.cuda.get_current_stream() is not thread.stream:
            with thread.stream:
                return bound(*args)
        # As `cupy.cuda.using_allocator` does, in a tenth of its time.
        theirs = _get_thread_local_allocator()
        try:
            _set_thread_local_allocator(card(device).pool.malloc)
            return function(*args)
        except PoolIsFull as error:
            raise out_of_memory(device, error._size) from None
        finally:
            _set_thread_local_allocator(theirs)

    return on(device, bound)


def read(handle: Handle, spec: Spec) -> Any:
    """A view of the values."""
    size = spec.dtype.itemsize
    strides = None if spec.contiguous else [stride * size for stride in spec.strides]
    return cupy.ndarray(spec.shape, spec.dtype, handle, strides)


def write(handle: Handle, spec: Spec, value: Any) -> None:
    """Store an array, cast and broadcast."""
    cupy.copyto(read(handle, spec), value, casting="unsafe")


def adopt(value: Any, spec: Spec) -> Handle:
    """The handle of a new array, which is copied only into another layout or dtype."""
    if (value.dtype == spec.dtype and value.flags.c_contiguous) or not spec.size:
        return value.data
    # cuSOLVER's results are column-major, and our copy takes less time than CuPy's.
    strides = tuple([stride // value.itemsize for stride in value.strides])
    handle = allocator(spec)()
    given = Spec(spec.device, value.dtype, spec.shape, strides)
    copier(given, spec).run(value.data, handle)
    return handle
