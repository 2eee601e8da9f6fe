"""The ``CROSSWIRE_*`` variables, read as people type them: any case, stray spaces and commas."""

import os
import re
from collections.abc import Sequence

from crosswire.errors import SettingError

_SIZE = re.compile(r"(?P<number>\d+\.?\d*)(?:(?P<unit>[kmgt])i?)?b?")
_UNITS = (None, "k", "m", "g", "t")


def text(name: str) -> str:
    """The value of ``CROSSWIRE_<name>``, or an empty string where it is unset."""
    return os.environ.get(f"CROSSWIRE_{name}", "").strip()


def names(name: str) -> list[str]:
    """The comma-separated items of a setting, in lower case."""
    items = ("".join(item.split()) for item in text(name).lower().split(","))
    return [item for item in items if item]


def choice(name: str, choices: Sequence[str], default: str) -> str:
    """A setting that is one of a few words."""
    value = text(name).lower() or default
    if value not in choices:
        raise SettingError(f"CROSSWIRE_{name} is {text(name)!r}: use one of {', '.join(choices)}")
    return value


def nbytes(item: str) -> int:
    """The bytes of one of `names` such as ``8gib`` or ``512m``, or 0 where it is no size."""
    match = _SIZE.fullmatch(item)
    return int(float(match["number"]) * 1024 ** _UNITS.index(match["unit"])) if match else 0


def size(name: str) -> int | None:
    """A setting that is a positive number of bytes, or None where it is unset."""
    value = nbytes(",".join(names(name)))
    if text(name) and not value:
        raise SettingError(f"CROSSWIRE_{name} is {text(name)!r}: use a size such as 2GiB or 512M")
    return value or None


def count(name: str) -> int | None:
    """A setting that is a positive whole number, or None where it is unset."""
    value = text(name)
    if value and not (value.isdecimal() and int(value) > 0):
        raise SettingError(f"CROSSWIRE_{name} is {value!r}: use a whole number, 1 or more")
    return int(value) if value else None
