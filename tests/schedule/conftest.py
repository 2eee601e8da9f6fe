"""Devices of a stranger's backend, and pairs of unlike devices."""

import functools

import numpy as np
import pytest

import crosswire as cw
from crosswire.plugin import Backend, Device, DeviceInfo
from crosswire.schedule.deferring import pieces


class Stranger(Backend):
    """The least that a plugin can be: no kernels, no views and no abilities."""

    name = "stranger"
    namespace = np

    def __init__(self, lacks=(), before=lambda: None):
        self.lacks, self.before = lacks, before

    def devices(self):
        return [DeviceInfo("NumPy behind windows", kind="accelerator", memory=1 << 32)]

    def from_numpy(self, host, device):
        return host.copy()

    def to_numpy(self, array):
        return np.asarray(array)

    def declines(self, call):
        return "it is left out" if call.op.name in self.lacks else None

    def bind(self, function, device):
        def bound(*args):
            self.before()
            with np.errstate(all="ignore"):
                return function(*args)

        return bound


@pytest.fixture
def stranger():
    """Makes a device that lacks some ops, or that calls ``before`` ahead of each."""
    made = []

    def make(**options):
        backend = Stranger(**options)
        made.append(Device(backend, len(made), backend.devices()[0]))
        return made[-1]

    return make


@pytest.fixture
def host():
    """A device that computes in NumPy's memory."""
    with cw.use(next((d for d in cw.devices() if d.backend == "cpu"), "reference")) as device:
        yield device


@pytest.fixture
def unlike(stranger):
    """Every device of this machine, and a stranger's."""
    return [*cw.devices(), stranger()]


@pytest.fixture
def pair(unlike):
    return unlike[:2]


@pytest.fixture
def capped():
    """Leaves some bytes free on each of two real devices."""
    devices = cw.devices()[:2]
    if len(devices) < 2:
        pytest.skip("needs two devices")

    def cap(nbytes):
        for device in devices:
            device.limit_memory(1 << 30)
            free, total = device.memory()
            device.limit_memory(total - free + nbytes)
        return devices

    yield cap
    for device in devices:
        device.limit_memory(None)


def running_python(function, **options):
    """``jit`` of a function that no proof covers, so that every call is recorded."""

    @functools.wraps(function)
    def unprovable(*args, **kwargs):
        id(args)
        return function(*args, **kwargs)

    return cw.jit(unprovable, **options)


WAYS = {
    "default": cw.jit,
    "recorded": running_python,
    "static": functools.partial(cw.jit, static=True),
}


@pytest.fixture(params=WAYS)
def jit(request, monkeypatch):
    """Each way in which a jitted function may run."""
    if request.param == "recorded":  # Else the small records of a test would get no plan.
        monkeypatch.setattr(pieces, "SLIGHT", 0)
    return WAYS[request.param]


@pytest.fixture
def recorded(monkeypatch):
    monkeypatch.setattr(pieces, "SLIGHT", 0)
    return running_python


@pytest.fixture
def kernels():
    """Gives the names of the kernels and copies of one call."""

    def names(function, *args):
        with cw.profile() as profile:
            function(*args)
        return [event.name for event in profile.events]

    return names
