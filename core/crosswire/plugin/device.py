"""A processor, and the facts about it that are read from its driver once."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from crosswire.errors import UnsupportedError
from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import DType

if TYPE_CHECKING:
    from crosswire.plugin.backend import Backend


@dataclass(frozen=True)
class DeviceInfo:
    """What a driver says of a device. Sizes are in bytes; 0 means unknown."""

    name: str
    vendor: str = ""
    kind: Literal["gpu", "cpu", "accelerator", "emulator"] = "cpu"
    uuid: str = ""
    memory: int = 0
    compute_units: int = 1
    work_group_size: int = 1
    sub_group_size: int = 1
    local_memory: int = 0
    cache: int = 0
    architecture: str = ""
    dtypes: tuple[DType, ...] = field(default=dtypes.ALL, repr=False)
    driver: str = ""
    preference: int = 0
    """Of two devices with one UUID, the one with the higher preference is listed."""
    integrated: bool = False
    """It is a GPU whose memory is the host's."""
    drawback: str = ""
    """Why it is far slower than it should be, with the remedy if there is one."""
    unusable: str = ""
    """Why nothing can run on it, with the remedy. It keeps its index, and is left out."""
    subnormals: bool = True
    """Its float32 and float64 arithmetic keeps subnormal numbers, and does not make them zero."""

    @property
    def in_host_memory(self) -> bool:
        """Whether its arrays take the host's memory."""
        return self.kind == "cpu" or self.integrated

    @property
    def after_cpu(self) -> bool:
        """Whether the host's processor is the better place for work, whatever its kind."""
        return self.integrated or bool(self.drawback)


class Memory(NamedTuple):
    """Bytes that new arrays can still take, and bytes in all."""

    free: int
    total: int


class Device:
    """One processor of one backend. There is one object for each, so ``is`` compares them."""

    __slots__ = ("_dtypes", "backend", "default_float", "index", "info", "runtime")

    def __init__(self, runtime: Backend, index: int, info: DeviceInfo) -> None:
        self.runtime = runtime
        self.backend: str = runtime.name
        self.index = index
        self.info = info
        self._dtypes = frozenset(info.dtypes)  # Dtypes are quick to hash, and slow to compare.
        self.default_float = dtypes.float64 if dtypes.float64 in info.dtypes else dtypes.float32

    def __repr__(self) -> str:
        return f"{self.backend}:{self.index}"

    def memory(self) -> Memory:
        """Free and total bytes, now. Blocks that the pool has cached count as free."""
        return self.runtime.memory(self)

    def limit_memory(self, nbytes: int | None) -> None:
        """Cap the bytes that arrays may take on this device. None lifts the cap."""
        if nbytes is not None and nbytes <= 0:
            raise ValueError(f"a memory limit must be positive or None, not {nbytes}")
        self.runtime.limit_memory(self, nbytes)

    def holds(self, dtype: DType) -> bool:
        """Whether arrays on this device can have ``dtype``."""
        return dtype in self._dtypes

    def require(self, dtype: DType) -> None:
        """Raise `UnsupportedError` unless this device can hold ``dtype``."""
        if dtype not in self._dtypes:
            nearest = {"f": "float32", "c": "complex64"}.get(dtypes.kind(dtype), "int32")
            raise UnsupportedError(
                f"{self} ({self.info.name}) has no {dtype}: pass dtype={nearest}, "
                "or use another device"
            )
