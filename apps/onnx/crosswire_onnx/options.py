"""The names with which onnxruntime's users choose devices and settings."""

import enum
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import crosswire as cw

_PROVIDERS = {"cpu": "CPU", "cuda": "CUDA", "opencl": "OpenCL", "sycl": "SYCL", "vulkan": "Vulkan"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """``ORT_DISABLE_ALL`` leaves layers unfused. The other settings have no effect."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(slots=True)
class RunOptions:
    """Its settings have no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


def provider_of(device: cw.Device) -> str:
    return f"{_PROVIDERS.get(device.backend, device.backend.capitalize())}ExecutionProvider"


def get_available_providers() -> list[str]:
    """A name for each backend that has a device, the default device's first."""
    return list(dict.fromkeys(map(provider_of, cw.devices())))


def get_device() -> str:
    return "GPU" if cw.devices(kind="gpu") else "CPU"


def provided(providers: Sequence[Any], options: Sequence[dict[str, Any]] | None) -> cw.Device:
    """The device of the first provider that this machine has."""
    backends = {f"{name}ExecutionProvider": backend for backend, name in _PROVIDERS.items()}
    names = []
    for entry, given in zip(providers, options or [{}] * len(providers), strict=True):
        name, settings = (entry, given) if isinstance(entry, str) else entry
        names.append(name)
        backend = backends.get(name, name.removesuffix("ExecutionProvider").lower())
        try:
            cw.device(backend)
        except cw.DeviceNotFoundError:
            continue
        if len(names) > 1:
            message = f"this machine has no {names[0]}, so the model runs on {backend}"
            warnings.warn(message, stacklevel=3)
        return cw.device(
            f"{backend}:{settings['device_id']}" if "device_id" in settings else backend
        )
    present = ", ".join(get_available_providers())
    raise cw.DeviceNotFoundError(f"this machine has none of {', '.join(names)}: it has {present}")
