"""Finds the Vulkan devices, reads what their drivers say of them, and opens them."""

import ctypes
import os
import re
from ctypes import byref
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from crosswire import gpu
from crosswire.errors import DeviceNotFoundError, UnsupportedError
from crosswire.plugin import Device, DeviceInfo, dtypes
from crosswire_vulkan import api

Facts = dict[str, Any]
"""A device's properties, limits and features under Vulkan's own names, and its ``extensions``."""

PREFERENCE = -3
"""Below `opencl`, which is the faster of the two on an H200, and keeps subnormal numbers."""
MODEST_GROUP = 256
"""For a driver that may give a kernel with many registers less than the device's largest group."""
INTEGRATED, DISCRETE, SOFTWARE = 1, 2, 4
LAVAPIPE = 13
"""The ID of Mesa's driver for the CPU."""
OLDEST_LAVAPIPE = 26 << 22 | 2 << 12
"""Release 22.3 ends a work-item's loops after 65,535 passes, in silence. This one does not."""
GUESSED_UNITS = {INTEGRATED: 8, DISCRETE: 32}
"""Only NVIDIA's and AMD's drivers tell how many compute units there are."""

_NVIDIA, _AMD, _INTEL, _APPLE = 0x10DE, 0x1002, 0x8086, 0x106B
_VENDORS = {_NVIDIA: "NVIDIA", _AMD: "AMD", _INTEL: "Intel", _APPLE: "Apple"}
_VENDORS |= {0x5143: "Qualcomm", 0x13B5: "Arm", 0x10005: "Mesa"}
_PORTABILITY, _SUBSET = "VK_KHR_portability_enumeration", "VK_KHR_portability_subset"
_SHUFFLES = 0x1 | 0x8 | 0x10
"""The basic, ballot and shuffle operations of a sub-group."""
_NEEDED = (
    "shaderInt64 bufferDeviceAddress timelineSemaphore vulkanMemoryModel "
    "vulkanMemoryModelDeviceScope shaderSignedZeroInfNanPreserveFloat32"
)
# Each structure, with the extension that brings it.
_PROPERTIES = dict.fromkeys([f"Vulkan1{minor}Properties" for minor in "123"], "") | {
    "ShaderSMBuiltinsPropertiesNV": "VK_NV_shader_sm_builtins",
    "ShaderCoreProperties2AMD": "VK_AMD_shader_core_properties2",
}
_FEATURES = dict.fromkeys([f"Vulkan1{minor}Features" for minor in "123"], "") | {
    "WorkgroupMemoryExplicitLayoutFeaturesKHR": "VK_KHR_workgroup_memory_explicit_layout",
    "ShaderAtomicFloatFeaturesEXT": "VK_EXT_shader_atomic_float",
    "ShaderMaximalReconvergenceFeaturesKHR": "VK_KHR_shader_maximal_reconvergence",
    "CooperativeMatrixFeaturesKHR": "VK_KHR_cooperative_matrix",
    "ShaderBfloat16FeaturesKHR": "VK_KHR_shader_bfloat16",
}


class Found(NamedTuple):
    physical: api.Handle
    facts: Facts
    info: DeviceInfo


def find() -> list[Found]:
    """GPUs first, discrete before integrated, and software devices last."""
    instance, _ = _instance()
    handles = api.listed(api.waiting.vkEnumeratePhysicalDevices, instance) if instance else []
    if not handles:
        raise DeviceNotFoundError(
            "no Vulkan driver shows a device: install the GPU's (mesa-vulkan-drivers has AMD's, "
            "Intel's and one for the CPU; NVIDIA's comes with its graphics driver, and needs "
            "libegl1), and join the group 'render'"
        )
    every = map(_facts, handles)
    found = [Found(each, f, describe(f)) for each, f in zip(handles, every, strict=True)]
    return sorted(found, key=lambda each: (each.info.kind != "gpu", each.info.integrated))


def describe(facts: Facts) -> DeviceInfo:
    kind, vendor = facts["deviceType"], facts["vendorID"]
    info = DeviceInfo(
        name=facts["deviceName"],
        vendor=_VENDORS.get(vendor, f"vendor {vendor:#x}"),
        kind="emulator" if kind == SOFTWARE else "gpu",
        preference=PREFERENCE,
        integrated=kind == INTEGRATED,
    )
    if obstacle := _obstacle(facts):
        return replace(info, unusable=obstacle)
    lanes = _sub_group(facts)
    group = min(facts["maxComputeWorkGroupInvocations"], facts["maxComputeWorkGroupSize"][0])
    if lanes > 1 and chooses_sub_group(facts):
        group = min(group, lanes * facts["maxComputeWorkgroupSubgroups"])
    is_roomy = vendor in (_NVIDIA, _AMD, _INTEL) and _SUBSET not in facts["extensions"]
    has_float64 = facts["shaderFloat64"] and facts["shaderSignedZeroInfNanPreserveFloat64"]
    missing = () if has_float64 else (dtypes.float64, dtypes.complex128)
    units = facts.get("shaderSMCount") or facts.get("activeComputeUnitCount")
    info = replace(
        info,
        uuid=str(UUID(bytes=bytes(facts["deviceUUID"]))) if any(facts["deviceUUID"]) else "",
        memory=max(size for flags, size in facts["memoryTypes"] if flags & 1),
        compute_units=units or GUESSED_UNITS.get(kind, 2),
        work_group_size=group if is_roomy else min(group, MODEST_GROUP),
        sub_group_size=lanes,
        local_memory=facts["maxComputeSharedMemorySize"],
        dtypes=tuple(dtype for dtype in dtypes.ALL if dtype not in missing),
        driver=f"{facts['driverName']} {facts['driverInfo']}",
        subnormals={32, 64 if has_float64 else 32} <= set(float_modes(facts)["DenormPreserve"]),
    )
    return replace(info, unusable=gpu.shortfall(info))


def float_modes(facts: Facts) -> dict[str, list[int]]:
    """Each execution mode that brings floats nearer to IEEE 754, and the widths that can have it.

    A device may insist on one mode for 16 and 64 bits, or for all three widths.
    """
    ties = {
        "SignedZeroInfNanPreserve": 1,
        "DenormPreserve": facts["denormBehaviorIndependence"],
        "RoundingModeRTE": facts["roundingModeIndependence"],
    }
    sets = [[16, 64], [32]], [[16], [32], [64]], [[16, 32, 64]]
    return {
        mode: [
            width
            for widths in sets[tie]
            if all(facts[f"shader{mode}Float{each}"] for each in widths)
            for width in widths
        ]
        for mode, tie in ties.items()
    }


def chooses_sub_group(facts: Facts) -> bool:
    """Whether a pipeline can ask for a size of sub-group."""
    return bool(
        facts["subgroupSizeControl"] and facts["requiredSubgroupSizeStages"] & api.COMPUTE_STAGE
    )


def has_fast_float64(facts: Facts) -> bool:
    """Vulkan does not tell, so NVIDIA's cards for data centres are known by their names."""
    named = re.search(r"\b(G[HB]|[PVAHB])[12]00\b", facts["deviceName"])
    return facts["vendorID"] == _NVIDIA and bool(named)


def opened(device: Device, found: Found) -> api.Handle:
    """A logical device with one queue, and with each feature that its facts have."""
    if _instance()[1] != os.getpid():
        raise UnsupportedError(
            f"{device} cannot be used after fork, as the parent process had started its driver: "
            "use multiprocessing's 'spawn' start method"
        )
    facts = found.facts
    chain = [api.new("PhysicalDeviceFeatures2"), *_blanks(_FEATURES, facts)]
    for features in chain[0].features, *chain[1:]:
        for name in _members(features):
            setattr(features, name, facts[name])
    wanted = [name for name in (*_FEATURES.values(), _SUBSET) if name in facts["extensions"]]
    queue = {"queueFamilyIndex": facts["queueFamily"], "pQueuePriorities": ctypes.c_float(0.5)}
    return api.create(
        device,
        found.physical,
        "Device",
        *chain,
        queueCreateInfoCount=1,
        pQueueCreateInfos=api.new("DeviceQueueCreateInfo", queueCount=1, **queue),
        enabledExtensionCount=len(wanted),
        ppEnabledExtensionNames=api.names(wanted),
    )


@cache
def _instance() -> tuple[api.Handle, int]:
    """The instance, which is null if there is no driver, and the process that made it."""
    # MoltenVK is listed only for those who ask for drivers that are not fully conformant.
    wanted = list({_PORTABILITY} & _extensions(api.waiting.vkEnumerateInstanceExtensionProperties))
    name, made = ctypes.create_string_buffer(b"Crosswire"), api.Handle()
    info = api.new(
        "InstanceCreateInfo",
        flags=len(wanted),
        pApplicationInfo=api.new("ApplicationInfo", pEngineName=name, apiVersion=api.VERSION),
        enabledExtensionCount=len(wanted),
        ppEnabledExtensionNames=api.names(wanted),
    )
    status = api.waiting.vkCreateInstance(byref(info), None, byref(made))
    return api.Handle() if status else made, os.getpid()


def _extensions(ask: Any, *subject: object) -> set[str]:
    listed = api.listed(ask, *subject, None, of="ExtensionProperties")
    return {each.extensionName.decode() for each in listed}


def _blanks(structures: dict[str, str], facts: Facts) -> list[Any]:
    known = {"", *facts["extensions"]}
    return [api.new(f"PhysicalDevice{name}") for name, ext in structures.items() if ext in known]


def _members(structure: Any) -> Facts:
    """Those that have a name, and those of the structures within it."""
    found: Facts = {}
    for name, _ in structure._fields_:
        value = getattr(structure, name)
        if isinstance(value, ctypes.Structure):
            found |= _members(value)
        elif isinstance(value, bytes):
            found[name] = value.decode(errors="replace")
        elif name not in ("sType", "pNext", "_"):
            found[name] = tuple(value) if isinstance(value, ctypes.Array) else value
    return found


def _facts(physical: api.Handle) -> Facts:
    vk, basics = api.waiting, api.new("PhysicalDeviceProperties")
    vk.vkGetPhysicalDeviceProperties(physical, byref(basics))
    facts = _members(basics)
    if facts["apiVersion"] < api.VERSION:
        return facts
    facts["extensions"] = _extensions(vk.vkEnumerateDeviceExtensionProperties, physical)
    for kind, structures in ("Properties2", _PROPERTIES), ("Features2", _FEATURES):
        first = api.new(f"PhysicalDevice{kind}", *(chain := _blanks(structures, facts)))
        getattr(vk, f"vkGetPhysicalDevice{kind}")(physical, byref(first))
        for structure in first, *chain:
            facts |= _members(structure)
    vk.vkGetPhysicalDeviceMemoryProperties(
        physical, byref(memory := api.new("PhysicalDeviceMemoryProperties"))
    )
    facts["memoryTypes"] = [
        (each.propertyFlags, memory.memoryHeaps[each.heapIndex].size)
        for each in memory.memoryTypes[: memory.memoryTypeCount]
    ]
    ask = vk.vkGetPhysicalDeviceQueueFamilyProperties
    # A queue that cannot draw is better, as the desktop's own work does not wait behind it.
    families = [
        (not each.timestampValidBits, each.queueFlags & 1, number, each.timestampValidBits)
        for number, each in enumerate(api.listed(ask, physical, of="QueueFamilyProperties"))
        if each.queueFlags & 2
    ]
    facts["queueFamily"], facts["timestampValidBits"] = min(families)[2:] if families else (None, 0)
    facts["matrixShapes"] = _matrix_shapes(physical) if facts.get("cooperativeMatrix") else []
    return facts


def _matrix_shapes(physical: api.Handle) -> list[tuple[int, ...]]:
    look_up = api.waiting.vkGetInstanceProcAddr
    look_up.restype = ctypes.CFUNCTYPE(ctypes.c_int, api.Handle, api.Handle, api.Handle)
    ask = look_up(_instance()[0], b"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
    shapes = api.listed(ask, physical, of="CooperativeMatrixPropertiesKHR") if ask else []
    return [tuple(_members(shape).values()) for shape in shapes]


def _sub_group(facts: Facts) -> int:
    """The size that every kernel is certain to get, or 1."""
    least, most = facts["minSubgroupSize"], facts["maxSubgroupSize"]
    if (
        facts["subgroupSupportedOperations"] & _SHUFFLES != _SHUFFLES
        or not facts["subgroupSupportedStages"] & api.COMPUTE_STAGE
        or not facts["computeFullSubgroups"]
    ):
        size = 1
    elif chooses_sub_group(facts):
        # The kernels were tuned for 32. Intel's GPUs have too few registers for so many.
        size = max(least, min(most, 16 if facts["vendorID"] == _INTEL else 32))
    else:  # MoltenVK gives a range for Apple's GPUs, which always run 32 together.
        size = facts["subgroupSize"] if least == most or facts["vendorID"] == _APPLE else 1
    return size if size >= 4 else 1


def _obstacle(facts: Facts) -> str:
    if (version := facts["apiVersion"]) < api.VERSION:
        return f"has Vulkan 1.{version >> 12 & 0x3FF}, and kernels need 1.3: use a newer driver"
    if facts["driverID"] == LAVAPIPE and facts["driverVersion"] < OLDEST_LAVAPIPE:
        return "is lavapipe before 26.2, which may cut a kernel's loops short: use a newer Mesa"
    if missing := [name for name in _NEEDED.split() if not facts[name]]:
        return f"lacks Vulkan's {' and '.join(missing)}"
    return "has no queue for computing" if facts["queueFamily"] is None else ""
