"""What this machine has, and how much of it this process may use."""

import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from crosswire import settings
from crosswire.errors import SettingError
from crosswire.plugin import DeviceInfo

ROOT = Path("/")
MOST_THREADS = 512
"""Each has a counter on the calling thread's stack."""


def describe() -> DeviceInfo:
    """The processor, found without starting a compiler."""
    facts = dict(re.findall(r"^(.+?)\s*: (.+)$", _read(ROOT / "proc/cpuinfo"), re.MULTILINE))
    caches = (ROOT / "sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return DeviceInfo(
        name=facts.get("model name") or platform.processor() or platform.machine(),
        vendor=facts.get("vendor_id", "").removeprefix("Genuine").removeprefix("Authentic"),
        memory=usable_memory(),
        compute_units=thread_count(),
        cache=max((int(_read(size).rstrip("K") or 0) << 10 for size in caches), default=0),
        architecture=platform.machine(),
        driver=f"NumPy {np.__version__}",
    )


def thread_count() -> int:
    """How many threads share a large call."""
    asked = settings.count("THREADS")
    if asked and asked > MOST_THREADS:
        raise SettingError(f"CROSSWIRE_THREADS is {asked}: use {MOST_THREADS} or fewer")
    return asked or min(usable_processors(), MOST_THREADS)


def usable_processors() -> int:
    """How many threads can run at once, given the affinity mask and a container's quota."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _control_groups("cpu"):
        version_1 = [_read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")]
        quota, period = _read(group / "cpu.max").split() or version_1
        if quota.isdecimal():
            counts.append(math.ceil(int(quota) / int(period)))
    return min(count or 1 for count in counts)


def usable_memory() -> int:
    """The machine's memory, or a container's limit where that is less."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [_read(group / name) for group in _control_groups("memory") for name in names]
    return min([psutil.virtual_memory().total, *[int(n) for n in limits if n.isdecimal()]])


def hold_during_fork(lock: Any) -> None:
    """Keep a child from inheriting what ``lock`` guards, half changed by another thread."""
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's Linux control group and those above it, as any of them may set a limit."""
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (ROOT / "sys/fs/cgroup" / controllers / g for g in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
