"""What `GpuBackend` gives a driver with the fewest methods: that of ``new-plugin --driver``."""

import gc
import signal
import threading
import warnings
import weakref
from dataclasses import replace
from importlib import resources
from string import Template

import numpy as np
import pytest

import crosswire as cw
from crosswire.errors import PluginError
from crosswire.plugin import Device, dtypes


@pytest.fixture
def bare(opencl, tmp_path, monkeypatch):
    """Makes a device whose backend has these methods, and whose info these facts, replaced."""
    text = resources.files("crosswire.cli").joinpath("template/driver_plugin.py.in").read_text()
    module = {}
    exec(Template(text).substitute(name="bare", title="Bare"), module)
    monkeypatch.setenv("CROSSWIRE_CACHE", str(tmp_path / "cache"))

    def make(facts=None, **methods):
        backend = type("Changed", (module["BareBackend"],), methods)()
        names = [info.driver for info in backend.devices()]
        index = names.index(opencl.runtime.native(opencl).driver_version)
        return Device(backend, index, replace(backend.devices()[index], **facts or {}))

    return make


def raising(error):
    def method(*_):
        raise error

    return method


def test_it_replays_without_keeping_memory_alive(bare):
    device, host, batches = bare(), np.arange(6, dtype=np.int32), []
    plain = device.runtime.batch
    device.runtime.batch = lambda *args: batches.append(len(args[1])) or plain(*args)
    program = cw.jit(lambda x: (y := x[1:] + x[:-1])[::-1] + y[2])
    x = cw.asarray(host, device=device)
    for _ in range(5):
        assert cw.to_numpy(program(x)).tolist() == [14, 12, 10, 8, 6]
    assert batches == [2]
    region = weakref.ref(x._handle.block)
    del x
    gc.collect()
    device.runtime._memories[device].pool.trim()
    assert region() is None


def test_a_bad_index_in_a_replay_is_raised_once(bare):
    with cw.use(bare()):
        x, index = cw.asarray([5, 6, 7]), cw.asarray([1])
        program = cw.jit(lambda x, index: (x + 1)[index] + 1)
        assert [int(program(x, index)[0]) for _ in range(4)] == [8] * 4
        index[:] = 9
        with pytest.raises(IndexError, match="index 9"):
            cw.to_numpy(program(x, index))
        index[:] = 2
        assert int(program(x, index)[0]) == 9


def test_it_is_profiled_limited_and_copied_to_and_from(bare, opencl):
    device = bare()
    x = cw.asarray([1, 2], device=opencl).to_device(device)
    with cw.profile() as timeline:
        y = x + x
    assert [event.name for event in timeline.events] == ["add"]
    assert cw.to_numpy(y.to_device(opencl)).tolist() == [2, 4]
    device.limit_memory(1 << 20)
    with pytest.raises(cw.OutOfMemoryError):
        cw.empty(2 << 20, dtype=cw.int8, device=device)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals")
def test_ctrl_c_ends_a_build_and_the_next_call_builds_again(bare):
    device, released, ended = bare(), threading.Event(), []

    def slow(*_):
        assert threading.current_thread() is not threading.main_thread()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.append(released.wait(10))

    x, device.runtime.compile = cw.asarray([1], device=device), slow
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            x + 1
        assert not ended
    finally:
        signal.signal(signal.SIGINT, usual), released.set()
    del device.runtime.compile
    assert int((x + 1)[0]) == 2


@pytest.mark.parametrize("method", ["compile", "load", "launch"])
@pytest.mark.parametrize("first", [lambda x: x + 1, lambda x: cw.to_numpy(x[::-1]), cw.sum])
def test_a_method_that_fails_is_named_at_the_first_op(bare, method, first):
    device = bare(**{method: raising(RuntimeError("error 719"))})
    with pytest.raises(PluginError, match=rf"bare:\d could not {method} .*RuntimeError: error 719"):
        first(cw.asarray(np.ones((2, 3), np.float32), device=device))


@pytest.mark.parametrize("first", [lambda x: x.T + 1, lambda x: cw.to_numpy(x.T), cw.nn.softmax])
def test_a_driver_that_declines_every_kernel_is_not_left_to_the_host(bare, first):
    device = bare(load=raising(cw.UnsupportedError("too many registers")))
    x = cw.asarray(np.ones((2, 3), np.float32), device=device)
    with warnings.catch_warnings(), pytest.raises(cw.UnsupportedError, match="too many registers"):
        warnings.simplefilter("ignore", cw.FallbackWarning)
        cw.to_numpy(first(x[:, ::-1]).T)


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"work_group_size": 1}, "work_group_size of 1"),
        ({"local_memory": 0}, "0 bytes of local_memory"),
        ({"dtypes": dtypes.ALL}, "leave float64 and complex128 out"),
    ],
)
def test_facts_that_a_backend_forgot_to_give_are_named(bare, facts, words):
    with pytest.raises(PluginError, match=words):
        cw.ones(3, device=bare(facts))
