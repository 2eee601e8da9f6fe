"""Dask workers that each own one device, and Dask arrays whose chunks live on those devices.

As a preload (``dask worker ADDRESS --preload crosswire.dask``), this module gives a worker the
first device of its machine, or of ``CROSSWIRE_DEVICES``.
"""

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.sizeof import sizeof
from distributed import Nanny, Scheduler, SpecCluster, Worker
from distributed.system import MEMORY_LIMIT

import crosswire as cw
from crosswire.plugin import Device, HostArray
from crosswire.runtime import policy, relocation, selection
from crosswire.runtime.reference import REFERENCE
from crosswire.runtime.selection import DeviceLike

__all__ = ["DeviceCluster", "asarray", "to_numpy"]

# Dask holds each worker to one BLAS thread, but here one worker has the whole processor.
_ALL_THREADS = {
    f"distributed.nanny.pre-spawn-environ.{library}_NUM_THREADS": None
    for library in ("OMP", "MKL", "OPENBLAS")
}

# This fusion drops annotations, so a task that asks for a backend would run on any.
_KEEP_ANNOTATIONS = {"optimization.fuse.active": False}

da.register_chunk_type(cw.Array)
sizeof.register(cw.Array, lambda x: x.nbytes)


class DeviceCluster(SpecCluster):
    """A scheduler and one worker process for each device, by default for all of this machine's.

    It listens on ``host`` alone. Workers take the ``fallback`` policy in force here, and
    ``worker_options`` as `distributed.Nanny` does: ``memory_limit``, ``nthreads`` and the rest.
    """

    def __init__(
        self,
        devices: Iterable[DeviceLike] | DeviceLike | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        security: Any = None,
        silence_logs: int = logging.WARNING,
        **worker_options: Any,
    ) -> None:
        self._settings = ExitStack()
        named = [devices] if isinstance(devices, str | Device) else devices
        chosen = cw.devices() if named is None else list(dict.fromkeys(map(cw.device, named)))
        if not chosen:
            raise ValueError("a cluster needs at least one device, or devices=None for all")
        network = {"host": host, "security": security}
        given = {**network, "silence_logs": silence_logs, **worker_options}
        scheduler = {**network, "port": port, "dashboard": False, "dashboard_address": f"{host}:0"}
        workers = {
            str(device): {"cls": Nanny, "options": _worker_options(device, len(chosen), given)}
            for device in chosen
        }
        with dask.config.set(_ALL_THREADS):
            super().__init__(  # type: ignore[no-untyped-call]
                workers,
                {"cls": Scheduler, "options": scheduler},
                security=security,
                silence_logs=silence_logs,
            )
        self._settings.enter_context(dask.config.set(_KEEP_ANNOTATIONS))

    async def _close(self) -> None:
        self._settings.close()
        await super()._close()  # type: ignore[no-untyped-call]


def _worker_options(device: Device, workers: int, given: dict[str, Any]) -> dict[str, Any]:
    settings = {"CROSSWIRE_DEVICES": str(device), "CROSSWIRE_FALLBACK": policy.current()}
    # Dask spills by one limit, which must hold for the device's memory and for the host's.
    limit = min(MEMORY_LIMIT // workers, device.info.memory or MEMORY_LIMIT)
    return {
        "nthreads": 1,
        "memory_limit": limit,
        "dashboard_address": f"{given['host']}:0",
        **given,
        "env": {**given.get("env", {}), **settings},
        "preload": [__name__, *given.get("preload", ())],
    }


def dask_setup(worker: Worker) -> None:
    """Make a starting worker its device's owner. Tasks can ask for its backend as a resource."""
    selection.reread()
    relocation.settle_on(cw.device())
    state = worker.state
    for resources in (state.total_resources, state.available_resources):
        resources.setdefault(cw.device().backend, state.nthreads)


def asarray(x: Any, chunks: Any = "auto") -> da.Array:
    """A Dask array whose chunks go to the device of the worker that makes them.

    ``x`` is a Dask array of NumPy chunks, or anything that Dask can cut into ``chunks``.
    """
    if not isinstance(x, da.Array):
        x = da.from_array(cw.to_numpy(x) if isinstance(x, cw.Array) else x, chunks=chunks)
    elif chunks != "auto":
        x = x.rechunk(chunks)
    meta = cw.empty((0,) * x.ndim, dtype=x.dtype, device=REFERENCE)
    return x.map_blocks(cw.asarray, meta=meta)


def to_numpy(x: da.Array) -> HostArray:
    """Compute a Dask array of Crosswire chunks, and join it on the host without any device here."""
    home = x.map_blocks(_home, meta=np.empty((0,) * x.ndim, x.dtype))
    return np.asarray(home.compute())


def _home(chunk: Any) -> Any:
    return cw.to_numpy(chunk) if isinstance(chunk, cw.Array) else chunk
