"""From a kernel's IR to a function on a device, through two caches on disk.

One holds the driver's binary for a text. The other holds the text of each of Crosswire's own
kernels, which saves tracing it in every process.
"""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any, NoReturn

from crosswire.errors import CrosswireError, PluginError, UnsupportedError
from crosswire.gpu import intel_cpu, interrupts
from crosswire.lang.builder import Builder
from crosswire.lang.render import Source, render
from crosswire.lang.signature import traced
from crosswire.plugin import Device, DType
from crosswire.plugin import cache as disk

FUNCTIONS_KEPT = 4096
"""Besides those that a kernel in use holds. Each takes memory on the host and on its device."""


def source_of(
    device: Device,
    kernel: Callable[..., None],
    forms: tuple[Any, ...],
    constants: tuple[tuple[str, Any], ...],
    group_size: int,
    index: DType,
    contract: bool,
    dialect: Any = None,
) -> Source:
    """The text of a group-level kernel, by default in the device's dialect."""
    dialect = dialect or device.runtime.dialect(device)  # type: ignore[attr-defined]

    def write() -> Source:
        builder = Builder(dialect.target, group_size, index)
        return render(traced(kernel, forms, dict(constants), builder), dialect, contract)

    identity = repr((kernel.__module__, kernel.__qualname__, forms, constants))
    # Only then does the key name all that the text depends on.
    if (
        not kernel.__module__.startswith("crosswire.")
        or "<locals>" in identity
        or " at 0x" in identity
    ):
        return write()
    key = "source", identity, group_size, index, contract, dialect.identity, _own_code()
    return Source(*json.loads(disk.cached(key, lambda: json.dumps(write()).encode())))


@lru_cache(maxsize=FUNCTIONS_KEPT)
def loaded(device: Device, source: Source) -> Any:
    """What the backend's ``load`` gives for a text."""
    backend: Any = device.runtime
    info = device.info
    if source.shared_bytes > info.local_memory or source.group_size > info.work_group_size:
        raise UnsupportedError(
            f"the kernel {source.name} needs groups of {source.group_size} with "
            f"{source.shared_bytes} bytes of shared memory, and {device} allows "
            f"{info.work_group_size} with {info.local_memory}"
        )
    key = (
        device.backend,
        info.name,
        info.architecture,
        info.driver,
        backend.compiler(device),
        source,
    )
    step = "compile"
    try:
        binary = disk.load(key)
        if binary is None or intel_cpu.is_miscompiled(binary):
            disk.store(key, binary := _compiled(device, source))
        step = "load"
        function = backend.load(device, binary, source)
        intel_cpu.check(binary, device, source.name)
        return function
    except Exception as error:
        blamed(error, device, f"{step} the kernel {source.name}")


def _compiled(device: Device, source: Source) -> bytes:
    """A long program can take a driver many seconds, in which Ctrl-C must work."""
    backend: Any = device.runtime
    # A library may keep its current device for each thread. The class is asked, as a backend may
    # put off a slow import until its namespace is first read.
    if type(backend).namespace:
        return backend.compile(device, source)
    # The helper's thread ends with the last reference to it.
    helper = ThreadPoolExecutor(1, f"crosswire-{device.backend}-compile")
    return interrupts.call(helper, backend.compile, device, source)


def blamed(error: Exception, device: Device, attempt: str) -> NoReturn:
    """Raise a driver's error as one that names the device, and says what was asked of it."""
    if isinstance(error, CrosswireError):
        raise error
    raise PluginError(f"{device} could not {attempt}: {type(error).__name__}: {error}") from error


@cache
def _own_code() -> str:
    return disk.digest("crosswire.gpu", "crosswire.lang", "crosswire.kernels", "crosswire.plugin")
