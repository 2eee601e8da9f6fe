"""What happens when an op, or the values of an array, would leave their device."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Literal

from crosswire import settings
from crosswire.errors import FallbackWarning, UnsupportedError
from crosswire.plugin import Device

_POLICIES = ("warn", "error", "allow")
_POLICY: ContextVar[str | None] = ContextVar("crosswire_fallback", default=None)
_WARNED: set[tuple[object, ...]] = set()
_STANDARD_LIBRARY = os.path.dirname(os.__file__), "<frozen"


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


def permit_host(op: str, device: Device, reason: str, *, each_site: bool = False) -> None:
    """Raise or warn, as the policy says, before ``op`` leaves ``device``.

    It warns once, or with ``each_site`` once for each line of the user's program.
    """
    policy = current()
    if policy == "error":
        raise UnsupportedError(
            f"{device} cannot run {op} ({reason}), and fallback is 'error': "
            "use another device, or fallback('allow')"
        )
    if policy == "warn" and (each_site or (op, device) not in _WARNED):
        message = f"{device} cannot run {op} ({reason}), so it runs on the host"
        _warn(message, (op, device), each_site)


def permit_copy(device: Device) -> None:
    """Raise, or warn once for each line of the user's program, before an implicit copy."""
    policy = current()
    advice = "call crosswire.to_numpy() where that copy is meant"
    if policy == "error":
        raise UnsupportedError(
            f"NumPy asked for the values of an array on {device}, and fallback is 'error': {advice}"
        )
    if policy == "warn":
        _warn(f"an array on {device} was copied to the host for NumPy: {advice}", (device,), True)


def called_by_a_library() -> bool:
    """Whether the code that called Crosswire is an installed package's."""
    return _is_installed(_callers()[0][1])


def _warn(message: str, key: tuple[object, ...], each_site: bool) -> None:
    callers = _callers()
    # A line inside SciPy would stand for all of the user's calls, and tell nobody what to change.
    depth, frame = next((c for c in callers if not _is_installed(c[1])), callers[0])
    if each_site:
        key = (*key, frame.f_code.co_filename, frame.f_lineno)
    if key not in _WARNED:
        warnings.warn(message, FallbackWarning, stacklevel=depth)
        _WARNED.add(key)


def _callers() -> list[tuple[int, FrameType]]:
    """The frames outside Crosswire from the innermost on, each with its ``stacklevel``."""
    found, depth, frame = [], 1, sys._getframe(1)
    while frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("crosswire."):
            found.append((depth, frame))
        depth, frame = depth + 1, frame.f_back
    return [*found, (depth, frame)]


def _is_installed(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return "site-packages" in path or "dist-packages" in path or path.startswith(_STANDARD_LIBRARY)
