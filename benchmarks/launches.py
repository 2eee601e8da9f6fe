"""The host's time to enqueue small calls: ``python benchmarks/launches.py DEVICE...``."""

import sys
import timeit

import crosswire as cw

KERNELS = 50


@cw.jit(static=True)
def unfusable(x):
    for _ in range(KERNELS):
        x = x[::-1] - x
    return x


def microseconds(work, number):
    """The best of many short rounds, each of which starts on an idle device."""
    return 1e6 * min(timeit.repeat(work, cw.synchronize, number=number, repeat=200)) / number


def report():
    x = cw.zeros(8, dtype=cw.float32)
    eager, replayed = microseconds(lambda: x + x, 200), microseconds(lambda: unfusable(x), 4)
    print(f"{x.device}: x + x {eager:.1f} µs; a kernel in a replay {replayed / KERNELS:.1f} µs")


if __name__ == "__main__":
    for name in sys.argv[1:] or cw.devices():
        with cw.use(name):
            report()
