"""Fixtures for the SYCL plugin: its first device, that device in disguise, and new processes."""

import os
import subprocess
import sys
import textwrap
from dataclasses import replace

import pytest

import crosswire as cw
from crosswire.plugin import Device, dtypes


@pytest.fixture(scope="session")
def sycl():
    found = [device for device in cw.devices() if device.backend == "sycl"]
    if not found:
        pytest.skip("needs a SYCL device")
    return found[0]


def _as_gpu(device, **facts):
    """It gets a GPU's kernels, work shapes and memory, which the host cannot reach."""
    sizes = {"compute_units": 3, "work_group_size": 256, "sub_group_size": 16}
    info = replace(device.info, kind="gpu", local_memory=64 << 10, **sizes | facts)
    return Device(device.runtime, device.index, info)


@pytest.fixture(scope="session")
def gpu(sycl):
    return _as_gpu(sycl)


@pytest.fixture(scope="session")
def without_float64(sycl):
    """It has the dtypes and the work-groups of an Arc card."""
    held = tuple(dtype for dtype in sycl.info.dtypes if dtypes.real_of(dtype) != dtypes.float64)
    return _as_gpu(sycl, dtypes=held, work_group_size=min(1024, sycl.info.work_group_size))


@pytest.fixture(scope="session")
def library_only(sycl):
    """A device that runs no OpenCL C, as under Level Zero."""
    return _as_gpu(sycl, drawback="own kernels are OpenCL C")


@pytest.fixture(params=["sycl", "gpu"])
def either(request):
    """The device as it is, and described as a GPU, as the one that new arrays go to."""
    with cw.use(request.getfixturevalue(request.param)) as device:
        yield device


@pytest.fixture
def python(sycl):
    """Runs a script in a new process whose device is ``sycl``, and gives what it printed."""

    def run(script, **variables):
        inherited = {k: v for k, v in os.environ.items() if k != "OCL_ICD_FILENAMES"}
        done = subprocess.run(
            [sys.executable, "-c", "import crosswire as cw\n" + textwrap.dedent(script)],
            env=inherited | {"CROSSWIRE_DEVICES": str(sycl)} | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run
