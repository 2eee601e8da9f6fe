"""What happens when an op would leave its device."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from crosswire import settings
from crosswire.errors import FallbackWarning, UnsupportedError
from crosswire.plugin import Device

_POLICIES = ("warn", "error", "allow")
_POLICY: ContextVar[str | None] = ContextVar("crosswire_fallback", default=None)
_WARNED: set[tuple[str, Device]] = set()


@contextmanager
def fallback(policy: Literal["warn", "error", "allow"]) -> Iterator[None]:
    """Say what an op does when its device cannot run it, in this thread or task.

    It runs on the host with one warning (``"warn"``, the default) or none (``"allow"``), or it
    raises `UnsupportedError` (``"error"``).

    >>> with cw.fallback("error"):
    ...     print(cw.sum(cw.ones(3)))
    3.0
    """
    if policy not in _POLICIES:
        raise ValueError(f"fallback takes one of {', '.join(_POLICIES)}, not {policy!r}")
    token = _POLICY.set(policy)
    try:
        yield
    finally:
        _POLICY.reset(token)


def current() -> str:
    """The policy in force."""
    return _POLICY.get() or settings.choice("FALLBACK", _POLICIES, "warn")


def permit_host(op: str, device: Device, reason: str) -> None:
    """Raise or warn, as the policy says, before ``op`` leaves ``device``."""
    policy = current()
    if policy == "error":
        raise UnsupportedError(
            f"{device} cannot run {op} ({reason}), and fallback is 'error': "
            "use another device, or fallback('allow')"
        )
    if policy == "warn" and (op, device) not in _WARNED:
        message = f"{device} cannot run {op} ({reason}), so it runs on the host"
        warnings.warn(message, FallbackWarning, stacklevel=_depth_of_caller())
        _WARNED.add((op, device))


def _depth_of_caller() -> int:
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("crosswire."):
        depth, frame = depth + 1, frame.f_back
    return depth
