"""What goes wrong around a program gives a clear error and harms nothing, eager and under jit."""

import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import crosswire as cw
from crosswire.plugin import Device, DeviceInfo, NumpyBackend

MIB = 2**20
eager_and_jitted = pytest.mark.parametrize("mode", [lambda f: f, cw.jit], ids=["eager", "jit"])


def every_device_works():
    return all(int(cw.sum(cw.arange(4, device=device))) == 6 for device in cw.devices())


@eager_and_jitted
def test_cached_blocks_make_way_and_then_a_full_device_gives_the_sizes(device, leave_free, mode):
    device.limit_memory(None)  # It empties the pool, so that the row pins no larger block.
    row = cw.ones(MIB // 4, dtype=cw.float32)
    table = mode(lambda row, count: cw.broadcast_to(row, (count, row.size)) + 1)
    leave_free(12 * MIB)
    for mebibytes in (7, 8, 9):
        assert float(table(row, mebibytes)[-1, -1]) == 2
    with pytest.raises(cw.OutOfMemoryError, match=rf"(?s)(?=.*{device})(?=.*20\.0 MiB)"):
        table(row, 20)
    assert float(cw.sum(table(row, 2))) == MIB
    assert every_device_works()


@eager_and_jitted
def test_a_matrix_is_not_copied_for_each_of_a_batch_that_it_multiplies(leave_free, mode):
    batch, matrix = (cw.ones(shape, dtype=cw.float32) for shape in ((1000, 4, 512), (512, 512)))
    batch[0] @ matrix, matrix @ matrix  # A library allocates its workspace at its first call.
    leave_free(64 * MIB)  # The copies would take 1,000 MiB.
    assert (cw.to_numpy(mode(cw.matmul)(batch, matrix)) == 512).all()


class Flaky(NumpyBackend):
    """A device that is lost after some calls."""

    name = "flaky"
    calls_left, thread = np.inf, None

    def devices(self):
        return [DeviceInfo("about to fail", kind="accelerator")]

    def bind(self, function, device):
        def bound(*args):
            self.calls_left, self.thread = self.calls_left - 1, threading.current_thread()
            if self.calls_left < 0:
                raise OSError("the device was lost")
            return function(*args)

        return bound


@pytest.mark.parametrize("side", [4, 200], ids=["in turn", "in threads"])
def test_a_device_that_fails_in_mid_graph_is_named_and_harms_no_other(device, side):
    backend, host = Flaky(), np.eye(side, dtype=np.float32)
    flaky = Device(backend, 0, *backend.devices())
    a, b = (cw.asarray(host, device=place, copy=True) for place in (device, flaky))
    program = cw.jit(lambda a, b: a @ a + (b @ b @ b).to_device(device))
    backend.calls_left = 1
    with pytest.raises(OSError, match=r"was lost \(in matmul on flaky:0, from .*failures.py"):
        program(a, b)
    assert (backend.thread is threading.current_thread()) == (side == 4)
    assert (cw.to_numpy(a) == host).all() and (cw.to_numpy(b) == host).all()
    assert every_device_works()
    backend.calls_left = np.inf
    assert (cw.to_numpy(program(a, b)) == 2 * host).all()


PROCESS = """
import multiprocessing, signal, warnings
from concurrent.futures import ThreadPoolExecutor
import crosswire as cw

def eager(x):
    return cw.sum(cw.cumulative_sum(x * 2) * 0 + x)

@cw.jit
def jitted(x):
    return eager(x)

def total(function, size=100_000):
    try:
        return float(function(cw.ones(size, dtype=cw.float32)))
    except cw.UnsupportedError as error:
        return "use spawn" if "spawn" in str(error) else error

if __name__ == "__main__":
"""


@pytest.fixture
def process(device, tmp_path):
    """Runs a script whose only device is this one, and gives the lines that it printed."""

    def run(script):
        (tmp_path / "main.py").write_text(
            PROCESS + textwrap.indent(textwrap.dedent(script), " " * 4)
        )
        done = subprocess.run(
            [sys.executable, tmp_path / "main.py"],
            env=os.environ | {"CROSSWIRE_DEVICES": str(device)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_works_or_is_told_to_spawn_and_a_spawned_one_works(device, process):
    forked, spawned = process("""
        warnings.simplefilter("ignore", DeprecationWarning)
        for _ in range(4):
            total(jitted)
        for method in ("fork", "spawn"):
            children = multiprocessing.get_context(method).Pool(1)
            print(children.map(total, [eager, jitted]))
            children.close(), children.join()
    """)
    assert spawned == str([1e5, 1e5])
    assert forked == (spawned if device.backend in ("cpu", "reference") else str(["use spawn"] * 2))


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_first_calls_from_many_threads_then_ctrl_c_then_exit_with_replays_in_flight(process):
    assert process("""
        with ThreadPoolExecutor(8) as threads:
            print(set(threads.map(total, [eager, jitted] * 4)), jitted.traces)
        x = cw.ones(100_000, dtype=cw.float32)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.005, 10)  # Again, should one be lost.
                while True:
                    float(jitted(x))
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
                assert total(jitted) == 1e5
        for _ in range(200):
            jitted(x)
    """) == ["{100000.0} 1"]
