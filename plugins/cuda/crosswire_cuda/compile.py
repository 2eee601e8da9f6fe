"""Compiles CUDA C++ with NVRTC. Nothing here needs a card until a function is first launched."""

import re
from functools import cache
from importlib.resources import files

from cupy.cuda import Module, driver, nvrtc

from crosswire.errors import PluginError
from crosswire.plugin import Device, cgen
from crosswire.plugin.cache import cached

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


class Function:
    """A compiled kernel of one device."""

    def __init__(self, device: Device, binary: bytes, name: str) -> None:
        self.device, self.binary, self.name = device, binary, name
        self._module = Module()
        self._address = self._shared = 0

    def load(self, shared: int) -> int:
        """The driver's handle, with room for ``shared`` bytes of dynamic shared memory."""
        if not self._address:
            module = Module()
            module.load(self.binary)
            self._module, self._address = module, module.get_function(self.name).ptr
        if shared > self._shared:
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(self._address, limit, shared)
            self._shared = shared
        return self._address


@cache
def source(name: str, package: str = "crosswire_cuda") -> str:
    """A kernel file of a package, with each ``#include "file"`` replaced by that file."""
    text = files(package).joinpath(name).read_text()
    return _INCLUDE.sub(lambda match: source(match[1], package), text)


@cache
def function(
    device: Device, code: str, name: str, /, *, contract: bool = True, **defines: str | int
) -> Function:
    """The ``KERNEL`` called ``name``, compiled after ``dialect.cuh`` and the core's prelude.

    ``defines`` become macros. ``contract=False`` keeps ``a * b + c`` from becoming one rounding.
    """
    macros = "".join(
        f"#define {key} {value if isinstance(value, str) else int(value)}\n"
        for key, value in defines.items()
    )
    text = f'{source("dialect.cuh")}\n{cgen.PRELUDE}\n{macros}#line 1 "{name}"\n{code}'
    options = (
        _target(device),
        "--std=c++17",
        "--disable-warnings",
        f"--fmad={str(contract).lower()}",
    )
    key = ("cuda", nvrtc.getVersion(), options, text)
    return Function(device, cached(key, lambda: _build(text, name, options)), name)


def _target(device: Device) -> str:
    """Machine code for a card that NVRTC knows. For a newer card, the driver translates PTX."""
    known = nvrtc.getSupportedArchs()
    number = int(device.info.architecture.removeprefix("sm_"))
    earlier = [arch for arch in known if arch < number]
    if number in known or not earlier:
        return f"--gpu-architecture=sm_{number}"
    return f"--gpu-architecture=compute_{max(earlier)}"


def _build(text: str, name: str, options: tuple[str, ...]) -> bytes:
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
