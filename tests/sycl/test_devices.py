"""Intel's GPUs, which are only described here, and other versions of the libraries."""

import pytest

import crosswire as cw
from crosswire.errors import LibraryVersionError


class Described:
    """The real device, with some facts changed."""

    def __init__(self, real, **facts):
        self.real = real
        vars(self).update(facts)

    def __getattr__(self, name):
        return getattr(self.real, name)


@pytest.fixture
def intel_gpu(sycl, monkeypatch):
    # dpctl's function takes only a real device.
    monkeypatch.setattr("crosswire_sycl.device.devices.intel_device_info", lambda device: {})
    real = sycl.runtime.found[sycl.index]
    if not real.is_cpu:
        pytest.skip("it starts from the CPU device, whose memory is the host's")
    return lambda **facts: Described(real, is_gpu=True, is_cpu=False, **facts)


def test_a_gpu_is_integrated_if_the_driver_says_that_its_memory_is_the_hosts(
    sycl, intel_gpu, monkeypatch
):
    from crosswire_sycl.device import devices, opencl

    assert not sycl.info.after_cpu
    assert devices.describe(intel_gpu()).integrated
    monkeypatch.setattr(opencl, "in_host_memory", lambda device: False)
    assert not devices.describe(intel_gpu()).after_cpu


def test_a_gpu_is_described_by_its_xe_cores_and_the_sub_groups_that_kernels_get(
    intel_gpu, monkeypatch
):
    from crosswire_sycl.device import devices

    arc = intel_gpu(max_compute_units=512, sub_group_sizes=[8, 16, 32], local_mem_size=64 << 10)
    monkeypatch.setattr(devices, "intel_device_info", lambda _: {"gpu_eu_count_per_subslice": 16})
    info = devices.describe(arc)
    assert (info.compute_units, info.sub_group_size, info.local_memory) == (32, 16, 64 << 10)
    monkeypatch.setattr(devices, "intel_device_info", lambda _: {})
    assert devices.describe(arc).compute_units == 64


def test_a_gpu_without_kernels_says_why(intel_gpu, monkeypatch):
    import dpctl

    from crosswire_sycl.device import devices, opencl

    alone = devices.describe(intel_gpu(backend=dpctl.backend_type.level_zero))
    assert "level_zero" in alone.drawback and "intel-opencl-icd" in alone.drawback
    with monkeypatch.context() as patch:
        patch.setattr(opencl.sys, "platform", "win32")
        on_windows = devices.describe(intel_gpu())
    assert on_windows.after_cpu and "need Linux" in on_windows.drawback


def test_a_limit_past_the_devices_size_is_that_size(gpu):
    gpu.limit_memory(2 * gpu.info.memory)
    try:
        assert gpu.memory().total == gpu.info.memory
    finally:
        gpu.limit_memory(None)
    assert cw.ones(1, device=gpu).tolist() == [1]


def test_a_newer_dpctl_is_refused_with_the_version_that_works(sycl, monkeypatch):
    from crosswire_sycl.device import devices

    monkeypatch.setattr(devices.metadata, "version", lambda name: "0.23.0")
    with pytest.raises(LibraryVersionError, match=r"pip install 'dpctl>=0\.22,<0\.23'"):
        devices.find()


def test_a_runtime_that_lacks_a_function_is_refused(sycl, monkeypatch):
    from crosswire_sycl.device import devices, opencl

    monkeypatch.setattr(opencl, "_NATIVE_QUEUE", "renamed")
    with pytest.raises(LibraryVersionError, match="lacks renamed"):
        devices.find()
