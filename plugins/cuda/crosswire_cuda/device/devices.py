"""Finds the cards, and reads what the driver says of them. Nothing here makes a context."""

import ctypes
import uuid

from cupy.cuda import nvrtc, runtime

from crosswire.errors import DeviceNotFoundError
from crosswire.plugin import DeviceInfo
from crosswire_cuda.device.contexts import check, driver

NATIVE_DRIVER = 10
"""The `DeviceInfo.preference` of a card seen through CUDA, which beats any portable driver."""
OLDEST_IN_CUDA_12 = 50


def find() -> range:
    """CUDA's numbers of the cards."""
    try:
        return range(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        version = runtime.runtimeGetVersion() // 1000
        raise DeviceNotFoundError(
            f"{error}: it needs an NVIDIA GPU that CUDA_VISIBLE_DEVICES does not hide, and a "
            f"driver for CUDA {version} (see nvidia-smi)"
        ) from None


def describe(index: int) -> DeviceInfo:
    """The facts that kernels are chosen by."""
    facts, version = runtime.getDeviceProperties(index), runtime.driverGetVersion()
    # CuPy reads the UUID as a C string, so that it ends at a zero byte or runs on.
    identity = ctypes.create_string_buffer(16)
    check(driver().cuDeviceGetUuid_v2(identity, index))
    return DeviceInfo(
        name=facts["name"].decode(),
        vendor="NVIDIA",
        kind="gpu",
        uuid=str(uuid.UUID(bytes=identity.raw)),
        memory=facts["totalGlobalMem"],
        compute_units=facts["multiProcessorCount"],
        work_group_size=facts["maxThreadsPerBlock"],
        sub_group_size=facts["warpSize"],
        local_memory=facts["sharedMemPerBlockOptin"],
        cache=facts["l2CacheSize"],
        architecture=f"sm_{facts['major']}{facts['minor']}",
        driver=f"CUDA {version // 1000}.{version % 1000 // 10}",
        preference=NATIVE_DRIVER,
        integrated=bool(facts["integrated"]),
        unusable=_too_old(10 * facts["major"] + facts["minor"]),
    )


def _too_old(generation: int) -> str:
    """Why no kernel can be built for a card, neither ours nor CuPy's, if none can."""
    oldest, (major, _) = min(nvrtc.getSupportedArchs()), nvrtc.getVersion()
    if generation >= oldest:
        return ""
    reason = f"is sm_{generation}, and CUDA {major} compiles for sm_{oldest} and later"
    if generation < OLDEST_IN_CUDA_12:
        return reason
    return f"{reason}: pip uninstall -y cupy-cuda{major}x && pip install 'cupy-cuda12x[ctk]'"
