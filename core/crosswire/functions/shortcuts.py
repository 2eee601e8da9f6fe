"""NumPy's own functions, for small arrays whose results have shapes that depend on their values.

Such a function is no op, as its outputs have no specs beforehand. It is many calls and a wait,
which take several times as long as NumPy does where the array is in NumPy's memory anyway.
"""

from collections.abc import Iterable

from crosswire.functions.creation import checked_spec
from crosswire.plugin import Device, HostArray, dtypes
from crosswire.runtime import pending
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active

SMALL = 4096
"""Elements. From here on, the calls are the lesser part of the time."""


def small_host_view(x: Array) -> HostArray | None:
    """The array's memory, if it is small, has an axis, and NumPy may work on it right now."""
    if not active().takes_shortcuts:
        return None
    spec = x._spec
    backend = spec.device.runtime
    if (
        spec.size > SMALL
        or not spec.shape
        or spec.dtype in dtypes.HALVES
        or not hasattr(backend, "borrow")
        or (type(x) is not Array and hasattr(x, "parts"))
    ):
        return None
    if pending.OPEN:
        active().will_read(x)
    return backend.read(x._handle, spec)


def adopted(device: Device, results: Iterable[HostArray]) -> list[Array]:
    """NumPy's new arrays as arrays of such a device."""
    arrays = []
    for host in results:
        spec = checked_spec(host.shape, host.dtype, device, "")
        arrays.append(Array(spec, device.runtime.adopt(host, spec)))
    return arrays
