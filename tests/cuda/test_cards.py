"""Old, integrated and several cards, on a made-up driver that counts the contexts it makes."""

from types import SimpleNamespace

import pytest

import crosswire as cw
from crosswire.errors import LibraryVersionError
from crosswire.plugin import Device, Spec
from crosswire.runtime import transfer
from crosswire.runtime.array import Array

GIB = 1 << 30


class Driver:
    """Card k has the context 100 + k, and the addresses from k TiB on."""

    def __init__(self):
        self.cards, self.linked = [(8, 9, 0), (8, 9, 0)], True
        self.started, self.stack, self.calls = set(), [], []

    def current(self):
        return self.stack[-1] if self.stack else 0

    def getDevice(self):
        return self.stack[-1] - 100 if self.stack else 0

    def setDevice(self, index):
        self.started.add(index)
        self.stack[-1:] = [100 + index]

    def getDeviceCount(self):
        return len(self.cards)

    def getDeviceProperties(self, index):
        sizes = "multiProcessorCount maxThreadsPerBlock warpSize sharedMemPerBlockOptin l2CacheSize"
        facts = dict(zip(("major", "minor", "integrated"), self.cards[index], strict=True))
        return dict.fromkeys(sizes.split(), 32) | facts | {"name": b"card", "totalGlobalMem": GIB}

    def deviceCanAccessPeer(self, one, other):
        return self.linked

    def deviceEnablePeerAccess(self, peer):
        self.calls.append(("open", self.getDevice(), peer))

    def memcpyPeer(self, *args):
        self.calls.append(("copy", *args))

    def cuDeviceGetUuid_v2(self, identity, index):
        identity[0] = index

    def cuDevicePrimaryCtxRetain(self, context, index):
        self.started.add(index)
        context._obj.value = 100 + index

    def cuCtxPushCurrent_v2(self, context):
        self.stack.append(context.value)

    def cuCtxPopCurrent_v2(self, context):
        self.stack.pop()

    def cuPointerGetAttribute(self, index, attribute, address):
        index._obj.value = address.value >> 40


@pytest.fixture
def driver(monkeypatch):
    cupy = pytest.importorskip("cupy")
    pytest.importorskip("crosswire_cuda")
    from crosswire_cuda.device import backend, contexts, copies, devices  # noqa: F401

    made_up = Driver()
    for name in vars(Driver):
        if hasattr(cupy.cuda.runtime, name) and not name.startswith("_"):
            monkeypatch.setattr(cupy.cuda.runtime, name, getattr(made_up, name))
    for module in (contexts, devices):
        monkeypatch.setattr(module, "driver", lambda: made_up)
        monkeypatch.setattr(module, "check", lambda status: None)
    monkeypatch.setattr(contexts, "current", made_up.current)
    # Uncached, so that nothing made up outlives the test.
    monkeypatch.setattr(contexts, "_context", contexts._context.__wrapped__)
    monkeypatch.setattr(copies, "_reaches", copies._reaches.__wrapped__)
    monkeypatch.delenv("CROSSWIRE_DEVICES", raising=False)
    return made_up


def listed():
    from crosswire_cuda.device.backend import CudaBackend

    backend = CudaBackend()
    return [Device(backend, index, info) for index, info in enumerate(backend.devices())]


def test_cards_that_the_compiler_has_dropped_are_left_out_with_an_install_that_works(driver):
    from cupy.cuda import nvrtc

    if nvrtc.getVersion() < (13, 0):
        pytest.skip("CUDA 12 compiles for them")
    driver.cards = [(6, 0, 0), (6, 1, 0), (7, 0, 0), (7, 5, 0), (12, 0, 0), (99, 0, 0)]
    reasons = [device.info.unusable for device in listed()]
    assert all("pip install 'cupy-cuda12x[ctk]'" in reason for reason in reasons[:3])
    assert reasons[3:] == [""] * 3


def test_an_integrated_card_is_described_as_one(driver):
    driver.cards = [(8, 7, 1), (8, 9, 0)]
    assert [device.info.integrated for device in listed()] == [True, False]


def test_listing_and_limiting_cards_starts_none(driver):
    from crosswire_cuda.device.card import pool_limit

    first, second = listed()
    first.limit_memory(GIB // 2)
    second.limit_memory(2 * GIB)
    assert (pool_limit(first), pool_limit(second), driver.started) == (GIB // 2, GIB, set())


def test_work_on_the_second_card_makes_no_context_on_the_first(driver):
    second = listed()[1]
    assert second.runtime.select(driver.getDevice, second)() == 1
    with pytest.raises(ZeroDivisionError):
        second.runtime.select(lambda: 1 / 0, second)()
    assert (driver.started, driver.stack) == ({1}, [])


def test_the_card_that_the_caller_chose_is_put_back(driver):
    first, _ = listed()
    driver.setDevice(1)
    assert (first.runtime.select(driver.getDevice, first)(), driver.getDevice()) == (0, 1)


def test_a_worker_that_is_given_one_card_stays_on_it(driver, monkeypatch):
    monkeypatch.setenv("CROSSWIRE_DEVICES", "cuda:1")
    second = listed()[1]
    second.runtime.select(driver.getDevice, second)()
    assert (driver.started, driver.getDevice()) == ({1}, 1)


def test_an_array_interface_is_read_on_the_card_that_has_its_memory(driver, monkeypatch):
    monkeypatch.setattr("cupy.asarray", lambda obj: driver.getDevice())
    foreign = SimpleNamespace(__cuda_array_interface__={"data": (1 << 40, False)})
    assert listed()[0].runtime.from_interface(foreign) == 1
    assert driver.started == {1}


def test_a_copy_between_linked_cards_does_not_go_through_the_host(driver):
    source, target = (
        Array(Spec(device, cw.float32, (5,)), SimpleNamespace(ptr=(device.index << 40) + 64))
        for device in reversed(listed())
    )
    transfer.copy(source, target)
    assert driver.calls == [("open", 1, 0), ("copy", 64, 0, (1 << 40) + 64, 1, 20)]
    driver.linked = False
    operands = source._handle, source._spec, target._handle, target.device
    assert not source.device.runtime.copy_to_peer(*operands)
    assert len(driver.calls) == 2


def test_a_newer_cupy_is_refused_with_the_version_that_works(driver, monkeypatch):
    import crosswire_cuda

    monkeypatch.setattr("cupy.__version__", "15.0.0")
    with pytest.raises(LibraryVersionError, match=r"pip install 'cupy-cuda1\dx>=14\.2,<15'"):
        crosswire_cuda.crosswire_backend()
