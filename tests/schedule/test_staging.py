"""Small copies between a device and the host that ride in the device's recordings."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.plugin import Device, DeviceInfo, Kernel
from crosswire.plugin.abilities import Staging
from crosswire.plugin.numpy_backend import NumpyBackend


class Queueing(NumpyBackend):
    """Its recordings and its staged copies wait in a queue until somebody needs their results."""

    name = "queueing"

    def __init__(self):
        self.queue, self.stages = [], []

    def devices(self):
        return [DeviceInfo("a queue", kind="accelerator", memory=1 << 32)]

    def synchronize(self, device):
        queue, self.queue = self.queue, []
        for work in queue:
            work()

    def as_host(self, handle, spec):
        return None

    def bind(self, function, device):
        return lambda *args: (self.synchronize(device), function(*args))[1]

    def record(self, device, launches):
        return lambda: [kernel.run(*args) for kernel, args in launches]

    def stage(self, spec, to_host):
        self.stages.append(to_host)
        host = np.empty(spec.shape, spec.dtype)

        def run(handle):
            ends = (host, handle) if to_host else (handle, host)
            self.queue.append(lambda: np.copyto(*ends))

        return host, Kernel(run, capturable=True)


@pytest.fixture(
    params=[None, *(d for d in cw.devices() if isinstance(d.runtime, Staging))], ids=str
)
def card(request, host):
    if host.backend != "cpu":
        pytest.skip("needs the cpu plugin")
    backend = Queueing()
    return request.param or Device(backend, 0, backend.devices()[0])


def test_each_call_of_a_plan_that_alternates_with_the_host_sees_its_own_values(card, host):
    def rounds(x):
        for _ in range(3):
            there = cw.cumulative_sum(x * 2).to_device(host)
            back = cw.sort(there + 1).to_device(card)
            x = cw.cumulative_sum(back - x)
        return x

    jitted, rng = cw.jit(rounds, static=True), np.random.default_rng(0)
    inputs = [cw.asarray(rng.integers(-9, 9, 50), device=card) for _ in range(8)]
    results = [jitted(x) for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(cw.to_numpy(result), cw.to_numpy(rounds(x)))
    if isinstance(card.runtime, Queueing):
        assert card.runtime.stages == [True] * 3 + [False] * 3


def test_an_upload_is_not_staged_where_nothing_waits_for_the_device(card, host):
    jitted = cw.jit(lambda x: cw.cumulative_sum((x + 1).to_device(card)), static=True)
    results = [jitted(cw.full(4, n, device=host)) for n in range(8)]
    assert [int(result[-1]) for result in results] == [4 * (n + 1) for n in range(8)]
    assert not getattr(card.runtime, "stages", None)
