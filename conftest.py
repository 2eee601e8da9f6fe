"""Fixtures for the tests and for the examples in docstrings."""

import os

import hypothesis
import pytest

import crosswire as cw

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
