"""Order, memory, builds and the process: what must hold whichever kernel runs."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosswire as cw

LARGE = 1 << 20
"""Elements with which a kernel is still running when its call returns."""

_SPIN = """
    from crosswire_sycl.common import sources
    from crosswire_sycl.device import launch

    x = cw.zeros(1, dtype=cw.float32)
    code = "KERNEL spin(global f32* x, i64 n) { f32 y = *x; while (n--) y = y * y + 1; *x = y; }"
    spin = launch.launcher(sources.function(x.device, code, "spin"), 1, 1, 1, 20_000_000)
    for _ in range(40):
        spin(x._handle)
"""


def test_a_device_shows_with_no_variable_set_and_dpnp_is_not_imported(python):
    script = "import sys; print(float(cw.sum(cw.ones(5))), 'dpnp' in sys.modules)"
    assert python(script) == "5.0 False"


def test_a_selector_that_matches_nothing_is_named_in_the_error(python):
    script = """
        try:
            cw.device()
        except cw.DeviceNotFoundError as error:
            print(error)
    """
    assert "ONEAPI_DEVICE_SELECTOR=hip:gpu" in python(script, ONEAPI_DEVICE_SELECTOR="hip:gpu")


def test_own_kernels_and_dpnp_take_turns_on_reused_memory(either):
    z = cw.ones((LARGE // 16, 16), dtype=cw.complex64)
    identity = cw.eye(16, dtype=cw.complex64)
    assert "dpnp" in str(cw.explain(cw.matmul, z, identity))
    for _ in range(10):
        z += 1
        z = (z + z) @ identity / 2
    np.testing.assert_array_equal(cw.to_numpy(z), 11)


def test_a_brief_kernel_waits_for_the_long_one_before_it(either):
    x = cw.zeros(4 * LARGE, dtype=cw.float32)
    ends = []
    for _ in range(5):
        x += 1
        ends.append(x[-3:] * 2)
    assert [end.tolist() for end in ends] == [[2 * n] * 3 for n in range(1, 6)]


def test_dpnp_can_index_and_then_multiply_without_deadlock(python):
    script = """
        import numpy as np

        backend = cw.device().runtime
        x = backend.from_numpy(np.ones(200000, "f"), cw.device())
        i = backend.from_numpy(np.arange(200000), cw.device())
        for _ in range(50):
            y = backend.namespace.take(x, i) * x
        print(int(y[0]))
    """
    assert python(script) == "1"


def test_a_copy_starts_at_the_views_own_offset(either):
    x = cw.asarray(np.arange(1000, dtype=np.int16))
    np.testing.assert_array_equal(cw.to_numpy(x[990:]), np.arange(990, 1000))


def test_an_index_out_of_range_is_raised_once_by_the_next_wait(either):
    x = cw.zeros(5, dtype=cw.float32)
    x[cw.asarray([1, 7])] = 9
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of length 5"):
        cw.synchronize(either)
    assert x.tolist() == [0, 9, 0, 0, 0]


def test_cached_blocks_make_room_and_a_full_device_stays_usable(either):
    free, total = either.memory()
    either.limit_memory(total - free + (40 << 20))
    try:
        for mebibytes in (30, 20, 35):
            assert float(cw.ones(mebibytes << 18, dtype=cw.float32)[-1]) == 1
        with pytest.raises(cw.OutOfMemoryError, match=r"64\.0 MiB"):
            cw.ones(64 << 18, dtype=cw.float32)
        assert cw.ones(2, dtype=cw.float32).tolist() == [1, 1]
    finally:
        either.limit_memory(None)


def test_threads_that_share_kernels_keep_their_own_operands(either):
    def work(start):
        z = cw.full(128, start, dtype=cw.complex64, device=either)
        for _ in range(30):
            z = cw.fft.ifft(cw.fft.fft(cw.sqrt((z + 1) * (z + 1))))
        return cw.to_numpy(z)

    with ThreadPoolExecutor(8) as threads:
        for start, result in enumerate(threads.map(work, range(8))):
            np.testing.assert_allclose(result, start + 30, rtol=1e-5)


def test_a_recording_runs_only_when_it_is_replayed(either):
    from crosswire.plugin.abilities import Launch

    x, y = (cw.asarray(np.full(3, value, np.float32)) for value in (1, 0))
    (route,) = cw.explain(cw.add, x, y).routes
    add_to_y = Launch(route.kernel, (x._handle, y._handle, y._handle))
    double_x = Launch(route.kernel, (x._handle,) * 3)
    replay = either.runtime.record(either, [add_to_y, double_x])
    assert y.tolist() == [0] * 3
    for _ in range(3):
        replay()
    assert (x.tolist(), y.tolist()) == ([8] * 3, [7] * 3)


def test_marks_are_in_the_order_of_the_work(either):
    backend, x = either.runtime, cw.ones(LARGE, dtype=cw.float32)
    first = backend.mark(either)
    x += 1
    second = backend.mark(either)
    x += 1
    assert 0 < backend.elapsed(first, second) < backend.elapsed(first, backend.mark(either))


def test_a_kernel_that_does_not_build_gives_the_compilers_words(sycl):
    from crosswire_sycl.common import sources

    with pytest.raises(cw.PluginError, match="misspelt"):
        sources.function(sycl, "KERNEL k(global f32* x) { *x = misspelt; }", "k")


def test_a_second_process_loads_binaries_and_rebuilds_those_that_are_cut_short(python, tmp_path):
    script = """
        from crosswire_sycl.device import opencl

        makers, create = set(), opencl.create
        opencl.create = lambda *args: makers.add(args[1]) or create(*args)
        print(cw.full(2, 3).tolist(), "clCreateProgramWithSource" in makers)
    """
    assert python(script, CROSSWIRE_CACHE=str(tmp_path)) == "[3, 3] True"
    assert python(script, CROSSWIRE_CACHE=str(tmp_path)) == "[3, 3] False"
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:500])
    assert python(script, CROSSWIRE_CACHE=str(tmp_path)) == "[3, 3] True"


def test_ctrl_c_ends_a_wait_and_the_next_call_works(python):
    script = f"""{_SPIN}
    import os, signal, threading
    from crosswire_sycl.device import opencl
    from crosswire_sycl.device.card import card

    end = card(x.device).stream.mark()
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        cw.synchronize()
    except KeyboardInterrupt:
        print("still running:", not opencl.has_ended(end))
    print(float(x))
    """
    assert python(script).splitlines() == ["still running: True", "inf"]


def test_exit_with_work_in_flight_is_clean(python):
    assert python(f"{_SPIN}\n    print('leaving')") == "leaving"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_an_error_and_exits(python):
    script = f"""
        import os, sys, warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        x = cw.ones({LARGE}) + 1
        if child := os.fork():
            print(os.waitpid(child, 0)[1], float(x[0]))
            sys.exit()
        try:
            x + 1
        except cw.UnsupportedError as error:
            print("spawn" in str(error))
    """
    assert python(script).splitlines() == ["True", "0 2.0"]


def test_an_array_past_the_drivers_largest_is_refused_for_that_reason(sycl):
    from crosswire_sycl.device.card import card

    largest = card(sycl).largest_array
    if largest >= sycl.info.memory:
        pytest.skip("this driver gives one array all of its memory")
    with pytest.raises(cw.OutOfMemoryError, match="MiB in one array"):
        cw.empty(largest + 1, dtype=cw.uint8, device=sycl)


def test_a_large_copy_keeps_to_its_view(either):
    host = np.arange(3 * LARGE, dtype=np.int32)
    np.testing.assert_array_equal(
        cw.to_numpy(cw.asarray(host)[LARGE - 3 : -5]), host[LARGE - 3 : -5]
    )


def test_a_kernel_follows_its_operands_when_their_memory_is_freed_and_given_out_again(either):
    from crosswire_sycl.device.card import card

    for value in range(5):
        x = cw.full(1000, value, dtype=cw.int32)
        assert int((x + x)[-1]) == 2 * value
        del x
        card(either).pool.trim()
