"""Work on several devices at once, from one thread."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench import cases
from crosswire.bench.timing import OURS, Function, Row, seconds_per_call
from crosswire.plugin import Device, dtypes

WIDTH = 512
DEPTH = 8
MOST_ROWS = 1 << 17
TOLERANCE = 1e-3
"""Of a whole program's result."""


def layers(x: Any, weight: Any, depth: int = DEPTH, xp: Any = cw) -> Any:
    """Compute-bound work, in which each row goes its own way."""
    for _ in range(depth):
        x = xp.tanh(x @ weight)
    return x


def operands(device: Device | None, rows: int) -> list[Any]:
    """The arguments of `layers`, on a device or in NumPy. The weight is orthogonal."""
    hosts = [cases.values((n, WIDTH), dtypes.float32) for n in (rows, WIDTH)]
    hosts[1] = np.linalg.qr(hosts[1]).Q
    return hosts if device is None else [cw.asarray(x, device=device, copy=True) for x in hosts]


def wait(_: object) -> None:
    cw.synchronize()


def error(result: cw.Array, depth: int = DEPTH) -> float:
    """That of the first rows of `layers`, against float64."""
    x, weight = (host.astype(np.float64) for host in operands(None, 4))
    first = getattr(result, "parts", [result])[0][:4]
    # The shard of a slow device may have fewer rows.
    return cases.distance(cw.to_numpy(first), layers(x[: len(first)], weight, depth, np))


def part(device: Device, seconds: float) -> tuple[Any, ...]:
    """The arguments with which `layers` takes about this long on a device."""
    rows = 1 << (14 if device.info.kind == "gpu" else 8)
    took = seconds_per_call(cw.jit(layers), wait, [operands(device, rows)])
    wanted = rows * seconds / took
    depth = DEPTH * math.ceil(wanted / MOST_ROWS)
    return *operands(device, max(round(wanted * DEPTH / depth), 4)), depth


def overlap(devices: Sequence[Device], seconds: float) -> Row:
    """One jitted program with a part of about ``seconds`` for each device, beside each part."""
    row = Row("overlap", f"a part each on {' and '.join(map(str, devices))}", str(devices[0]))
    parts = [part(device, seconds) for device in devices]
    program = cw.jit(lambda parts: [layers(*args) for args in parts])
    for device, args in zip(devices, parts, strict=True):
        row.seconds[str(device)] = seconds_per_call(program, wait, [([args],)])
    worst = max(error(y, args[2]) for y, args in zip(program(parts), parts, strict=True))
    with row.attempt(OURS):
        row.check(OURS, worst, TOLERANCE)
    row.seconds["eager"] = seconds_per_call(lambda: [layers(*args) for args in parts], wait)
    row.seconds[OURS] = seconds_per_call(program, wait, [(parts,)])
    return row


def distinct(devices: Sequence[Device]) -> list[Device]:
    """One device for each processor. Of those that are the host's cores, the last."""
    apart = [device for device in devices if device.info.kind != "cpu"]
    return [*apart, *[device for device in devices if device not in apart][-1:]]


def later(device: Device) -> list[Device]:
    listed = cw.devices()
    return listed[listed.index(device) + 1 :] if device in listed else []


def _apart(device: Device) -> list[Device]:
    """The later devices that can work beside this one. Two on the host must share out its cores."""
    return [
        other
        for other in later(device)
        if len(distinct([device, other])) == 2
        or device.info.compute_units + other.info.compute_units <= (os.cpu_count() or 1)
    ]


def overlapped(device: Device) -> Iterator[Row]:
    """Independent work on this device and each later one, beside the longer part alone."""
    for other in _apart(device):
        row = overlap([device, other], 0.5)
        longer = max(row.seconds.pop(str(d)) for d in (device, other))
        row.seconds["the longer part"] = longer
        yield row


def taking_turns(device: Device) -> Iterator[Row]:
    """Calls that may use different pools of threads on the same cores, beside each by itself."""
    for other in [d for d in later(device) if len(distinct([device, d])) == 1]:
        x = cases.values((2048, 2048), dtypes.float32)
        here, there = (cw.asarray(x, device=d, copy=True) for d in (device, other))
        calls: list[Function] = [
            partial(cw.matmul, here[:512, :512], here[:512, :512]),
            partial(cw.sum, here, axis=1),
            partial(cw.linalg.eigh, here[:200, :200]),
            partial(_waited_tanh, there),
        ]
        row = Row("turns", f"matmul, sum, eigh and a call on {other} in turn", str(device))
        row.seconds[OURS] = seconds_per_call(_each, wait, [(calls,)])
        row.seconds["their separate times"] = sum(seconds_per_call(call, wait) for call in calls)
        yield row


def _waited_tanh(x: cw.Array) -> None:
    cw.synchronize(cw.tanh(x))


def _each(calls: Sequence[Function]) -> None:
    for call in calls:
        call()


def sharded(device: Device) -> Iterator[Row]:
    """Compute-bound work on data sharded over two devices, beside the sum of their rates."""
    jitted = cw.jit(layers)
    for other in _apart(device):
        row = Row("shard", f"matmul and tanh, sharded with {other}", str(device))
        parts = [part(d, 0.05) for d in (device, other)]
        rate = sum(len(p[0]) * p[2] / seconds_per_call(jitted, wait, [p]) for p in parts)
        x, weight, depth = parts[0]
        args = cw.shard(x, [device, other]), weight, depth
        with row.attempt(OURS):
            row.check(OURS, error(jitted(*args), depth), TOLERANCE)
        row.seconds[OURS] = seconds_per_call(jitted, wait, [args])
        row.seconds["the sum of their rates"] = len(x) * depth / rate
        yield row


def story(devices: Sequence[Device]) -> Iterator[str]:
    """The lines of the demo: each part alone, and all at once."""
    chosen = distinct(devices)
    shared = len(chosen) < 2
    chosen = list(devices) if shared else chosen
    yield f"One program with a part for each of {', '.join(map(str, chosen))}, from one thread:"
    row = overlap(chosen, 0.15 if shared else 0.3)
    alone = [row.seconds[str(device)] for device in chosen]
    times = [(f"the part on {d}, alone", t) for d, t in zip(chosen, alone, strict=True)]
    times += [("all parts, eager", row.seconds["eager"]), ("all parts, jit", row.seconds[OURS])]
    for label, seconds in times:
        yield f"  {label:<32}{seconds * 1e3:6.0f} ms"
    yield row.failures.get(OURS) or (
        f"Under jit it takes {row.seconds[OURS] / max(alone):.2f} times its longest part, and "
        f"{row.seconds[OURS] / sum(alone):.2f} times their sum (error {row.error:.0e})."
    )
    if shared:
        yield "These devices are the same cores under two drivers, so their parts cannot overlap."
