"""A function takes no memory but that of its result and of the workspace that its method needs."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import crosswire as cw

SHAPE = (512, 512)
UNIT = 1 << 20
"""The bytes of one float32 array of that shape."""
SLACK = 0.2
ROOM = 4 << 30

# The workspace of each call, in units. `x` is float32, `z` complex64 and `i` int32.
WORKSPACES = {
    "cw.fft.fft(x)": 0,
    "cw.fft.ifftn(z)": 0,
    "cw.fft.rfftn(x)": 0,
    "cw.fft.ihfft(x)": 0,
    "cw.fft.irfft(z)": 2,  # A copy of the spectrum.
    "cw.fft.irfft(z, n=1024)": 2,
    "cw.count_nonzero(x, axis=1)": 0,
    "cw.linalg.vector_norm(x)": 0,
    "cw.vecdot(x, x)": 0,
    "cw.roll(x, 1, axis=1)": 0,
    "cw.sort(x)": 1,  # The other side of each pass.
    "cw.unique_inverse(i)": 5.25,  # An order, each run's number and start, and a scatter's table.
}


def peak_on_the_host(device, function):
    device.limit_memory(None)  # This empties the pool, so that each block it lends is traced.
    tracemalloc.start()
    try:
        result = function()
        return result, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peak_in_the_pool(device, function):
    """Under a limit, the free memory is the pool's own account. It is read at each return."""
    device.limit_memory(ROOM)
    free = [device.memory().free]
    sys.setprofile(lambda frame, event, _: event == "return" and free.append(device.memory().free))
    try:
        return function(), free[0] - min(free)
    finally:
        sys.setprofile(None)
        device.limit_memory(None)


@pytest.mark.parametrize("code", WORKSPACES)
def test_a_call_holds_only_its_result_and_its_workspace(device, code):
    host = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    hosts = {"x": host, "z": host + 1j, "i": host.astype(np.int32)}
    names = {"cw": cw, **{name: cw.asarray(values, copy=True) for name, values in hosts.items()}}
    if code == "cw.fft.irfft(z)" and "by convolution" in str(cw.explain(cw.fft.irfft, names["z"])):
        pytest.skip("this method for a large prime factor pads each line to twice its length")
    for _ in range(2):
        eval(code, names)
    gc.collect(0)
    measure = peak_on_the_host if device.backend == "cpu" else peak_in_the_pool
    result, peak = measure(device, lambda: eval(code, names))
    kept = sum(part.nbytes for part in (result if isinstance(result, tuple) else [result]))
    assert kept <= peak + SLACK * UNIT
    assert (peak - kept) / UNIT <= WORKSPACES[code] + SLACK
