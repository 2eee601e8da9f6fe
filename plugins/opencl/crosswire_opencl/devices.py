"""Finds the OpenCL devices, and reads what their drivers say of them."""

import os
from importlib import metadata

import pyopencl as cl

from crosswire.gpu import Dialect, dialects
from crosswire.plugin import DeviceInfo, dtypes


def find() -> list[cl.Device]:
    named = [path for path in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if path]
    named += [
        os.path.realpath(str(f.locate()))
        for f in metadata.files("intel-opencl-rt") or []
        if f.name == "libintelocl.so"
    ]
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(named))
    return [device for platform in cl.get_platforms() for device in platform.get_devices()]


def describe(device: cl.Device) -> DeviceInfo:
    wide = () if "cl_khr_fp64" in device.extensions else (dtypes.float64, dtypes.complex128)
    return DeviceInfo(
        name=device.name.strip(),
        vendor=device.vendor,
        kind="gpu" if device.type & cl.device_type.GPU else "emulator",
        memory=device.global_mem_size,
        compute_units=device.max_compute_units,
        work_group_size=min(device.max_work_group_size, 256),
        sub_group_size=16 if "cl_intel_required_subgroup_size" in device.extensions else 1,
        local_memory=min(device.local_mem_size, 64 << 10),
        dtypes=tuple(dtype for dtype in dtypes.ALL if dtype not in wide),
        driver=device.driver_version,
        preference=-3,
    )


def dialect(device: cl.Device, info: DeviceInfo) -> Dialect:
    extensions = device.extensions
    if dtypes.float64 not in info.dtypes:
        extensions = extensions.replace("cl_khr_fp64", "")
    return dialects.opencl(extensions, info.sub_group_size, offsets=True)
