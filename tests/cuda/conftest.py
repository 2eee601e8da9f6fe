"""Fixtures for the CUDA plugin: a real card where there is one, and cards on paper anywhere."""

import pytest
from importlib_metadata import distribution

import crosswire as cw
from crosswire.plugin import Device, DeviceInfo, Spec, dtypes
from crosswire.runtime import discovery
from crosswire.runtime.array import Abstract

# Architecture: multiprocessors, shared memory of a block.
MODELS = {
    "sm_75": (40, 64 << 10),
    "sm_80": (108, 163 << 10),
    "sm_89": (128, 99 << 10),
    "sm_90": (132, 227 << 10),
    "sm_100": (148, 227 << 10),
    "sm_120": (170, 99 << 10),
}


@pytest.fixture
def card():
    """The first CUDA device, as the one that new arrays go to."""
    found = [device for device in cw.devices() if device.backend == "cuda"]
    if not found:
        pytest.skip("needs an NVIDIA GPU")
    with cw.use(found[0]) as device:
        yield device


@pytest.fixture(
    scope="session",
    params=[a if a == "sm_90" else pytest.param(a, marks=pytest.mark.slow) for a in MODELS],
)
def paper_card(request):
    """A device that exists only as a description. Hooks compile for it; nothing can run on it."""
    pytest.importorskip("crosswire_cuda")
    pytest.importorskip("cupy")
    from crosswire_cuda.device.backend import CudaBackend

    units, shared = MODELS[request.param]
    info = DeviceInfo(
        "paper",
        kind="gpu",
        memory=80 << 30,
        compute_units=units,
        work_group_size=1024,
        sub_group_size=32,
        local_memory=shared,
        cache=50 << 20,
        architecture=request.param,
    )
    return Device(CudaBackend(), 0, info)


@pytest.fixture
def blank(paper_card, monkeypatch):
    """Makes an array of the paper card, which has a spec and no values."""
    # The installed plugin is not asked again once it has found no driver, so a fresh one answers.
    installed = distribution("crosswire-cuda")
    fresh, serving = (
        discovery.Plugin("cuda", installed, [*installed.entry_points]),
        discovery.serving,
    )
    monkeypatch.setattr(discovery, "serving", lambda b: [fresh] if b == "cuda" else serving(b))
    return lambda shape, dtype="float32": Abstract(Spec(paper_card, dtypes.as_dtype(dtype), shape))


@pytest.fixture
def compiled():
    """Compiles the kernels of a call on blank arrays, and names them. All must be the plugin's."""

    def names(function, *args, **kwargs):
        explanation = cw.explain(function, *args, **kwargs)
        assert {route.kind for route in explanation.routes} <= {"kernel", "convert"}, explanation
        return [route.kernel.name for route in explanation.routes if route.kernel]

    return names
