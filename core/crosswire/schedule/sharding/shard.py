"""``shard``: cuts an array over devices, in proportion to their speed and within their memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from crosswire.errors import OutOfMemoryError
from crosswire.functions.host import asarray
from crosswire.ops import checks
from crosswire.plugin import Device, dtypes
from crosswire.runtime import selection
from crosswire.runtime.array import Array
from crosswire.runtime.selection import DeviceLike
from crosswire.schedule.sharding.array import ShardedArray, keys
from crosswire.schedule.tables import size

ROOMY, FULL = 0.3, 0.9
"""Shares of a device's free memory: one that leaves room for results, and the most."""


def shard(
    x: Any, devices: Sequence[DeviceLike], axis: int = 0, weights: Sequence[float] | None = None
) -> ShardedArray:
    """A copy of ``x`` in parts along ``axis``, on which ops run on all devices at once.

    The parts follow ``weights``, or else the devices' measured speed, as far as memory allows.
    ``x`` may be a NumPy array or memory map that is larger than any one device.

    >>> x = cw.shard(cw.arange(8), ["reference", "reference"], weights=[3, 1])
    >>> x, int(cw.sum(x * x))
    (ShardedArray(int64[8], axis 0: 6 on reference:0, 2 on reference:0), 140)
    """
    named = [devices] if isinstance(devices, str | Device) else devices
    chosen = [selection.device(name) for name in named]
    if not chosen:
        raise ValueError("shard needs at least one device")
    source = x if isinstance(x, Array) else np.asarray(x)
    if isinstance(source, ShardedArray):
        source = source.gather()
    axis = checks.one_axis(axis, source.ndim)
    for device in chosen:
        device.require(dtypes.as_dtype(source.dtype))
    count = source.shape[axis]
    shares = _speeds(chosen) if weights is None else _checked(weights, len(chosen))
    rows = [
        _rows(device, source.nbytes / max(count, 1)) / chosen.count(device) for device in chosen
    ]
    for fraction in (ROOMY, FULL) if weights is None else (FULL,):
        caps = [int(min(count, fraction * n)) * bool(s) for n, s in zip(rows, shares, strict=True)]
        if sum(caps) >= count:
            break
    else:
        free = ", ".join(f"{size(device.memory().free)} on {device}" for device in chosen)
        raise OutOfMemoryError(f"cannot shard {size(source.nbytes)}: there is only {free}")
    lengths = _lengths(count, shares, caps)
    cuts = list(zip(chosen, lengths, keys(lengths, axis), strict=True))
    kept = [cut for cut in cuts if cut[1]] or cuts[:1]
    return ShardedArray([asarray(source[key], device=d, copy=True) for d, _, key in kept], axis)


def _rows(device: Device, row_bytes: float) -> float:
    free, total = device.memory()
    return free / row_bytes if row_bytes and total else math.inf


def _speeds(devices: list[Device]) -> list[float]:
    from crosswire.schedule.placing import rates

    if len(set(devices)) == 1:
        return [1.0] * len(devices)
    # Each takes its least share of the joint rate, which loses least on the worst kind of work.
    measures = rates.bandwidth, rates.tanh_rate, lambda d: rates.matmul_rate(d, dtypes.float32)
    table = np.array([[measure(device) for measure in measures] for device in devices])
    return (table / table.sum(axis=0)).min(axis=1).tolist()


def _checked(weights: Sequence[float], count: int) -> list[float]:
    shares = [float(weight) for weight in weights]
    if len(shares) != count or not all(0 <= s < math.inf for s in shares) or not any(shares):
        raise ValueError(
            f"weights are {count} finite numbers, one for each device, none negative and not all "
            f"0, not {weights}"
        )
    return shares


def _lengths(count: int, shares: list[float], caps: list[int]) -> list[int]:
    """Lengths in proportion to the shares and within the caps, with 1 at least where possible."""
    lengths = [0] * len(shares)
    waiting = [i for i, cap in enumerate(caps) if cap]
    # Those that their cap binds come first, and the rest share what they cannot take.
    waiting.sort(key=lambda i: caps[i] / shares[i])
    while waiting:
        fair = round(count * shares[waiting[0]] / sum(shares[i] for i in waiting))
        i = waiting.pop(0)
        least = count - sum(caps[j] for j in waiting)
        lengths[i] = min(max(min(fair, count - len(waiting)), least, 1), caps[i], count)
        count -= lengths[i]
    return lengths
