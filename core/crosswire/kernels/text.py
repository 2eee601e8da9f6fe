"""Kernel source as text, for the backends whose languages descend from C."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@cache
def read(package: str, name: str) -> str:
    """A kernel file, with each ``#include "file"`` replaced. Names start at the package."""
    text = files(package).joinpath(name).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: read(package, match[1]), text)


def as_macros(defines: Iterable[tuple[str, str | int]]) -> str:
    """A ``#define`` for each name and value."""
    return "".join(
        f"#define {key} {value if isinstance(value, str) else int(value)}\n"
        for key, value in defines
    )
