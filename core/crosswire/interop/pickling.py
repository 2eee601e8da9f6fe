"""How arrays and devices are pickled."""

import copyreg
from typing import Any

from crosswire.errors import DeviceNotFoundError
from crosswire.functions.host import asarray, to_numpy
from crosswire.plugin import Device, HostArray
from crosswire.runtime import selection
from crosswire.runtime.array import Array

anywhere = False
"""In a Dask worker: pickles name no device, and every array lands on the receiver's own."""


def pickled(x: Array) -> tuple[Any, ...]:
    return restore, (to_numpy(x), None if anywhere else str(x.device))


def restore(values: HostArray, device: str | None) -> Array:
    """An array from its pickle, on the device that it was on."""
    try:
        place = selection.device(None if anywhere else device)
    except DeviceNotFoundError as error:
        raise DeviceNotFoundError(
            f"this pickle holds an array of {device}, but there is {error}. Pickle to_numpy(x) to "
            "load it anywhere"
        ) from None
    return asarray(values, device=place)


def bind() -> None:
    """Teach `pickle` about arrays and devices."""
    Array.__reduce__ = pickled  # type: ignore[method-assign, assignment]
    copyreg.pickle(Device, lambda device: (selection.device, (str(device),)))
