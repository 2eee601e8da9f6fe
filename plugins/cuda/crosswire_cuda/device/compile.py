"""Compiles CUDA C++ with NVRTC. Nothing here needs a card until a function is first launched."""

import ctypes
import threading
import weakref
from functools import cache

from cupy.cuda import Module, Stream, driver, nvrtc, runtime

from crosswire.errors import PluginError
from crosswire.gpu import Dialect, dialects
from crosswire.plugin import Device
from crosswire_cuda.device.contexts import on

AMPERE = 80
"""The first generation with bfloat16, and with copies that go on in the background."""
HOPPER = 90
"""The first generation with clusters of blocks, and with kernels that start early."""
GRAPHS_START_EARLY = 12030
"""The first driver that can record such a start in a graph."""

_LOADING = threading.Lock()


class Function:
    """A compiled kernel of one device."""

    def __init__(self, device: Device, binary: bytes, name: str, follows: bool) -> None:
        self.device, self.binary, self.name = device, binary, name
        self.handle = ctypes.c_void_p()
        self.starts_early = follows and generation(device) >= HOPPER
        """Whether its blocks may start before the kernel in front of it has ended."""
        self._shared = -1

    def load(self, shared: int) -> None:
        """Set ``handle``, with room for ``shared`` bytes of dynamic shared memory."""
        if shared <= self._shared:
            return
        with _LOADING:
            if not self.handle:
                module = Module()
                module.load(self.binary)
                weakref.finalize(self, on(self.device, _unload), [module]).atexit = False
                self.handle.value = module.get_function(self.name).ptr
                self.starts_early &= runtime.driverGetVersion() >= GRAPHS_START_EARLY
            if shared > self._shared:
                limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(self.handle.value, limit, shared)
                self._shared = shared


def _unload(modules: list[Module]) -> None:
    """Drop a module, once its launches have ended."""
    Stream.null.synchronize()
    modules.clear()


def generation(device: Device) -> int:
    """The compute capability without its dot: 90 for ``sm_90``."""
    return int(device.info.architecture.removeprefix("sm_"))


@cache
def dialect(device: Device) -> Dialect:
    """What the core writes its kernels in."""
    return dialects.cuda(generation(device))


def _target(device: Device) -> str:
    """Machine code for a card that NVRTC knows. For a newer card, the driver translates PTX."""
    known = nvrtc.getSupportedArchs()
    number = generation(device)
    earlier = [arch for arch in known if arch < number]
    if number in known or not earlier:
        # The suffix opens Hopper's own matrix instructions, and every such card has them.
        return f"--gpu-architecture=sm_{number}{'a' if number == HOPPER else ''}"
    return f"--gpu-architecture=compute_{max(earlier)}"


def build(device: Device, text: str, name: str, contract: bool) -> bytes:
    """Machine code, or PTX. ``contract`` lets ``a * b + c`` become one rounding."""
    options = (
        _target(device),
        "--std=c++17",
        "--disable-warnings",
        f"--fmad={str(contract).lower()}",
    )
    program = nvrtc.createProgram(text, f"{name}.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        binary: bytes = (nvrtc.getCUBIN if "=sm_" in options[0] else nvrtc.getPTX)(program)
        return binary
    except nvrtc.NVRTCError:
        log = nvrtc.getProgramLog(program)
        raise PluginError(f"the CUDA kernel {name!r} did not compile:\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)
