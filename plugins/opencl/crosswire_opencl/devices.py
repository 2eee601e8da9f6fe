"""Finds the OpenCL devices, and reads what their drivers say of them."""

import os
import re
import site
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple
from uuid import UUID

import pyopencl as cl

from crosswire import gpu
from crosswire.errors import DeviceNotFoundError
from crosswire.gpu import intel_cpu
from crosswire.plugin import DeviceInfo, dtypes
from crosswire_opencl import api

UUID_KHR, SUB_GROUP_SIZES_INTEL, EUS_PER_CORE_INTEL = 0x106A, 0x4108, 0x4254
"""Queries that PyOpenCL does not know."""
PREFERENCE = -2
"""Below any plugin that has kernels for a vendor's own driver."""
INTEL_SUB_GROUP = 16
"""The one size that all of Intel's GPUs have."""
MODEST_GROUP = 256
"""For a driver that may give a kernel with many registers less than the device's largest group."""
SOFTWARE_SHARED_BYTES = 64 << 10
"""A software device stands in for a GPU, so it offers no more than one would."""
DRIVERS_SHARED_BYTES = 64
"""Left free, as NVIDIA's and AMD's compilers add a few bytes to a kernel's own."""

_SOFTWARE = re.compile("Emulation|Basic Render|Oclgrind|llvmpipe|SwiftShader")
_MAKERS = {"NVIDIA": "nvidia", "Intel": "intel", "Advanced Micro Devices": "amd"}


class Found(NamedTuple):
    device: cl.Device
    info: DeviceInfo


def find() -> list[Found]:
    """GPUs first, discrete before integrated, and software devices last."""
    _name_installed_drivers()
    platforms, found = [], []
    with suppress(cl.Error):  # The loader fails where there is no driver.
        platforms = cl.get_platforms()
    for platform in platforms:
        with suppress(cl.Error):
            found += _of_platform(platform)
    if not found:
        raise DeviceNotFoundError(
            "no OpenCL driver shows a device: install the GPU's (Intel's is intel-opencl-icd, "
            "and AMD's rocm-opencl-runtime), and join the group 'render'; "
            "pocl-opencl-icd runs on the CPU, for tests"
        )
    return sorted(found, key=_rank)


def maker(device: cl.Device) -> str:
    """Who wrote the driver, if its ways are known. Mesa and PoCL also drive these vendors' GPUs."""
    vendor = device.platform.vendor
    return next((short for name, short in _MAKERS.items() if vendor.startswith(name)), "")


def capability(device: cl.Device) -> int:
    """The compute capability, such as 90, under NVIDIA's driver. Otherwise 0."""
    if maker(device) != "nvidia":
        return 0
    return 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv


def describe(device: cl.Device) -> DeviceInfo:
    has, kind, driver = device.extensions.split().__contains__, _kind(device), maker(device)
    missing = () if has("cl_khr_fp64") else (dtypes.float64, dtypes.complex128)
    group = min(device.max_work_group_size, device.max_work_item_sizes[0])
    shared = device.local_mem_size - DRIVERS_SHARED_BYTES * (driver in ("nvidia", "amd"))
    identity = api.device_info(device, UUID_KHR) if has("cl_khr_device_uuid") else b""
    # AMD's driver gives the architecture, such as gfx1100, as the name.
    board = device.board_name_amd if driver == "amd" and kind == "gpu" else ""
    info = DeviceInfo(
        name=board.strip() or device.name.strip(),
        vendor=device.vendor.replace("Advanced Micro Devices, Inc.", "AMD"),
        kind=kind,
        uuid=str(UUID(bytes=identity)) if len(identity) == 16 and any(identity) else "",
        memory=device.global_mem_size,
        compute_units=_cores(device),
        work_group_size=group if driver and kind == "gpu" else min(group, MODEST_GROUP),
        sub_group_size=_sub_group(device),
        local_memory=min(shared, SOFTWARE_SHARED_BYTES) if kind == "emulator" else shared,
        cache=0 if driver == "amd" else device.global_mem_cache_size,  # AMD gives one unit's L1.
        architecture=f"sm_{capability(device)}" if driver == "nvidia" else board and device.name,
        dtypes=tuple(dtype for dtype in dtypes.ALL if dtype not in missing),
        driver=f"{device.platform.name} {device.driver_version}",
        preference=PREFERENCE,
        integrated=kind == "gpu" and _shares_host_memory(device),
    )
    return replace(info, unusable=_obstacle(device) or gpu.shortfall(info))


def _of_platform(platform: cl.Platform) -> list[Found]:
    found = []
    for device in platform.get_devices():
        try:
            intel_cpu.start(device.driver_version, partial(cl.Context, [device]))
            info = describe(device)
        except cl.Error as error:
            info = DeviceInfo(platform.name, kind="gpu", unusable=f"fails a query: {error}")
        found.append(Found(device, info))
    # Intel's drivers of 2022 give all cards of one model the same UUID.
    uses = Counter(info.uuid for _, info in found)
    return [Found(d, info if uses[info.uuid] == 1 else replace(info, uuid="")) for d, info in found]


def _rank(found: Found) -> tuple[bool, ...]:
    info = found.info
    return info.kind == "emulator", info.kind != "gpu", info.integrated, info.sub_group_size == 1


def _kind(device: cl.Device) -> Literal["gpu", "accelerator", "emulator"]:
    if device.type & cl.device_type.CPU or _SOFTWARE.search(device.name):
        return "emulator"
    return "gpu" if device.type & cl.device_type.GPU else "accelerator"


def _sub_group(device: cl.Device) -> int:
    """The size that every kernel is certain to get, or 1. Elsewhere the compiler chooses."""
    extensions, driver = set(device.extensions.split()), maker(device)
    if driver == "nvidia":
        return 32
    if (
        driver == "intel"
        and {"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= extensions
    ):
        sizes = api.numbers(api.device_info(device, SUB_GROUP_SIZES_INTEL), "N")
        return INTEL_SUB_GROUP if INTEL_SUB_GROUP in sizes else 1
    if driver == "amd" and {"cl_khr_subgroups", "cl_khr_subgroup_shuffle"} <= extensions:
        return device.wavefront_width_amd
    return 1


def _cores(device: cl.Device) -> int:
    """The units that each hold whole work-groups. Intel counts the 8 or 16 EUs of each Xe core."""
    if maker(device) != "intel" or _kind(device) != "gpu":
        return device.max_compute_units
    per_core = api.numbers(api.device_info(device, EUS_PER_CORE_INTEL), "I")
    return max(1, device.max_compute_units // max(8, *per_core, 0))


def _shares_host_memory(device: cl.Device) -> bool:
    try:
        return bool(device.host_unified_memory)
    except cl.Error:  # OpenCL 2.0 deprecated the query.
        return False


def _obstacle(device: cl.Device) -> str:
    if not (device.available and device.compiler_available):
        return "is not available, or its driver has no compiler"
    version = tuple(map(int, re.findall(r"\d+", device.opencl_c_version)[:2]))
    if version < (1, 2):
        return f"has {device.opencl_c_version.strip()}, and kernels need 1.2: use a newer driver"
    if device.profile != "FULL_PROFILE" and "cles_khr_int64" not in device.extensions:
        return "has no 64-bit integers"
    needed = cl.device_fp_config.INF_NAN | cl.device_fp_config.ROUND_TO_NEAREST
    if device.single_fp_config & needed != needed:
        return "has no infinities, or does not round to nearest"
    if bool(device.endian_little) != (sys.byteorder == "little"):
        return "has another byte order than the host"
    return ""


def _name_installed_drivers() -> None:
    """Show the loader the drivers that pip has installed.

    A wheel cannot know where it will be, so its ``.icd`` file has a path that does not exist.
    """
    named = [path for path in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if path]
    for prefix in (sys.prefix, site.getuserbase()):
        for listing in sorted(Path(prefix, "etc", "OpenCL", "vendors").glob("*.icd")):
            with suppress(OSError, ValueError):
                stated = Path(listing.read_text().strip())
                library = Path(prefix, "lib", stated.name)
                if stated.is_absolute() and not stated.exists() and library.is_file():
                    named.append(str(library.resolve()))
    if named:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(named))
