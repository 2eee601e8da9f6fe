"""Large copies between NumPy and devices."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from crosswire.bench import cases, peers, together
from crosswire.bench.peers import Library
from crosswire.bench.timing import Row, seconds_per_call
from crosswire.plugin import Device, dtypes

COPY_BYTES = 256 << 20


def rows(device: Device) -> Iterator[Row]:
    """Large copies from and to NumPy and each later device, beside the vendors' own calls."""
    host = cases.values((COPY_BYTES // 4,), dtypes.float32)

    def row(label: str, *ways: tuple[Library, Callable[[], Any]]) -> Row:
        made = Row("copy", f"{label}, {COPY_BYTES >> 20} MiB", str(device))
        for library, work in ways:
            last = work()[-4096:]
            last = last if isinstance(last, np.ndarray) else library.fetch(last)
            if not np.array_equal(last, host[-4096:]):
                made.failures[library.name] = "wrong by a copy"
            library.wait(work())
            made.seconds[library.name] = seconds_per_call(work, library.wait)
        return made

    if device.backend != "cpu":
        # On the host's cores, PyTorch has no memory but NumPy's, and so nothing to copy.
        names = (*peers.own_library(device)[:1], *(["torch"] if device.info.kind == "gpu" else []))
        libraries = peers.contestants(device, names)
        yield row(f"NumPy -> {device}", *[(lib, partial(lib.put, host)) for lib in libraries])
        yield row(
            f"{device} -> NumPy",
            *[(lib, partial(_fetched, lib, lib.put(host))) for lib in libraries],
        )
    for other in together.later(device):
        for origin, target in (device, other), (other, device):
            here, there = (peers.contestants(d, peers.own_library(d)[:1]) for d in (origin, target))
            copier = here[1] if there[1].xp is np else there[1]
            yield row(
                f"{origin} -> {target}",
                (there[0], partial(here[0].put(host).to_device, target)),
                (copier, partial(_through_the_host, here[1], there[1], here[1].put(host))),
            )


def _fetched(library: Library, x: Any) -> Any:
    """Beside a device that has no library, NumPy stands in with a copy on the host."""
    return x.copy() if library.xp is np and not library.on_host else library.fetch(x)


def _through_the_host(origin: Library, target: Library, x: Any) -> Any:
    host = _fetched(origin, x)
    return host if target.xp is np and target.on_host else target.put(host)
