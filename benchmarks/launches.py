"""The cost of small calls: ``python benchmarks/launches.py DEVICE...``."""

import sys
import timeit
from collections.abc import Iterator

import crosswire as cw
from crosswire.bench.timing import OURS, Row, seconds_per_call

KERNELS = 50


@cw.jit(static=True)
def unfusable(x):
    for _ in range(KERNELS):
        x = x[::-1] - x
    return x


CALLS = {
    "a small eager call: `x + x`": (lambda x: x + x, 1),
    f"a kernel in a replay of {KERNELS}": (unfusable, KERNELS),
}
"""What each runs on 8 float32 values, and the kernels that this launches."""


def rows(device: cw.Device) -> Iterator[Row]:
    """The time from one kernel to the next in a long loop, until the device has done them all."""
    x = cw.zeros(8, dtype=cw.float32, device=device)
    for label, (call, kernels) in CALLS.items():
        for _ in range(4):  # `jit` records its kernels in the first few.
            call(x)
        seconds = seconds_per_call(call, cw.synchronize, [(x,)]) / kernels
        yield Row("launches", label, str(device), {OURS: seconds})


def enqueuing(device: cw.Device, label: str) -> float:
    """The host's part of that: the best of many short rounds, each on an idle device."""
    x, (call, kernels) = cw.zeros(8, dtype=cw.float32, device=device), CALLS[label]
    rounds = timeit.repeat(lambda: call(x), cw.synchronize, number=200 // kernels, repeat=200)
    return min(rounds) / 200


if __name__ == "__main__":
    for device in map(cw.device, sys.argv[1:] or cw.devices()):
        for row in rows(device):
            whole, host = 1e6 * row.seconds[OURS], 1e6 * enqueuing(device, row.label)
            print(f"{device}: {row.label} takes {whole:.1f} µs, and {host:.1f} µs to enqueue")
