"""What work and copies cost. Each rate is measured once and stored, so that plans repeat."""

import math
import struct
import time
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from crosswire import linalg
from crosswire.functions.elementwise import negative, tanh
from crosswire.functions.host import asarray
from crosswire.functions.products import matmul
from crosswire.plugin import Call, Device, DType, dtypes, tuning
from crosswire.plugin import cache as disk
from crosswire.plugin.layout import next_power_of_two
from crosswire.runtime import policy
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER
from crosswire.schedule.graph import traffic
from crosswire.schedule.passes.fuse import fuses
from crosswire.schedule.running import memory

HANDOFF = 60e-6
"""Seconds that a copy costs besides its bytes: waiting for the device, and waking a thread."""
CHEAP_STEPS_PER_TANH = 10
LONG_ENOUGH = 2e-3
"""Seconds. A probe grows until it takes this long, or until its arrays are as large as allowed."""
WATCH = 0.1
"""Seconds for which a probe is repeated, to catch a run that no other process slowed."""
MOST_PROBE_BYTES = 128 << 20
LARGEST_MATRIX = 256

_SLOW_STEPS = ("exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "pow", "hypot")
_PRODUCTS = ("matmul", "byte_matmul", "conv", "conv_transpose", "panel_product")

_Probe = Callable[[int], tuple[Callable[[], Any], float]]
"""Given the elements that its arrays may have, gives some work and how many units that is."""


@lru_cache(maxsize=1024)
def seconds(call: Call, device: Device) -> float:
    """The time that a call would take on a device."""
    dtype = call.inputs[0].dtype if call.inputs else dtypes.float32
    launches, nbytes = 1, traffic(call)
    if call.program:
        steps = call.program.steps
        slow = sum(step.op.startswith(_SLOW_STEPS) for step in steps)
        tanhs = math.prod(call.shape) * (slow + (len(steps) - slow) / CHEAP_STEPS_PER_TANH)
        busy = tanhs / tanh_rate(device)
        if not _fuses(device):
            launches, nbytes = len(steps), nbytes * len(steps)
    elif call.op.name in _PRODUCTS and dtype in dtypes.FLOATS:
        busy = call.operations / matmul_rate(device, dtype)
    elif call.op.family == "linalg":
        side = min(next_power_of_two(call.inputs[0].shape[-1]), LARGEST_MATRIX)
        busy = call.operations / _linalg_rate(device, side)
    else:
        busy = call.operations / CHEAP_STEPS_PER_TANH / tanh_rate(device)
    return launches * _latency(device) + max(busy, nbytes / bandwidth(device))


def copy_seconds(nbytes: int, origin: Device, target: Device) -> float:
    return HANDOFF + nbytes / _link_rate(origin, target)


_fuses = cache(fuses)


def _values(device: Device, *shape: int, dtype: DType = dtypes.float32) -> Array:
    pattern = np.random.default_rng(0).standard_normal(4099).astype(dtype)
    return asarray(np.resize(pattern, shape), device=device, copy=True)


def _mapping(function: Callable[[Array], Any], device: Device, units: int) -> _Probe:
    def probe(size: int) -> tuple[Callable[[], Any], float]:
        x = _values(device, size)
        return lambda: function(x), size * units

    return probe


@cache
def _latency(device: Device) -> float:
    def probe(size: int) -> tuple[Callable[[], Any], float]:
        x, count = _values(device, 16), 32
        return lambda: [negative(x) for _ in range(count)], count

    return 1 / _rate("launches", probe, device, first=MOST_PROBE_BYTES)


@cache
def bandwidth(device: Device) -> float:
    """Bytes read and written a second."""
    return _rate("bytes", _mapping(negative, device, 8), device, first=1 << 23)


@cache
def tanh_rate(device: Device) -> float:
    return _rate("tanh", _mapping(tanh, device, 1), device)


@cache
def matmul_rate(device: Device, dtype: DType) -> float:
    """Operations a second."""

    def probe(size: int) -> tuple[Callable[[], Any], float]:
        x = _values(device, n := math.isqrt(size), n, dtype=dtype)
        return lambda: matmul(x, x), 2 * n**3

    return _rate(f"matmul {dtype}", probe, device)


@cache
def _linalg_rate(device: Device, n: int) -> float:
    def probe(size: int) -> tuple[Callable[[], Any], float]:
        x = _values(device, max(size // n**2, 1), n, n)
        return lambda: linalg.eigh(x), 9 * x.size * n

    return _rate(f"eigh {n}", probe, device, first=1 << 14)


@cache
def _link_rate(origin: Device, target: Device) -> float:
    probe = _mapping(lambda x: x.to_device(target), origin, 4)
    return _rate("copy", probe, origin, target, first=1 << 22)


def _rate(name: str, probe: _Probe, *devices: Device, first: int = 1 << 16) -> float:
    """The units a second of a probe that starts at ``first`` elements."""
    room = min(MOST_PROBE_BYTES, *[memory.room(device, 1 / 6) for device in devices])
    most = max(next_power_of_two(room // 4 + 1) // 2, 16)

    def measure() -> bytes:
        size = min(first, most)
        with EAGER.installed(), policy.fallback("allow"):
            while True:
                work, units = probe(size)
                took = min(_once(work, devices) for _ in range(5))
                if took >= LONG_ENOUGH or size >= most:
                    end = time.perf_counter() + WATCH
                    while time.perf_counter() < end:
                        took = min(took, _once(work, devices))
                    return struct.pack("d", units / took)
                size = min(4 * size, most)

    facts = [(d.backend, d.info.name, d.info.driver, d.info.compute_units) for d in devices]
    tuned = [tuning.stored(device) for device in devices]
    return struct.unpack("d", disk.cached(["rate", name, most, *facts, *tuned], measure))[0]


def _once(work: Callable[[], Any], devices: tuple[Device, ...]) -> float:
    start = time.perf_counter()
    work()
    for device in devices:
        device.runtime.synchronize(device)
    return time.perf_counter() - start
