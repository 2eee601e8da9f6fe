"""The kit must fail a kernel for each kind of fault, and pass the same kernel without it."""

import json

import pytest

SOURCE = """
from numpy.lib.stride_tricks import as_strided

crosswire_backend = backend("faulty", *(DeviceInfo(fault) for fault in FAULTS))

@hookimpl
def crosswire_reduce(call):
    fault, (spec,), params = call.device.info.name, call.inputs, call.params
    if call.op.name != "sum" or spec.dtype not in (np.float16, np.float32):
        return None

    @np.errstate(all="ignore")
    def total(x):
        axis = params["axis"]
        if fault == "axis" and len(axis) == 1 and x.ndim == 2:
            return np.resize(x.sum(1 - axis[0]), call.outputs[0].shape)
        if fault == "stride" and min(spec.strides, default=0) > 0:
            x = as_strided(x, strides=np.empty_like(x, order="C").strides)
        wide = x.dtype if fault == "float16" else np.float64
        return x.sum(axis, wide, keepdims=params["keepdims"])

    def run(x, out, scratch):
        values = np.ravel(total(x))
        kept = values.size - (fault == "unwritten")
        out.reshape(-1)[:kept] = values[:kept]
        if fault == "overrun":
            as_strided(out, (out.size + 1,), (out.itemsize,))[-1] = 0
        if fault == "scratch overrun":
            as_strided(scratch, (5,))[-1] = 0
        if fault == "stale scratch":
            out += scratch[0] * 0
        if fault == "input":
            x[...] = 0

    def make(x):
        return np.asarray(total(x) + (fault == "make"), call.outputs[0].dtype)

    return Kernel(run, "planted", make=make, scratch=(Spec(call.device, spec.dtype, (4,)),))
"""
# Each fault, the cases that it is tried on, and what the kit must say.
FAULTS = {
    "axis": ("float32[37,", "is wrong in"),
    "stride": ("float32[37,", "is wrong in"),
    "unwritten": ("float32[37,", "an output is left unwritten"),
    "overrun": ("float32[37,", "wrote outside its output or scratch"),
    "scratch overrun": ("float32[37,", "scratch float32[4], at element 4"),
    "stale scratch": ("float32[37,", "scratch is read before it is written"),
    "input": ("float32[37,", "the memory of x was changed"),
    "make": ("float32[37,", "is wrong in"),
    "float16": ("float16", "it is 2048.0, not 3000"),
}


@pytest.fixture(scope="module")
def site(install):
    return install(faulty=f"FAULTS = {[*FAULTS, 'none']}\n{SOURCE}")


@pytest.fixture(scope="module")
def reports(site):
    found = {}
    for text in {text for text, _ in FAULTS.values()}:
        chosen = {fault: i for i, fault in enumerate(FAULTS) if FAULTS[fault][0] == text}
        devices = ",".join(f"faulty:{i}" for i in chosen.values())
        done = site.command(f"check sum --device {devices} -k {text} --json", plugins="faulty")
        assert done.returncode == 1
        found.update(zip(chosen, json.loads(done.stdout), strict=True))
    return found


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_the_check(reports, fault):
    assert any(FAULTS[fault][1] in failure["reason"] for failure in reports[fault]["failures"])


def test_the_same_kernel_without_a_fault_passes(site):
    done = site.command(f"check sum --device faulty:{len(FAULTS)}", plugins="faulty")
    assert done.returncode == 0, done.stdout
    assert "failed" not in done.stdout


def test_a_failure_prints_a_script_that_shows_the_wrong_result_again(site, reports):
    (failure,) = (f for f in reports["float16"]["failures"] if "3000" in f["case"])
    assert site.output(failure["script"], plugins="faulty").startswith("[2.048e+03 2.048e+03")
