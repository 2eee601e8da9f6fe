"""Builds the CPU device's own kernels, which are OpenCL C with macros."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.resources import files
from typing import TypeAlias

from crosswire.gpu import Source, compiling
from crosswire.plugin import Device
from crosswire_sycl.device.compile import Function

Defines: TypeAlias = dict[str, str | int]

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_INSTANCE = re.compile(r"\b[A-Z]{2,}\(([iufc]\d+)[^)]*\)")
_END_OF_PRELUDE = "\n// End of the prelude.\n"


@cache
def source(name: str) -> str:
    """A kernel file, with each ``#include "file"`` replaced. Names start at the package."""
    text = files("crosswire_sycl").joinpath(name).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: source(match[1]), text)


def as_macros(defines: Iterable[tuple[str, str | int]]) -> str:
    """A ``#define`` for each name and value."""
    return "".join(
        f"#define {key} {value if isinstance(value, str) else int(value)}\n"
        for key, value in defines
    )


def function(
    device: Device, code: str, name: str, /, *, contract: bool = True, **defines: str | int
) -> Function:
    """The ``KERNEL`` called ``name``, built after ``prelude.cl``.

    ``defines`` become macros. ``contract=False`` keeps ``a * b + c`` from becoming one rounding.
    """
    return _function(device, name, code, contract, tuple(defines.items()))


def own_text(built: Function) -> str:
    """What follows the prelude in a kernel that `function` gave."""
    return built.source.text.partition(_END_OF_PRELUDE)[2]


@lru_cache(maxsize=compiling.FUNCTIONS_KEPT)
def _function(
    device: Device, name: str, code: str, contract: bool, defines: tuple[tuple[str, str | int], ...]
) -> Function:
    pragma = f"#pragma OPENCL FP_CONTRACT {'ON' if contract else 'OFF'}\n"
    own = f"{pragma}{as_macros(defines)}#line 1\n{code}"
    text = f"{pragma}{_prelude(own)}{_END_OF_PRELUDE}{own}"
    # Each launcher chooses the work-groups and the arguments, so the source states no needs.
    return compiling.loaded(device, Source(name, text, 1, 0, 0, 0, 0, contract))


def _prelude(code: str) -> str:
    """Without the functions of types that ``code`` never names, which take 5 ms of a build."""
    named = f"f32 {code} {'f64' * ('c128' in code)}"
    return _INSTANCE.sub(lambda match: match[0] * (match[1] in named), source("common/prelude.cl"))
