"""Fixtures for the tests and for the examples in docstrings."""

import dataclasses
import functools
import os

import hypothesis
import pytest

import crosswire as cw
from crosswire.plugin import Device, dtypes

# SciPy reads this when it is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=cw.devices(), ids=str)
def device(request):
    """Each device of this machine in turn, as the one that new arrays go to."""
    with cw.use(request.param) as chosen:
        yield chosen


@pytest.fixture
def leave_free(device):
    """Caps the device's memory, so that some bytes are left."""
    if device.backend == "reference":
        pytest.skip("its memory cannot be capped")

    def cap(nbytes):
        device.limit_memory(1 << 30)
        free, total = device.memory()
        device.limit_memory(total - free + nbytes)

    yield cap
    device.limit_memory(None)


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace):
    doctest_namespace["cw"] = cw


# Each stands for a kind of GPU. The sizes make small inputs fill the device.
GPU_MODELS = {
    "wide": {"sub_group_size": 32, "work_group_size": 1024, "local_memory": 48 << 10},
    "narrow": {"sub_group_size": 8, "work_group_size": 256, "local_memory": 64 << 10},
    "bare": {
        "sub_group_size": 1,
        "work_group_size": 256,
        "local_memory": 32 << 10,
        "dtypes": tuple(d for d in dtypes.ALL if dtypes.real_of(d) != dtypes.float64),
    },
}


@functools.cache
def described_gpu(model):
    """A bare driver's device, with the limits of one of `GPU_MODELS`, or "plain" with its own."""
    try:
        real = cw.device(os.environ.get("TESTED_GPU", "opencl:0"))
    except cw.DeviceNotFoundError as error:
        pytest.skip(str(error))
    if model == "plain":
        return real
    # The choice of a kernel depends on these, and must not vary with the machine.
    facts = GPU_MODELS[model] | {"compute_units": 2, "cache": 1 << 20}
    if real.info.kind == "gpu" or real.info.sub_group_size == 1 or real.backend != "opencl":
        # Only Intel's CPU driver takes any size of sub-group.
        for key in "work_group_size", "local_memory":
            facts[key] = min(facts[key], getattr(real.info, key))
        facts["sub_group_size"] = 1 if model == "bare" else real.info.sub_group_size
    return Device(real.runtime, real.index, dataclasses.replace(real.info, **facts))


@pytest.fixture(params=GPU_MODELS)
def gpu_model(request):
    """Each described GPU in turn, as the device that new arrays go to."""
    with cw.use(described_gpu(request.param)) as chosen:
        yield chosen


@pytest.fixture(name="described_gpu", scope="session")
def _described_gpu():
    return described_gpu
