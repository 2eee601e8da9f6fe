"""A kernel is an op like any other to ``jit``, ``explain`` and ``profile``."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.plugin import Device, DeviceInfo, NumpyBackend


@cw.kernel
def split(x, low, high, bound):
    count = 0
    for i in cw.parallel(len(x)):
        if x[i] < bound:
            low[i] += x[i]
            count += 1
        else:
            high[i] += x[i]
    return count


def program(x, low, bound):
    before, high = low * 1, cw.ones_like(x)
    count = split(x * 2, low, high, bound)
    split(x, high[::-1], cw.zeros_like(x), bound + 1)
    return before + low, high, count + 1


@pytest.mark.parametrize("how", ["proven", "recorded", "static", "placed"])
def test_jit_gives_what_eager_code_gives(device, how):
    options = {"static": {"static": True}, "placed": {"devices": [device, "reference"]}}
    log = []
    function = program if how != "recorded" else lambda *args: log.append(0) or program(*args)
    jitted = cw.jit(function, **options.get(how, {}))
    ours, theirs = cw.zeros(9, dtype=cw.int64), cw.zeros(9, dtype=cw.int64)
    for bound in 5, 5, 9, 5, 5:
        x = cw.arange(9) + bound % 4
        for a, b in zip(
            (*jitted(x, ours, bound), ours), (*program(x, theirs, bound), theirs), strict=True
        ):
            np.testing.assert_array_equal(cw.to_numpy(a), cw.to_numpy(b))


GAIN = 2


@cw.kernel
def scale(x):
    for i in cw.parallel(len(x)):
        x[i] *= GAIN


def test_python_is_skipped_only_while_the_kernels_globals_stay(device, monkeypatch):
    @cw.jit
    def step(x):
        y = x + 1
        scale(y)
        return y - 1

    x = cw.arange(3)
    for gain in 2, 2, 2, 3, 3:
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert cw.to_numpy(step(x)).tolist() == [gain - 1, 2 * gain - 1, 3 * gain - 1]
    plan = str(step.plan(x))
    assert "kernel scale" in plan
    assert "Python is skipped" in plan


def test_a_bad_index_can_be_caught_inside_a_jitted_function(device):
    @cw.kernel
    def pick(x, k):
        return x[k]

    @cw.jit
    def guarded(x, k):
        try:
            return int(pick(x + 1, k))
        except IndexError:
            return -1

    assert [guarded(cw.arange(3), k) for k in (1, 1, 3, 2, 7)] == [2, 2, -1, 3, -1]


def test_explain_and_profile_name_it(device):
    x = cw.arange(3)
    (route,) = cw.explain(scale, x).routes
    assert (route.kind, route.call.op.name) == ("kernel", "kernel scale")
    assert cw.to_numpy(x).tolist() == [0, 1, 2]
    with cw.profile() as profile:
        scale(x)
    assert "kernel scale" in str(profile)


def test_a_backend_without_a_compiler_runs_it_on_the_host_and_says_why():
    class Library(NumpyBackend):
        name = "library"

        def devices(self):
            return [DeviceInfo("An array library", "Nobody")]

    backend = Library()
    x = cw.arange(4, device=Device(backend, 0, backend.devices()[0]))
    with pytest.warns(cw.FallbackWarning, match="library: it has no compiler for kernels"):
        scale(x[1::2])
    assert cw.to_numpy(x).tolist() == [0, 2, 2, 6]


def test_the_source_has_the_users_names_and_only_the_checks_that_are_needed(gpu_model):
    if gpu_model.backend == "vulkan":
        pytest.skip("its source is SPIR-V, and not C")

    @cw.kernel
    def smooth(signal, out):
        for place in cw.parallel(range(1, len(out) - 1)):
            slope = signal[place + 1] - signal[place - 1]
            out[place] = slope * slope

    x = cw.ones(100, dtype=cw.float32)
    source = smooth.source(x, cw.empty_like(x))
    assert "void smooth(" in source
    assert "const float slope = " in source
    assert "report +" not in source
    assert "*)report" not in source
    assert "*)report" in smooth.source(x[1:], cw.empty_like(x))


@pytest.mark.parametrize("how", ["proven", "recorded", "static", "placed"])
@pytest.mark.parametrize("returns", [True, False])
def test_a_kernel_that_only_asserts_still_runs_under_jit(device, how, returns):
    @cw.kernel
    def check(x):
        for i in cw.parallel(len(x)):
            assert x[i] >= 0, "negative"

    def checked(x):
        check(x - 1)
        return x + 1 if returns else None

    options = {"static": {"static": True}, "placed": {"devices": [device, "reference"]}}
    log = []
    function = checked if how != "recorded" else lambda x: log.append(0) or checked(x)
    jitted = cw.jit(function, **options.get(how, {}))
    for _ in range(3):
        jitted(cw.full(5, 1))
        cw.synchronize(device)
        with pytest.raises(AssertionError, match="negative"):
            jitted(cw.full(5, 0))
            cw.synchronize(device)
