"""What the plugin makes of each vendor's answers. The devices are made up, after ``clinfo``."""

import os
import struct
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

import crosswire as cw
from crosswire import gpu
from crosswire.plugin import Device, DeviceInfo, NumpyBackend, dtypes
from crosswire.runtime import backends, selection

cl = pytest.importorskip("pyopencl")
from crosswire_opencl import api, devices  # noqa: E402
from crosswire_opencl.backend import OpenclBackend  # noqa: E402

UUID, UUID_TEXT = bytes(range(1, 17)), "01020304-0506-0708-090a-0b0c0d0e0f10"
IEEE, EXACT = 0b111, 1 << 7
INTEL_GROUPS = "cl_intel_subgroups cl_intel_required_subgroup_size"


def made_up(driver, name, extensions="", answers=None, **facts):
    usual = {
        "type": cl.device_type.GPU,
        "vendor": driver,
        "global_mem_size": 16 << 30,
        "global_mem_cache_size": 1 << 20,
        "max_mem_alloc_size": 4 << 30,
        "max_compute_units": 32,
        "max_work_group_size": 1024,
        "max_work_item_sizes": [1024, 1024, 64],
        "local_mem_size": 64 << 10,
        "host_unified_memory": 0,
        "available": 1,
        "compiler_available": 1,
        "endian_little": sys.byteorder == "little",
        "profile": "FULL_PROFILE",
        "opencl_c_version": "OpenCL C 1.2 ",
        "single_fp_config": IEEE,
        "driver_version": "1.0",
    }
    platform = SimpleNamespace(vendor=driver, name=driver, version="OpenCL 3.0")
    own = {"name": name, "extensions": extensions, "platform": platform, "answers": answers or {}}
    return SimpleNamespace(**usual | own | facts)


def h200(**facts):
    return made_up(
        "NVIDIA Corporation",
        "NVIDIA H200",
        "cl_khr_fp64 cl_khr_device_uuid cl_khr_int64_base_atomics",
        {devices.UUID_KHR: UUID},
        compute_capability_major_nv=9,
        compute_capability_minor_nv=0,
        local_mem_size=48 << 10,
        single_fp_config=IEEE | EXACT,
        **facts,
    )


def arc(name="Arc A770", sizes=(8, 16, 32), **facts):
    answers = {
        devices.UUID_KHR: UUID[::-1],
        devices.SUB_GROUP_SIZES_INTEL: struct.pack(f"{len(sizes)}N", *sizes),
        devices.EUS_PER_CORE_INTEL: struct.pack("I", 16),
    }
    extensions = f"cl_khr_fp16 cl_khr_device_uuid {INTEL_GROUPS}"
    return made_up(
        "Intel(R) Corporation", name, extensions, answers, max_compute_units=512, **facts
    )


def radeon(more=""):
    return made_up(
        "Advanced Micro Devices, Inc.",
        "gfx908",
        f"cl_khr_fp64 cl_khr_fp16 cl_khr_subgroups {more}",
        board_name_amd="AMD Instinct MI100",
        wavefront_width_amd=64,
        max_work_group_size=256,
    )


def adreno(**facts):
    extensions = "cl_khr_fp16 cl_khr_subgroups cl_qcom_subgroup_shuffle"
    facts = {"local_mem_size": 32 << 10, "host_unified_memory": 1} | facts
    return made_up("QUALCOMM", "QUALCOMM Adreno(TM)", extensions, **facts)


def pocl():
    return made_up("The pocl project", "pthread", INTEL_GROUPS, type=cl.device_type.CPU)


@pytest.fixture
def machine(monkeypatch):
    """Gives the plugin's devices, where each list of these is one driver's."""
    monkeypatch.setattr(api, "device_info", lambda device, name: device.answers.get(name, b""))

    def start(*drivers):
        platforms = [SimpleNamespace(name="a driver", get_devices=own.copy) for own in drivers]
        monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
        backend = OpenclBackend()
        return [Device(backend, k, info) for k, info in enumerate(backend.devices())]

    return start


@pytest.mark.parametrize(
    ("native", "group", "sub_group", "shuffle", "float64", "options"),
    [
        (h200(), 1024, 32, "ptx_idx", True, "-cl-fp32-correctly-rounded-divide-sqrt"),
        (arc(), 1024, 16, "intel_sub_group_shuffle", False, ""),
        (arc(sizes=(8, 32)), 1024, 1, "", False, ""),
        (radeon(), 256, 1, "", True, ""),
        (radeon("cl_khr_subgroup_shuffle"), 256, 64, "sub_group_shuffle", True, "-cl-std=CL2.0"),
        (adreno(), 256, 1, "", False, ""),
        (pocl(), 256, 1, "", False, ""),
    ],
    ids=["nvidia", "intel", "intel without 16", "amd", "amd with shuffles", "qualcomm", "pocl"],
)
def test_sub_groups_are_used_only_where_their_size_is_certain(
    machine, native, group, sub_group, shuffle, float64, options
):
    (device,) = machine([native])
    limits, dialect = gpu.limits(device), device.runtime.dialect(device)
    assert (limits.group, limits.sub_group) == (group, sub_group)
    assert limits.target.float64 == device.holds(dtypes.complex128) == float64
    assert device.holds(dtypes.float16) and device.holds(dtypes.bfloat16)
    assert shuffle in dialect.operations["shuffle"] if shuffle else not limits.target.has("shuffle")
    assert device.runtime.compiler(device)[1] == ["-w", *options.split()]


def test_an_intel_gpu_with_arrays_of_over_4_gib_gets_wide_offsets(machine):
    (native := arc()).max_mem_alloc_size = 16 << 30
    (device,) = machine([native])
    assert "-cl-intel-greater-than-4GB-buffer-required" in device.runtime.compiler(device)[1]


def test_each_vendors_own_units_and_names_are_translated(machine):
    found = machine([h200()], [arc()], [radeon()])
    nvidia, intel, amd = (device.info for device in found)
    assert [gpu.limits(device).target.fast_float64 for device in found] == [True, False, False]
    assert (nvidia.architecture, nvidia.uuid) == ("sm_90", UUID_TEXT)
    assert 47 << 10 < nvidia.local_memory <= (48 << 10) - 12
    assert intel.compute_units == 32
    assert (amd.name, amd.architecture, amd.vendor) == ("AMD Instinct MI100", "gfx908", "AMD")


def test_discrete_gpus_come_first_and_software_devices_last(machine):
    renderer = made_up("Microsoft", "Microsoft Basic Render Driver")
    found = machine([pocl()], [renderer], [adreno()], [radeon()])
    kinds = [(d.info.kind, d.info.integrated) for d in found]
    assert kinds == [("gpu", False), ("gpu", True), ("emulator", False), ("emulator", False)]
    assert selection._visible(found) == found[:2]


def test_a_card_is_listed_under_its_native_plugin_and_answers_to_its_other_name(
    machine, monkeypatch
):
    class Native(NumpyBackend):
        name = "native"

        def devices(self):
            return [DeviceInfo("NVIDIA H200", kind="gpu", uuid=UUID_TEXT, preference=-1)]

    native = Device(Native(), 0, *Native().devices())
    twin, other = machine([h200()], [arc()])
    monkeypatch.setitem(backends._STARTED, "opencl", (twin, other))
    assert selection._visible([twin, other, native]) == [other, native]
    assert selection._matches("opencl:0", None) == [twin]
    native.info = replace(native.info, preference=-2, drawback="it has no kernels")
    assert selection._visible([twin, native]) == [twin]


def test_two_cards_that_one_driver_gives_the_same_uuid_are_both_listed(machine):
    assert len(selection._visible(machine([arc(), arc()]))) == 2


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"profile": "EMBEDDED_PROFILE"}, "no 64-bit integers"),
        ({"max_work_group_size": 32}, "work_group_size of 32"),
        ({"max_work_item_sizes": [32, 32, 32]}, "work_group_size of 32"),
        ({"local_mem_size": 8 << 10}, "8192 bytes of local_memory"),
        ({"opencl_c_version": "OpenCL C 1.1 Mesa 22.3.6"}, "kernels need 1.2"),
        ({"compiler_available": 0}, "no compiler"),
        ({"single_fp_config": 8}, "round to nearest"),
        ({"endian_little": sys.byteorder == "big"}, "byte order"),
    ],
)
def test_a_device_that_cannot_work_is_left_out_with_the_reason(machine, facts, reason):
    found = machine([adreno(**facts)], [radeon()])
    (sentence,) = backends.left_out(found)
    assert reason in sentence
    assert [device.info.vendor for device in selection._visible(found)] == ["AMD"]


def test_a_device_that_fails_a_query_leaves_the_others_working(machine, opencl):
    class Broken:
        def __getattr__(self, name):
            return opencl.runtime.native(opencl).get_info(0)

    found = machine([Broken(), h200()])
    assert [device.info.name for device in selection._visible(found)] == ["NVIDIA H200"]
    assert "fails a query" in backends.left_out(found)[0]


def test_without_a_driver_the_error_has_the_remedy(machine):
    with pytest.raises(cw.DeviceNotFoundError, match=r"no OpenCL driver.*install"):
        machine()


def test_a_driver_from_a_wheel_is_added_to_the_users_own(tmp_path, monkeypatch):
    listings, library = tmp_path / "etc/OpenCL/vendors", tmp_path / "lib/libdriver.so"
    listings.mkdir(parents=True), library.parent.mkdir(), library.touch()
    (listings / "moved.icd").write_text("/where/it/was/built/libdriver.so\n")
    (listings / "gone.icd").write_text("/where/it/was/built/libgone.so\n")
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_FILENAMES", "mine.so")
    devices._name_installed_drivers(), devices._name_installed_drivers()
    assert os.environ["OCL_ICD_FILENAMES"].split(os.pathsep) == ["mine.so", str(library)]


def test_a_software_device_is_hidden_and_the_error_says_how_to_name_it(python, opencl):
    if opencl.info.kind != "emulator":
        pytest.skip("this machine has a GPU")
    script = """
        print(cw.devices(backend="opencl"), cw.ones(1, device="opencl:0"))
        try:
            cw.device("opencl")
        except cw.DeviceNotFoundError as error:
            print(error)
    """
    listed, error = python(script, CROSSWIRE_DEVICES="", CROSSWIRE_PLUGINS="opencl")
    assert listed == "[] [1.]"
    assert "software devices are named by index: opencl:0" in error
