"""Whole programs and copies. Each yields its rows for one device."""

from collections.abc import Callable, Iterable

from crosswire.bench.timing import Row
from crosswire.plugin import Device

PROGRAMS: dict[str, Callable[[Device], Iterable[Row]]] = {}
