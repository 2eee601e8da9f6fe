"""What the core builds on a bare driver, each once through this one."""

import pickle

import numpy as np
import pytest

import crosswire as cw
import crosswire.numpy as cnp

HOST = np.random.default_rng(0).standard_normal((60, 40)).astype(np.float32)


@pytest.fixture(autouse=True)
def _on_the_device():
    with cw.fallback("error"):
        yield


def test_jit_fuses_a_chain_into_one_launch_which_the_device_times(card):
    x, chain = cw.asarray(HOST), cw.jit(lambda x: (x + 1) * x - 3)
    with cw.profile() as timeline:
        y = chain(x)
    assert np.array_equal(cw.to_numpy(y), (HOST + 1) * HOST - 3)
    (event,) = timeline.events
    assert 0 < event.seconds < 5


def test_a_profile_may_have_more_marks_than_a_pool(card):
    x = cw.asarray([1]) + 1
    with cw.profile() as timeline:
        for _ in range(300):
            x = x + 1
    assert len(timeline.events) == 300 and all(0 <= e.seconds < 5 for e in timeline.events)


def test_a_mark_is_submitted_at_once(card, monkeypatch):
    queue = card.runtime._queues[card]
    monkeypatch.setattr(queue, "flush", lambda: 0)
    before, _ = queue.submitted, card.runtime.mark(card)
    assert queue.submitted == before + 1


def test_numpy_programs_stay_on_the_device(each_model):
    def program(x, xp):
        counts, _ = xp.histogram(x, 9, (-2, 2))
        return counts, xp.median(x, axis=0), xp.convolve(x[0], x[1]), xp.cbrt(x), xp.unique(x > 0)

    for got, right in zip(program(cw.asarray(HOST), cnp), program(HOST, np), strict=True):
        assert got.device is each_model
        np.testing.assert_allclose(cw.to_numpy(got), right, rtol=1e-5, atol=1e-5)


def test_jit_merges_stencils_and_nested_reductions(each_model):
    def program(x, xp):
        x = x + xp.roll(x, 1, axis=0) - xp.roll(x, -1, axis=1)
        return xp.min(xp.sum((x[:, None, :3] - x[None, :, 3:6]) ** 2, axis=2), axis=1)

    got = cw.jit(lambda x: program(x, cw))(cw.asarray(HOST))
    np.testing.assert_allclose(cw.to_numpy(got), program(HOST, np), rtol=1e-5)


def test_a_program_and_a_sharded_array_span_it_and_another_device(vulkan):
    devices = [vulkan, cw.device("reference")]
    x = cw.shard(HOST, devices, weights=[1, 1])
    got = cw.to_numpy(cw.sum(x * x, axis=0))
    np.testing.assert_allclose(got, (HOST * HOST).sum(0), rtol=1e-5)
    both = cw.jit(lambda a, b: (a + 1).to_device(b.device) + b, devices=devices)
    for _ in range(3):
        got = both(*[cw.asarray(HOST, device=device) for device in devices])
        assert np.array_equal(cw.to_numpy(got), HOST + 1 + HOST)


@cw.kernel
def tally(keys, weights, counts, sums):
    heavy = 0
    for i in cw.parallel(keys.shape[0]):
        cw.atomic_add(counts, keys[i], 1)
        cw.atomic_add(sums, keys[i], weights[i])
        heavy += weights[i] > 1
    return heavy


def test_a_users_kernel_has_atomics_reductions_and_checked_indices(each_model):
    keys, weights = np.arange(HOST.size, dtype=np.int8) % 7, HOST.ravel()
    counts, sums = cw.zeros(7, dtype=cw.int32), cw.zeros(7, dtype=cw.float32)
    assert int(tally(cw.asarray(keys), cw.asarray(weights), counts, sums)) == (weights > 1).sum()
    assert np.array_equal(cw.to_numpy(counts), np.bincount(keys))
    np.testing.assert_allclose(cw.to_numpy(sums), np.bincount(keys, weights), atol=1e-3)
    with pytest.raises(IndexError, match="index 7 is out of range"):
        int(tally(cw.asarray(keys + 1), cw.asarray(weights), counts, sums))
    assert "OpAtomic" in tally.source(cw.asarray(keys), cw.asarray(weights), counts, sums)


def test_other_libraries_get_a_copy(vulkan):
    x = cw.asarray([1, 2, 3], device=vulkan)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2, 3]
    again = pickle.loads(pickle.dumps(x[::-1]))
    assert (again.device, cw.to_numpy(again).tolist()) == (vulkan, [3, 2, 1])


def test_a_dask_worker_keeps_its_chunks_on_the_device(vulkan):
    distributed = pytest.importorskip("distributed")
    from crosswire import dask as cd

    with cd.DeviceCluster([vulkan]) as cluster, distributed.Client(cluster):
        x = cd.asarray(HOST, chunks=(30, 40))
        y = (x * 2).sum(axis=0)
        place = y.to_delayed()[0].device.backend.compute()
        np.testing.assert_allclose(cd.to_numpy(y), 2 * HOST.sum(0), atol=1e-4)
    assert place == "vulkan"


def test_a_second_process_compiles_nothing(python, tmp_path):
    script = """
        from crosswire_vulkan.programs import Compiler
        plain, built = Compiler.compile, []
        Compiler.compile = lambda *args: built.append(1) or plain(*args)
        print(int(cw.sum(cw.asarray([1, 2]) + 1)), bool(built))
    """
    printed = [python(script, CROSSWIRE_CACHE=str(tmp_path / "cache")) for _ in range(2)]
    assert printed == [["5 True"], ["5 False"]]


def test_nvidias_driver_passes_the_trials_that_its_speed_depends_on(vulkan):
    """A failed trial leaves results right, so no other test would notice it."""
    facts, abilities = vulkan.runtime.native(vulkan).facts, vulkan.runtime.dialect(vulkan).abilities
    if facts["driverName"] != "NVIDIA" or not facts.get("cooperativeMatrix"):
        pytest.skip("needs NVIDIA's driver, and tensor cores")
    assert "float16" in abilities.fragments
    assert {"divide.float32", "fma.float32", "to_float16.float32"} <= abilities.native
