"""The part of Vulkan's C interface that the plugin uses, through the system's loader.

Functions have no declared argument types, which halves the cost of a call. So pass a handle as a
`Handle`, a 64-bit number as a ``c_uint64``, and a structure by reference.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_uint32, c_uint64
from functools import cache
from typing import Any

from crosswire.errors import CrosswireError, DeviceNotFoundError, OutOfMemoryError, PluginError

Handle = ctypes.c_void_p

_LOADER, _REMEDY = {
    "win32": ("vulkan-1.dll", "install the GPU's driver, which brings it"),
    "darwin": (
        "libvulkan.1.dylib",
        "brew install vulkan-loader molten-vk, and add Homebrew's lib to DYLD_LIBRARY_PATH",
    ),
}.get(sys.platform, ("libvulkan.so.1", "sudo apt install libvulkan1"))
try:
    waiting = ctypes.CDLL(_LOADER)
    """The interface, with the GIL released in each call."""
    quick = ctypes.PyDLL(_LOADER)
    """The interface, for calls that are over before another thread could use the GIL."""
except OSError:
    raise DeviceNotFoundError(f"Vulkan's loader, {_LOADER}, is missing: {_REMEDY}") from None

VERSION = 1 << 22 | 3 << 12
COMPUTE_STAGE = 0x20
OUT_OF_MEMORY = {-1: "OUT_OF_HOST_MEMORY", -2: "OUT_OF_DEVICE_MEMORY", -10: "TOO_MANY_OBJECTS"}
DEVICE_LOST = -4
_ERRORS = OUT_OF_MEMORY | {-3: "INITIALIZATION_FAILED", DEVICE_LOST: "DEVICE_LOST", -13: "UNKNOWN"}
_HINTS = dict.fromkeys(OUT_OF_MEMORY, "delete arrays, or set a lower cap in CROSSWIRE_MEMORY") | {
    DEVICE_LOST: "it was reset, as after a kernel that ran for too long. Its arrays are gone, and "
    "only a new process can use it again"
}

# Each structure's sType, and its members after pNext. A member is a uint32_t unless it has a type
# in the letters of `struct`. Those that the plugin has no use for are called `_`.
LAYOUTS: dict[str, tuple[int | None, str]] = {
    "ApplicationInfo": (0, "pApplicationName:P _ pEngineName:P _ apiVersion"),
    "InstanceCreateInfo": (
        1,
        "flags pApplicationInfo:P _ _:P enabledExtensionCount ppEnabledExtensionNames:P",
    ),
    "ExtensionProperties": (None, "extensionName:256s _"),
    "QueueFamilyProperties": (None, "queueFlags _ timestampValidBits _:3I"),
    "MemoryType": (None, "propertyFlags heapIndex"),
    "MemoryHeap": (None, "size:Q flags"),
    "PhysicalDeviceMemoryProperties": (
        None,
        "memoryTypeCount memoryTypes:32MemoryType memoryHeapCount memoryHeaps:16MemoryHeap",
    ),
    "PhysicalDeviceLimits": (
        None,
        "_:8I maxPushConstantsSize _:2I _:2Q _:38I maxComputeSharedMemorySize "
        "maxComputeWorkGroupCount:3I maxComputeWorkGroupInvocations maxComputeWorkGroupSize:3I "
        "_:13I _:4Q _:22I timestampPeriod:f _:12I _:3Q",
    ),
    "PhysicalDeviceProperties": (
        None,
        "apiVersion driverVersion vendorID deviceID deviceType deviceName:256s "
        "pipelineCacheUUID:16B limits:PhysicalDeviceLimits _:5I",
    ),
    "PhysicalDeviceProperties2": (1000059001, "properties:PhysicalDeviceProperties"),
    "PhysicalDeviceVulkan11Properties": (
        50,
        "deviceUUID:16B _:8I subgroupSize subgroupSupportedStages subgroupSupportedOperations "
        "_:6I maxMemoryAllocationSize:Q",
    ),
    "PhysicalDeviceVulkan12Properties": (
        52,
        "driverID driverName:256s driverInfo:256s _ denormBehaviorIndependence "
        "roundingModeIndependence shaderSignedZeroInfNanPreserveFloat16 "
        "shaderSignedZeroInfNanPreserveFloat32 shaderSignedZeroInfNanPreserveFloat64 "
        "shaderDenormPreserveFloat16 shaderDenormPreserveFloat32 shaderDenormPreserveFloat64 _:3I "
        "shaderRoundingModeRTEFloat16 shaderRoundingModeRTEFloat32 shaderRoundingModeRTEFloat64 "
        "_:32I _:Q _",
    ),
    "PhysicalDeviceVulkan13Properties": (
        54,
        "minSubgroupSize maxSubgroupSize maxComputeWorkgroupSubgroups requiredSubgroupSizeStages "
        "_:10I integerDotProduct4x8BitPackedSignedAccelerated "
        "integerDotProduct4x8BitPackedMixedSignednessAccelerated _:24I _:4Q maxBufferSize:Q",
    ),
    "PhysicalDeviceShaderSMBuiltinsPropertiesNV": (1000154001, "shaderSMCount _"),
    "PhysicalDeviceShaderCoreProperties2AMD": (1000227000, "_ activeComputeUnitCount"),
    "CooperativeMatrixPropertiesKHR": (
        1000506001,
        "MSize NSize KSize AType BType CType ResultType _ scope",
    ),
    "PhysicalDeviceFeatures": (None, "_:39I shaderFloat64 shaderInt64 shaderInt16 _:13I"),
    "PhysicalDeviceFeatures2": (1000059000, "features:PhysicalDeviceFeatures"),
    "PhysicalDeviceVulkan11Features": (49, "storageBuffer16BitAccess _:11I"),
    "PhysicalDeviceVulkan12Features": (
        51,
        "_:2I storageBuffer8BitAccess _:2I shaderBufferInt64Atomics _ shaderFloat16 shaderInt8 "
        "_:28I timelineSemaphore bufferDeviceAddress _:2I vulkanMemoryModel "
        "vulkanMemoryModelDeviceScope _:4I",
    ),
    "PhysicalDeviceVulkan13Features": (
        53,
        "_:7I subgroupSizeControl computeFullSubgroups _:4I shaderIntegerDotProduct _",
    ),
    "PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR": (
        1000336000,
        "workgroupMemoryExplicitLayout _ workgroupMemoryExplicitLayout8BitAccess "
        "workgroupMemoryExplicitLayout16BitAccess",
    ),
    "PhysicalDeviceShaderAtomicFloatFeaturesEXT": (
        1000260000,
        "_ shaderBufferFloat32AtomicAdd _ shaderBufferFloat64AtomicAdd _:8I",
    ),
    "PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR": (
        1000434000,
        "shaderMaximalReconvergence",
    ),
    "PhysicalDeviceCooperativeMatrixFeaturesKHR": (1000506000, "cooperativeMatrix _"),
    "PhysicalDeviceShaderBfloat16FeaturesKHR": (
        1000141000,
        "shaderBFloat16Type _ shaderBFloat16CooperativeMatrix",
    ),
    "DeviceQueueCreateInfo": (2, "_ queueFamilyIndex queueCount pQueuePriorities:P"),
    "DeviceCreateInfo": (
        3,
        "_ queueCreateInfoCount pQueueCreateInfos:P _ _:P enabledExtensionCount "
        "ppEnabledExtensionNames:P _:P",
    ),
    "BufferCreateInfo": (12, "_ size:Q usage _:2I _:P"),
    "MemoryRequirements": (None, "size:Q _:Q memoryTypeBits"),
    "MemoryAllocateInfo": (5, "allocationSize:Q memoryTypeIndex"),
    "MemoryAllocateFlagsInfo": (1000060000, "flags _"),
    "BufferDeviceAddressInfo": (1000244001, "buffer:P"),
    "CommandPoolCreateInfo": (39, "flags queueFamilyIndex"),
    "CommandBufferAllocateInfo": (40, "commandPool:P _ commandBufferCount"),
    "CommandBufferBeginInfo": (42, "flags _:P"),
    "MemoryBarrier": (46, "srcAccessMask dstAccessMask"),
    "SubmitInfo": (
        4,
        "_ _:2P commandBufferCount pCommandBuffers:P signalSemaphoreCount pSignalSemaphores:P",
    ),
    "TimelineSemaphoreSubmitInfo": (
        1000207003,
        "_ _:P signalSemaphoreValueCount pSignalSemaphoreValues:P",
    ),
    "SemaphoreCreateInfo": (9, "_"),
    "SemaphoreTypeCreateInfo": (1000207002, "semaphoreType _:Q"),
    "SemaphoreWaitInfo": (1000207004, "_ semaphoreCount pSemaphores:P pValues:P"),
    "QueryPoolCreateInfo": (11, "_ queryType queryCount _"),
    "ShaderModuleCreateInfo": (16, "_ codeSize:Q pCode:P"),
    "PipelineCacheCreateInfo": (17, "_ initialDataSize:Q pInitialData:P"),
    "PipelineLayoutCreateInfo": (30, "_:2I _:P pushConstantRangeCount pPushConstantRanges:P"),
    "PipelineShaderStageCreateInfo": (18, "flags stage module:P pName:P _:P"),
    "PipelineShaderStageRequiredSubgroupSizeCreateInfo": (1000225001, "requiredSubgroupSize"),
    "ComputePipelineCreateInfo": (29, "_ stage:PipelineShaderStageCreateInfo layout:P _:P _"),
}
_TYPES: dict[str, Any] = {"I": c_uint32, "Q": c_uint64, "P": Handle, "f": ctypes.c_float}
_TYPES |= {"s": ctypes.c_char, "B": ctypes.c_uint8}


@cache
def layout(name: str) -> Any:
    """The ctypes class of a structure."""
    kind, members = LAYOUTS[name]
    fields = []
    for member in ("sType pNext:P " * (kind is not None) + members).split():
        field, _, code = member.partition(":")
        letters = code.lstrip("0123456789")
        element = layout(letters) if letters in LAYOUTS else _TYPES[letters or "I"]
        count = code.removesuffix(letters)
        fields.append((field, element * int(count) if count else element))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def new(name: str, *extensions: Any, **members: Any) -> Any:
    """A structure with others chained to it. It keeps alive what its pointers are given."""
    made, kinds = layout(name)(), dict(layout(name)._fields_)
    made.kept = extensions, members
    if "sType" in kinds:
        made.sType = LAYOUTS[name][0]
    for before, after in zip((made, *extensions), extensions, strict=False):
        before.pNext = ctypes.addressof(after)
    for member, value in members.items():
        points = kinds[member] is Handle and member.startswith("p")
        setattr(made, member, ctypes.addressof(value) if points else value)
    return made


def names(texts: list[str]) -> Any:
    """An array of C strings."""
    return (ctypes.c_char_p * len(texts))(*map(str.encode, texts))


def listed(ask: Callable[..., int], *subject: object, of: str = "") -> list[Any]:
    """The structures, or else the handles, that a function enumerates."""
    count = c_uint32()
    ask(*subject, byref(count), None)
    blanks = [new(of) if of else Handle() for _ in range(count.value)]
    items = ((layout(of) if of else Handle) * count.value)(*blanks)
    ask(*subject, byref(count), items)
    return [item if of else Handle(item) for item in items[: count.value]]


def failure(status: int, who: object, attempt: str) -> CrosswireError:
    """The error for a status that is not success."""
    kind = OutOfMemoryError if status in OUT_OF_MEMORY else PluginError
    name = _ERRORS.get(status, f"error {status}")
    hint = f" ({_HINTS[status]})" if status in _HINTS else ""
    return kind(f"{who} could not {attempt}: its driver answered {name}{hint}")


def check(status: int, who: object, attempt: str) -> None:
    if status < 0:
        raise failure(status, who, attempt)


def create(who: object, owner: Handle, kind: str, *extensions: Any, **members: Any) -> Handle:
    """An object of a device, or a device itself, from the members of its ``CreateInfo``."""
    made, info = Handle(), new(f"{kind}CreateInfo", *extensions, **members)
    status = getattr(waiting, f"vkCreate{kind}")(owner, byref(info), None, byref(made))
    check(status, who, f"create a Vk{kind}")
    return made
