"""Structured logs on standard error. They are off by default and touch no global configuration."""

import sys
from functools import cache
from typing import Any

from crosswire import settings

_LEVELS = ("debug", "info", "warning", "error", "off")


def log(level: str, event: str, **fields: object) -> None:
    """Write one event, if ``CROSSWIRE_LOG`` asks for its level."""
    if level in _wanted():
        getattr(_logger(), level)(event, **fields)


@cache
def _wanted() -> tuple[str, ...]:
    return _LEVELS[_LEVELS.index(settings.choice("LOG", _LEVELS, "off")) :]


@cache
def _logger() -> Any:
    import structlog

    processors = structlog.processors
    return structlog.BoundLogger(
        structlog.PrintLogger(sys.stderr),
        [
            processors.TimeStamper("iso"),
            processors.add_log_level,
            processors.LogfmtRenderer(key_order=["timestamp", "level", "event"]),
        ],
        {},
    )
