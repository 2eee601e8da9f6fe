"""The pool, the compile cache and memory, as programs meet them."""

import os
import shutil
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosswire as cw

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

LARGE_SUM = "float(cw.sum(cw.asarray(np.ones(2**21, np.float32))))"


def test_the_bits_do_not_depend_on_the_number_of_threads(python):
    script = """
        x = cw.asarray(np.random.default_rng(0).normal(size=(3, 700_001)))
        print(cw.device("cpu").info.compute_units, float(cw.sum(x)).hex(), float(cw.var(x)).hex())
    """
    one, five = (python(script, CROSSWIRE_THREADS=count).split() for count in (1, 5))
    assert (one[0], five[0]) == ("1", "5")
    assert one[1:] == five[1:]


def test_many_threads_call_large_kernels_at_once():
    def work(number):
        x = cw.full((300, 1001), number, dtype=cw.float32, device="cpu")
        return {float(cw.sum(x + x)) for _ in range(100)}

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [{n * 600_600.0} for n in range(8)]


def test_threads_that_make_their_first_call_together_compile_once(python, tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from crosswire_cpu.device import compile
        names, machine_code = [], compile.machine_code
        compile.machine_code = lambda *args: names.append(args[1]) or machine_code(*args)
        with ThreadPoolExecutor(8) as threads:
            sums = threads.map(lambda n: float(cw.sum(cw.asarray(np.ones(n)))), range(500, 508))
            assert list(sums) == list(range(500, 508))
        assert len(names) == len(set(names)) > 0
    """
    python(script, CROSSWIRE_CACHE=tmp_path)


@posix
def test_a_forked_child_starts_threads_of_its_own(python):
    script = f"""
        import multiprocessing, psutil, threading
        def total(_=None):
            return {LARGE_SUM}, psutil.Process().num_threads() >= 3
        def busy():
            while True:
                total()
        total()
        threading.Thread(target=busy, daemon=True).start()
        with multiprocessing.get_context("fork").Pool(2) as children:
            print(set(children.map(total, range(4))))
    """
    assert python(script, CROSSWIRE_THREADS=3) == "{(2097152.0, True)}"


@posix
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_ctrl_c_ends_a_kernel_of_hours_and_the_next_call_works(python, axis):
    script = f"""
        import signal
        row = cw.asarray(np.ones(2**22, np.float32))
        x, stopped = cw.broadcast_to(row, (2**22, 2**22)), 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        cw.explain(cw.sum, x, axis={axis})
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            cw.sum(x, axis={axis})
        except KeyboardInterrupt:
            print({LARGE_SUM})
    """
    assert python(script, timeout=30) == "2097152.0"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity masks")
def test_the_pool_leaves_the_cores_of_the_calling_thread_as_they_were():
    before, x = os.sched_getaffinity(0), cw.ones(2**20)
    assert {float(cw.sum(x)) for _ in range(200)} == {2**20}
    assert os.sched_getaffinity(0) == before


def test_exit_is_clean_with_a_kernel_running_in_another_thread(python):
    script = """
        import threading
        x, started = cw.ones(2**22), threading.Event()
        def busy():
            while True:
                cw.sum(cw.exp(x))
                started.set()
        threading.Thread(target=busy, daemon=True).start()
        print(started.wait())
    """
    assert python(script) == "True"


def test_small_calls_start_no_compiler(python):
    script = """
        import sys
        print(float(cw.sum(cw.ones(16) + cw.asarray(np.arange(16)))), "llvmlite" in sys.modules)
    """
    assert python(script) == "136.0 False"


def test_a_cached_kernel_is_not_compiled_again_and_a_truncated_one_is(python, tmp_path):
    script = f"""
        from crosswire_cpu.device import compile
        builds, machine_code = [], compile.machine_code
        compile.machine_code = lambda *args: builds.append(args) or machine_code(*args)
        print({LARGE_SUM}, bool(builds))
    """
    assert python(script, CROSSWIRE_CACHE=tmp_path) == "2097152.0 True"
    assert python(script, CROSSWIRE_CACHE=tmp_path) == "2097152.0 False"
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    assert python(script, CROSSWIRE_CACHE=tmp_path) == "2097152.0 True"


def test_a_change_to_the_source_that_writes_a_kernel_compiles_it_again(python, tmp_path):
    import crosswire_cpu

    copy = shutil.copytree(crosswire_cpu.__path__[0], tmp_path / "source" / "crosswire_cpu")
    script = "print(float(cw.max(cw.asarray(np.arange(100.0)))))"
    path = os.pathsep.join([str(copy.parent), *sys.path])
    variables = {"PYTHONPATH": path, "CROSSWIRE_CACHE": tmp_path / "cache"}
    assert python(script, **variables) == "99.0"
    with open(copy / "common" / "accumulators.py", "a") as source:
        source.write("COMBINE['max'] = operator.add\nidentity = lambda *args: 0\n")
    assert python(script, **variables) == "4950.0"


def test_a_block_is_not_lent_again_while_a_numpy_view_uses_it():
    x = cw.full(100_000, 7.0)
    view = np.from_dlpack(x)[5:][::2]
    del x
    others = [cw.zeros(100_000) for _ in range(3)]
    assert (view == 7).all() and not cw.any(others[0])


def test_a_memory_limit_frees_idle_blocks_before_it_refuses(python):
    script = """
        cw.device("cpu").limit_memory(10 << 20)
        for mebibytes in (7, 8, 9):
            cw.ones(mebibytes << 20, dtype=cw.int8)
        kept = cw.ones(6 << 20, dtype=cw.int8)
        for too_much in (lambda: kept + kept, lambda: cw.sort(kept)):
            try:
                too_much()
            except cw.OutOfMemoryError as error:
                print("6.0 MiB" in str(error))
        print(int(cw.sum(kept)) >> 20)
    """
    assert python(script).split() == ["True", "True", "6"]


def test_a_recording_runs_small_and_large_kernels_and_keeps_no_array_alive():
    @cw.jit
    def step(x, index):
        return cw.cumulative_sum(x[index] * 2)[-3:] + 1

    host = np.arange(50_000.0)
    for _ in range(3):
        x = cw.asarray(host := host + 1, copy=True)
        got = step(x, cw.arange(50_000))
        np.testing.assert_array_equal(got, np.cumsum(host * 2)[-3:] + 1)
    memory = weakref.ref(x._handle)
    del x
    assert memory() is None


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/cpu.max": "50000 100000",
                "pod/job/cpu.max": "max 100000",
                "pod/memory.max": "4096",
            },
        ),
        (
            "3:cpu,cpuacct:/job\n2:memory:/job",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
        ),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_container_limits_the_threads_and_the_memory(membership, files, tmp_path, monkeypatch):
    from crosswire_cpu.device import devices

    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **texts}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(devices, "ROOT", tmp_path)
    monkeypatch.delenv("CROSSWIRE_THREADS", raising=False)
    assert (devices.describe().compute_units, devices.describe().memory) == (1, 4096)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity masks")
def test_the_affinity_mask_limits_the_threads(python):
    script = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(cw.device("cpu").info.compute_units)
    """
    assert python(script, CROSSWIRE_THREADS="") == "1"


def test_a_caller_that_sleeps_until_its_helpers_end_is_always_woken(python):
    """With more threads than cores and no spinning to speak of, nearly every call sleeps."""
    script = """
        from crosswire_cpu.device import compile, threads
        threads.SPINS, digest = 0, compile._digest()
        compile._digest = lambda: digest + " without spins"
        x = cw.ones(2**19, dtype=cw.float32)
        print({float(cw.sum(x + x)) for _ in range(2000)})
    """
    assert python(script, timeout=60, CROSSWIRE_THREADS=6) == "{1048576.0}"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("np.__version__ = '3.0.0'", "but 3.0.0 is installed: pip install 'numpy>=2.1,<3'"),
        ("memory.PAYLOAD += 8", "cannot read the arrays and scalars and ufuncs of NumPy"),
    ],
)
def test_a_numpy_that_kernels_cannot_read_is_refused_at_the_start(python, change, words):
    script = f"""
        from crosswire_cpu.device import memory
        {change}
        try:
            cw.ones(1)
        except cw.DeviceNotFoundError as error:
            print(error)
    """
    assert words in python(script)
