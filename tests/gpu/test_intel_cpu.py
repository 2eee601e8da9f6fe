"""Intel's CPU runtime 2026.2 loses the -1 of a ``~`` in a chain of scalar minima and maxima."""

import os
import subprocess
import sys

import pytest

import crosswire as cw
from crosswire.gpu import intel_cpu

SCRIPT = """
import crosswire as cw

@cw.kernel
def clamp(x, out):
    out[0] = max(min(max(min(max(~x[0], x[1]), x[2]), x[3]), x[4]), x[5])

@cw.jit
def fused(x):
    inner = cw.minimum(cw.maximum(~x[0], x[1]), x[2])
    return cw.maximum(cw.minimum(cw.maximum(inner, x[3]), x[4]), x[5])

for dtype in cw.int32, cw.int64:
    x = cw.asarray([-50, -100, 100, -100, 100, -100], dtype=dtype)
    clamp(x, out := cw.zeros(1, dtype=dtype))
    print(int(out[0]), int(fused(x)))
"""
USE_THE_RUNTIME = {
    "opencl": """
import pyopencl
from crosswire_opencl.devices import _name_installed_drivers
_name_installed_drivers()
[pyopencl.Context(platform.get_devices()) for platform in pyopencl.get_platforms()]
""",
    "sycl": """
import dpctl
from crosswire_sycl.device.devices import _name_cpu_runtime
_name_cpu_runtime()
dpctl.SyclQueue("cpu")
""",
}


@pytest.fixture(params=USE_THE_RUNTIME)
def backend(request):
    try:
        info = cw.device(f"{request.param}:0").info
    except cw.DeviceNotFoundError as error:
        pytest.skip(str(error))
    if info.kind == "gpu" or "Intel" not in info.vendor:
        pytest.skip("the device is not Intel's CPU runtime")
    return request.param


@pytest.fixture
def warnings_of_a_right_run(backend, tmp_path):
    """Runs the script in a new process, as the runtime reads its options only once."""

    def run(prologue=""):
        (file := tmp_path / "main.py").write_text(prologue + SCRIPT)
        settings = {"CROSSWIRE_DEVICES": f"{backend}:0", "CROSSWIRE_CACHE": str(tmp_path / "cache")}
        command, variables = [sys.executable, file], os.environ | settings
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
        assert not done.returncode, done.stderr
        assert done.stdout.split() == [str(~-50)] * 4
        return done.stderr

    return run


def test_a_kernel_and_a_fused_program_are_right_on_the_device(warnings_of_a_right_run):
    assert not warnings_of_a_right_run()


def test_after_another_librarys_start_a_wrong_binary_is_refused_and_later_replaced(
    warnings_of_a_right_run, backend
):
    if not (warnings := warnings_of_a_right_run(USE_THE_RUNTIME[backend])):
        pytest.skip("this release, or this processor, does not show the fault")
    assert "compiled the kernel clamp" in warnings and "call cw.device()" in warnings
    assert not warnings_of_a_right_run()


@pytest.mark.parametrize("before", [None, "-other"])
def test_only_a_release_that_knows_the_option_sees_it_and_only_while_it_starts(monkeypatch, before):
    monkeypatch.delenv(intel_cpu.VARIABLE, raising=False)
    if before:
        monkeypatch.setenv(intel_cpu.VARIABLE, before)
    seen = []
    for version in "2026.21.7.0.24_160000", "2026.22.10.0.01_160000", "24.35.30872":
        intel_cpu.start(version, lambda: seen.append(os.environ[intel_cpu.VARIABLE].split()))
    assert seen == [[before, intel_cpu.OPTION] if before else [intel_cpu.OPTION]]
    assert os.environ.get(intel_cpu.VARIABLE) == before


@pytest.mark.parametrize(
    ("code", "wrong"),
    [
        ("62f1650876db", True),  # vpcmpeqd k3, xmm3, xmm3
        ("6252bd0829c0", True),  # vpcmpeqq k8, xmm8, xmm8, which is illegal
        ("62a15d0076e4", True),  # The same for xmm20.
        ("62f1650876da", False),  # vpcmpeqd k3, xmm3, xmm2
        ("62f1650076db", False),  # vpcmpeqd k3, xmm19, xmm3
        ("62f17c0829c0", False),  # vmovaps xmm0, xmm0
    ],
)
def test_a_comparison_with_itself_is_told_from_other_instructions(code, wrong):
    assert intel_cpu.is_miscompiled(b".ocl.obj" + bytes.fromhex(code)) == wrong
    assert not intel_cpu.is_miscompiled(bytes.fromhex(code))
