"""Fixtures for the Vulkan plugin: its first device, that device in disguise, and new processes.

``.ci/lavapipe`` runs them under Khronos's validation layer, and any report of it fails a test.
"""

import functools
import os
import subprocess
import sys
from textwrap import dedent

import pytest

import crosswire as cw
from crosswire.plugin import Device

# What the driver is made to say. A feature that is masked off is not enabled either.
MODELS = {
    # A card, with staged copies.
    "discrete": {
        "deviceType": 2,
        "vendorID": 0x10DE,
        "deviceName": "NVIDIA H200",
        "shaderSMCount": 3,
        "integerDotProduct4x8BitPackedSignedAccelerated": 1,
        "integerDotProduct4x8BitPackedMixedSignednessAccelerated": 1,
    },
    "bare": {
        **dict.fromkeys(["shaderFloat64", "shaderFloat16", "shaderInt8", "shaderInt16"], 0),
        **dict.fromkeys(["storageBuffer8BitAccess", "storageBuffer16BitAccess"], 0),
        **dict.fromkeys(["shaderBufferInt64Atomics", "shaderBufferFloat32AtomicAdd"], 0),
        **dict.fromkeys(["subgroupSupportedOperations", "workgroupMemoryExplicitLayout"], 0),
        "shaderIntegerDotProduct": 0,
        "deviceType": 1,
        "maxPushConstantsSize": 128,
        "maxComputeSharedMemorySize": 16 << 10,
        "maxComputeWorkGroupInvocations": 128,
        "maxComputeWorkGroupCount": (100, 3, 2),
    },
}


@pytest.fixture(scope="session")
def vulkan():
    try:
        return cw.device("vulkan:0")
    except cw.DeviceNotFoundError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def disguised(vulkan):
    """Makes a device with a queue, a pool and kernels of its own, whose driver says these facts."""
    from crosswire_vulkan import devices

    def make(**facts):
        real, found = vulkan.runtime.native(vulkan), vulkan.runtime._found
        facts = real.facts | facts
        found.append(real._replace(facts=facts, info=devices.describe(facts)))
        return Device(vulkan.runtime, len(found) - 1, found[-1].info)

    return make


@pytest.fixture(scope="session")
def model(disguised):
    return functools.cache(lambda name: disguised(**MODELS[name]))


@pytest.fixture(params=MODELS)
def each_model(request, model):
    with cw.use(model(request.param)) as device:
        yield device


@pytest.fixture
def card(disguised):
    """A discrete GPU that nothing has used yet. New arrays go there."""
    with cw.use(disguised(**MODELS["discrete"])) as device:
        yield device


@pytest.fixture(autouse=True)
def _validated(capfd):
    yield
    printed = "".join(capfd.readouterr())
    assert "Validation" not in printed, printed


@pytest.fixture
def python(vulkan, tmp_path):
    """Runs a file whose only device is ``vulkan:0``. It must end well, and warn of nothing."""

    def run(script, **variables):
        (tmp_path / "main.py").write_text(f"import crosswire as cw\n{dedent(script)}")
        settings = {"CROSSWIRE_DEVICES": "vulkan:0", **variables}
        command = [sys.executable, tmp_path / "main.py"]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=120)
        assert not done.returncode and not done.stderr, done.stderr.decode()
        return done.stdout.decode().splitlines()

    return run
