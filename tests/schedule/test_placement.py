"""One program on several devices: support, memory, cost, overlap and errors."""

import json
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import crosswire as cw
from crosswire.runtime import transfer
from crosswire.schedule.placing import rates

HOST = np.random.default_rng(0).standard_normal((6, 6)).astype(np.float32)


@pytest.fixture(autouse=True)
def slowness(monkeypatch):
    """The seconds that an op takes on each device, in place of measured rates."""
    seconds = {}
    monkeypatch.setattr(rates, "seconds", lambda call, device: seconds.get(device, 1e-6))
    monkeypatch.setattr(rates, "copy_seconds", lambda nbytes, origin, target: 1e-4)
    return seconds


def lanes(jitted, *args):
    return [entry.lane for entry in jitted.plan(*args).entries]


def test_without_devices_arrays_of_two_devices_do_not_meet(pair):
    a, b = (cw.asarray(HOST, device=device) for device in pair)
    with pytest.raises(cw.DeviceMismatchError):
        cw.jit(cw.matmul)(a, b)
    product = cw.jit(cw.matmul, devices=pair)(a, b)
    assert product.device is a.device
    assert_allclose(cw.to_numpy(product), HOST @ HOST, atol=1e-5)


def test_an_op_that_a_device_lacks_goes_to_one_that_has_it(stranger):
    poor, rich = stranger(lacks=["matmul"]), stranger()
    jitted, x = cw.jit(lambda x: (x @ x) + x, devices=[poor, rich]), cw.asarray(HOST, device=poor)
    with cw.fallback("error"):
        assert_allclose(cw.to_numpy(jitted(x)), HOST @ HOST + HOST, atol=1e-5)
    assert f"{poor} lacks it" in str(jitted.plan(x))


def test_the_fallback_policy_holds_at_each_call(stranger):
    jitted, x = cw.jit(lambda x: x @ x), cw.asarray(HOST, device=stranger(lacks=["matmul"]))
    with pytest.warns(cw.FallbackWarning), cw.profile() as profile:
        assert_allclose(cw.to_numpy(jitted(x)), HOST @ HOST, atol=1e-5)
    assert "fallback" in {event.kind for event in profile.events}
    with cw.fallback("error"), pytest.raises(cw.UnsupportedError, match="matmul"):
        jitted(x)


def test_work_moves_only_where_that_pays(stranger, slowness):
    home, away = stranger(), stranger()
    x = cw.asarray(HOST, device=home)

    def placed(function, seconds):
        slowness[home] = seconds
        return lanes(cw.jit(function, devices=[home, away]), x)

    assert placed(lambda x: x @ x, 1e-4) == [str(home)]
    assert placed(lambda x: x @ x, 1.0) == [f"{home} -> {away}", str(away), f"{away} -> {home}"]
    assert placed(lambda y: y @ x, 1.0) == [str(home)], "a captured array stays"
    assert placed(lambda y: y.to_device(home) @ y, 1.0) == [str(home)], "to_device pins"


def test_independent_branches_are_spread_over_equal_devices(stranger, slowness):
    devices = stranger(), stranger()
    slowness.update(dict.fromkeys(devices, 1.0))
    jitted = cw.jit(lambda x: (x @ x, x @ x.T), devices=devices)
    assert jitted.plan(cw.asarray(HOST, device=devices[0])).seconds < 1.1


def test_branches_on_two_devices_run_at_the_same_time(stranger):
    meeting = threading.Barrier(2, timeout=10)
    a, b = (cw.asarray(np.eye(200), device=stranger(before=meeting.wait)) for _ in range(2))
    for product in cw.jit(lambda a, b: (a @ a, b @ b))(a, b):
        assert_array_equal(cw.to_numpy(product), np.eye(200))


def test_a_copy_overlaps_with_the_work_on_the_last_one(stranger):
    meeting = threading.Barrier(2, timeout=10)
    origin, target = stranger(), stranger()
    a, b = (cw.asarray(np.eye(500) * scale, device=origin) for scale in (1, 2))
    arrivals, jobs = iter([tuple, meeting.wait]), iter([meeting.wait, tuple])
    target.runtime.upload = lambda host, handle, spec: (next(arrivals)(), handle.set(host))
    target.runtime.before = lambda: next(jobs)()
    results = cw.jit(lambda *parts: [-x.to_device(target) for x in parts])(a, b)
    assert [cw.to_numpy(result)[0, 0] for result in results] == [-1, -2]


def test_a_reduction_is_not_fused_with_a_sum_that_waits_for_another_device(host, stranger):
    def totals(x):
        return cw.sum(cw.sin(x) * x, axis=1)

    here, there = (cw.ones((500, 500), device=device) for device in (host, stranger()))
    plan = cw.jit(lambda a, b: totals(a) + totals(b).to_device(host)).plan(here, there)
    assert plan.entries[-1].name == "add"


def test_an_error_names_the_op_and_the_line_and_leaves_the_devices_usable(stranger):
    good, bad = (cw.asarray(np.eye(200), device=stranger()) for _ in range(2))

    @cw.jit
    def both(a, b, rows):
        return a @ a, (b @ b)[rows]

    line = both.__wrapped__.__code__.co_firstlineno + 2
    with pytest.raises(IndexError, match=rf"gather on {bad.device}, from .*placement.py:{line}"):
        both(good, bad, cw.asarray([200], device=bad.device))
    assert float(both(good, bad, cw.asarray([3], device=bad.device))[1][0, 3]) == 1


def test_an_index_out_of_range_is_raised_by_the_next_wait(device):
    picked = cw.jit(lambda x, rows: (x + 1)[rows] * 2)
    x, rows = cw.arange(4), cw.asarray([1])
    for _ in range(4):
        assert picked(x, rows).tolist() == [4]
    rows[0] = 4
    with pytest.raises(IndexError):
        picked(x, rows).tolist()
    assert picked(x, rows - 1).tolist() == [8]


def test_data_that_fit_no_single_device_are_spread_over_several(capped):
    size = 1 << 18

    def program(x):
        sums = [cw.cumulative_sum(x + i) for i in range(10)]
        total = cw.stack([s[-1] for s in sums])
        return sum(cw.sum(s - cw.sum(total)) for s in sums)

    host = np.arange(size) % 3
    sums = [np.cumsum(host + i) for i in range(10)]
    expected = sum((s - sum(t[-1] for t in sums)).sum() for s in sums)
    devices = capped(10 * host.nbytes)
    x = cw.asarray(host, device=devices[0], copy=True)
    with pytest.raises(cw.OutOfMemoryError, match=r"from .*placement.py"):
        cw.jit(program)(x)
    assert int(cw.jit(program, devices=devices)(x)) == expected


def test_copies_between_any_two_devices_keep_the_values(unlike, stranger, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK", 400_000)
    host = np.arange(300_001, dtype=np.int32)
    for origin in unlike:
        x = cw.asarray(host, device=origin, copy=True)
        for target in (*unlike, stranger()):
            for _ in range(3):
                assert_array_equal(cw.to_numpy(x.to_device(target)), host)


def test_a_block_that_is_copied_again_is_pinned_until_it_is_freed(stranger):
    card, pinned = stranger(), []
    card.runtime.pin = lambda device, *block: pinned.append(block) or (lambda: pinned.remove(block))
    host = next((d for d in cw.devices() if d.backend == "cpu"), None) or pytest.skip("needs cpu")
    x = cw.zeros(1 << 20, device=host)
    counts = [(x.to_device(card), len(pinned))[1] for _ in range(3)]
    assert counts == [0, 1, 1]
    del x
    host.limit_memory(None)
    assert not pinned


def test_a_profile_has_a_lane_for_each_device_and_link(pair, tmp_path):
    here, there = pair
    x = cw.asarray(HOST, device=here)
    with cw.profile() as profile:
        cw.to_numpy(cw.jit(lambda x: (x @ x).to_device(there) + 1)(x).to_device(here) * 2)
    profile.save(tmp_path / "trace.json")
    saved = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in saved if e["ph"] == "M"}
    assert [(names[e["tid"]], e["name"]) for e in saved if e["ph"] == "X"][:5] == [
        (str(here), "matmul"),
        (f"{here} -> {there}", "copy"),
        (str(there), "add"),
        (f"{there} -> {here}", "copy"),
        (str(here), "multiply"),
    ]
    assert all(event.seconds >= 0 for event in profile.events)
    assert "matmul" in str(profile)


def test_arguments_that_share_memory_may_meet_another_devices(pair):
    @cw.jit(devices=pair)
    def add(target, same, other):
        target += other
        return same * 2

    x, y = (cw.ones(2, dtype=cw.float32, device=device) for device in pair)
    assert (add(x, x, y).tolist(), x.tolist()) == ([4, 4], [2, 2])
