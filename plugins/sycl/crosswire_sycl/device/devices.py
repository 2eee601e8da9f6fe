"""Finds the SYCL devices, and reads what their drivers say of them."""

import os
from functools import partial
from importlib import metadata
from typing import Literal, TypeAlias, get_args

import dpctl
from dpctl.utils import intel_device_info

from crosswire.errors import DeviceNotFoundError
from crosswire.gpu import intel_cpu
from crosswire.plugin import DeviceInfo, dtypes, versions
from crosswire_sycl.device import opencl

KNOWN = {"dpctl": ">=0.22,<0.23", "dpnp": ">=0.20,<0.21"}
"""The versions whose private attributes and extension modules are as the plugin uses them."""

_Kind: TypeAlias = Literal["gpu", "accelerator", "cpu", "emulator"]
_KINDS = get_args(_Kind)
_UNITS_PER_CORE = 8
"""A core of an Intel GPU has 8 or 16 execution units. The smaller number never leaves one idle."""
_POCL = "Portable Computing Language"
"""dpnp crashes on this platform's devices."""


def find() -> list[dpctl.SyclDevice]:
    """GPUs first: those that run own kernels before the others, and discrete before integrated."""
    for name, known in KNOWN.items():
        versions.require(name, metadata.version(name), known)
    opencl.check_runtime()
    _name_cpu_runtime()
    found = [device for device in dpctl.get_devices() if _usable(device)]
    if not found:
        selector = os.environ.get("ONEAPI_DEVICE_SELECTOR")
        raise DeviceNotFoundError(
            f"no SYCL device matches ONEAPI_DEVICE_SELECTOR={selector}"
            if selector
            else "no SYCL driver was found: install the GPU's, or 'pip install intel-opencl-rt'"
        )
    for device in found:
        intel_cpu.start(device.driver_version, partial(dpctl.SyclContext, device))
    return sorted(found, key=_rank)


def describe(device: dpctl.SyclDevice) -> DeviceInfo:
    """The facts that kernels are chosen by."""
    missing = [] if device.has_aspect_fp64 else [dtypes.float64, dtypes.complex128]
    missing += [] if device.has_aspect_fp16 else [dtypes.float16]
    obstacle = opencl.obstacle(device)
    lanes = 1 if obstacle else opencl.LANES
    return DeviceInfo(
        name=device.name.strip(),
        vendor=device.vendor,
        kind=_kind(device),
        uuid=opencl.uuid(device),
        memory=device.global_mem_size,
        compute_units=_cores(device),
        work_group_size=device.max_work_group_size,
        sub_group_size=device.native_vector_width_float if device.is_cpu else lanes,
        local_memory=device.local_mem_size,
        cache=device.global_mem_cache_size,
        dtypes=tuple(dtype for dtype in dtypes.ALL if dtype not in missing),
        driver=f"{device.backend.name} {device.driver_version}",
        # Below 0, so that another vendor's card is listed under that vendor's own plugin.
        preference=-2 if obstacle else -1,
        integrated=_integrated(device),
        drawback=f"dpnp runs every op there: {obstacle}" if obstacle else "",
    )


def _rank(device: dpctl.SyclDevice) -> tuple[int, ...]:
    return _KINDS.index(_kind(device)), bool(opencl.obstacle(device)), _integrated(device)


def _integrated(device: dpctl.SyclDevice) -> bool:
    return device.is_gpu and opencl.in_host_memory(device)


def _usable(device: dpctl.SyclDevice) -> bool:
    """Unified shared memory is optional in SYCL, and every array here lives in it."""
    has_memory = device.has_aspect_usm_device_allocations and device.has_aspect_usm_host_allocations
    return has_memory and device.sycl_platform.name != _POCL


def _cores(device: dpctl.SyclDevice) -> int:
    """The units that each hold whole work-groups: a processor's cores, or a GPU's Xe cores."""
    units: int = device.max_compute_units
    if device.is_gpu:  # Intel's drivers count execution units. Not all say how many a core has.
        per_core = intel_device_info(device).get("gpu_eu_count_per_subslice", _UNITS_PER_CORE)
        return max(1, units // per_core) if device.vendor.startswith("Intel") else units
    # The CPU runtime obeys this variable, yet goes on reporting all its cores.
    limit = os.environ.get("DPCPP_CPU_NUM_CUS", "").strip() if device.is_cpu else ""
    return int(limit) if limit.isdecimal() and 0 < int(limit) < units else units


def _kind(device: dpctl.SyclDevice) -> _Kind:
    if device.has_aspect_emulated or "Emulation" in device.name:
        return "emulator"
    return "gpu" if device.is_gpu else "cpu" if device.is_cpu else "accelerator"


def _name_cpu_runtime() -> None:
    """The OpenCL loader does not look where pip puts Intel's CPU runtime."""
    try:
        installed = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return
    named = [path for path in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if path]
    for file in installed:
        if file.name in ("libintelocl.so", "intelocl64.dll"):
            named.append(os.path.realpath(str(file.locate())))
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(named))
