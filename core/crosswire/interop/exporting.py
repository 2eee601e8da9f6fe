"""An array's values as other libraries ask for them: shared where that can be, else copied."""

from typing import Any

import numpy as np

from crosswire.functions.host import asarray, to_numpy
from crosswire.interop.flags import is_read_only
from crosswire.plugin import HostArray, dtypes
from crosswire.runtime import capsules, pending, policy, sharing, transfer
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import active
from crosswire.runtime.explain import Rehearsal


def _may_share(x: Array) -> bool:
    """A traced or sharded array has no memory of its own, and a trace must not read any."""
    real = not (hasattr(x, "parts") or isinstance(x, Abstract) or isinstance(active(), Rehearsal))
    return real and sharing.exchange(x.device) is not None


def in_host_memory(x: Array) -> bool:
    """Whether `as_numpy` gives a view."""
    return _may_share(x) and hasattr(x.device.runtime, "borrow")


def as_numpy(x: Array, dtype: Any = None, copy: bool | None = None) -> HostArray:
    """``numpy.asarray(x)``: a view where the device computes in NumPy's memory, else a copy.

    A copy that stands in for a view is read-only, as a write to it would be lost.
    """
    if in_host_memory(x):
        if copy:
            pending.settle((x,))
        else:
            pending.export(x)
        if (shared := transfer.host_view(x)) is not None:
            if x._base is not None and is_read_only(x):
                shared.flags.writeable = False
            return np.asarray(shared, dtype, copy=copy)
    if copy is False:
        raise ValueError(f"copy=False, but an array on {x.device} must be copied to the host")
    if x.size and not isinstance(active(), Rehearsal):
        policy.permit_copy(x.device)
    host = to_numpy(x)
    host.flags.writeable = bool(copy)
    return np.asarray(host, dtype)


def on_request(x: Array) -> HostArray:
    """``x.to_numpy()``. matplotlib calls it, and without it would fetch one element at a time."""
    return as_numpy(x, copy=True) if policy.called_by_a_library() else to_numpy(x)


def dlpack_device(x: Array, /) -> tuple[int, int]:
    """The device's type and number in DLPack. An array that can only be copied says the host."""
    return sharing.exchange(x.device).dlpack_device(x.device) if _may_share(x) else capsules.HOST


def dlpack(
    x: Array,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule of the array's memory, with ``stream`` made to wait for its values."""
    own = dlpack_device(x)
    wanted = own if dl_device is None else tuple(map(int, dl_device))
    if wanted not in (own, capsules.HOST):
        raise BufferError(f"an array on {x.device} cannot go to DLPack's device {wanted}")
    via_host = wanted != own or not _may_share(x)
    # Before DLPack 1, nothing tells a consumer not to write.
    unprotected = x._root._read_only and (max_version or (0, 0)) < capsules.VERSION
    copies = via_host or unprotected or bool(copy)
    if copies and copy is False:
        raise BufferError(
            f"copy=False, but this array on {x.device} can be exported only as a copy"
        )

    def export(array: Any) -> Any:
        return array.__dlpack__(stream=stream, max_version=max_version)

    if via_host:
        host = to_numpy(x)
        capsule = export(host.view(dtypes.uint16) if x.dtype == dtypes.bfloat16 else host)
    else:
        capsule = sharing.lent(asarray(x, copy=copies), export)
    flags = capsules.IS_COPIED if copies else capsules.READ_ONLY * is_read_only(x)
    capsules.amend(capsule, x.dtype, flags)
    return capsule


def interface(x: Array, name: str) -> dict[str, Any]:
    """One of the older protocols, which are dictionaries with no word for bfloat16."""
    if not _may_share(x) or sharing.exchange(x.device).interface != name:
        raise AttributeError(f"an array on {x.device} has no {name}")
    if x.dtype == dtypes.bfloat16:
        raise AttributeError(f"{name} has no bfloat16: use DLPack")
    facts: dict[str, Any] = sharing.lent(x, lambda array: getattr(array, name))
    return facts | {"data": (facts["data"][0], is_read_only(x))}


def token(x: Array) -> tuple[Any, ...]:
    """What Dask names a chunk by: equal for equal values on one device."""
    import hashlib

    digest = hashlib.sha256(to_numpy(x).reshape(-1).view(np.uint8).data).hexdigest()
    return "crosswire", str(x.device), x.dtype.name, x.shape, digest
