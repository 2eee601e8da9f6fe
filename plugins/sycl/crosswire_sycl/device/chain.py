"""Joins neighbouring launches of a replay into one, on a CPU, where each costs about 12 µs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from dpctl.memory import MemoryUSMHost

from crosswire.plugin import Device, Handle
from crosswire_sycl.device.card import card
from crosswire_sycl.device.compile import function, source
from crosswire_sycl.device.launch import launcher
from crosswire_sycl.device.memory import Adopted, Region

COUNTER_WORDS = 16
"""The start of a ``Table``."""

_HEAD = re.compile(r"^SCALAR_KERNEL \w+\(", re.MULTILINE)
_DECLARED = re.compile(r"^(?:FUNCTION \w+|typedef (?:\w+|struct \{.*\})) (\w+)", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Link:
    """A kernel's ``run`` that a chain can take in: one line of groups, of one work-item each.

    ``code`` has one ``SCALAR_KERNEL``, whose operands are all arrays. Its macro ``CONSTANTS(w)``
    gives the other arguments from ``words``.
    """

    launch: Callable[..., None]
    code: str
    items: int
    words: tuple[int, ...]

    def __call__(self, *handles: Handle) -> None:
        self.launch(*handles)


Bound = tuple[Link, Sequence[Handle]]


def enqueue(device: Device, links: Sequence[Bound]) -> Handle:
    """Launch the links as one kernel. Its table is returned, and must outlive any recording."""
    kernels = [(link.code, len(handles)) for link, handles in links]
    distinct = tuple(sorted(set(kernels)))
    words = [*[0] * COUNTER_WORDS, sum(link.items for link, _ in links)]
    for kernel, (link, handles) in zip(kernels, links, strict=True):
        arguments = [*(handle.block.pointer.value for handle in handles), *link.words]
        words += [distinct.index(kernel), link.items, len(arguments), *arguments]
    on = card(device)
    memory = MemoryUSMHost(8 * len(words), alignment=64, queue=on.queue)
    np.frombuffer(memory, np.int64)[:] = words
    table = Adopted(Region(memory), on.retired)
    items = min(device.info.compute_units, max(link.items for link, _ in links))
    launcher(function(device, _code(distinct), "chain"), items, 1, 1)(table)
    return table


@lru_cache(maxsize=256)
def _code(kernels: tuple[tuple[str, int], ...]) -> str:
    cases = [f"case {k}: unpack_{k}(__VA_ARGS__); break;" for k in range(len(kernels))]
    functions = [_as_function(*kernel, k) for k, kernel in enumerate(kernels)]
    return "\n".join(
        [*functions, f"#define LINKS(...) {' '.join(cases)}", source("device/chain.cl")]
    )


def _as_function(code: str, arrays: int, number: int) -> str:
    """A kernel as the function ``unpack_<number>``, with names and macros that no other sees."""
    pointers = "".join(f"(global void*)w[{i}], " for i in range(arrays))
    code = (
        "#define get_global_id(d) ((d) ? 0 : item)\n"
        "#define get_global_size(d) ((d) ? 1 : items)\n"
        f"{_HEAD.sub('FUNCTION void linked(i64 item, i64 items, ', code)}\n"
        "FUNCTION void unpack(i64 item, i64 items, global const i64* w) {\n"
        f"    linked(item, items, {pointers}CONSTANTS((w + {arrays})));\n}}\n"
    )
    code = re.sub(rf"\b({'|'.join(_DECLARED.findall(code))})\b", rf"\1_{number}", code)
    return code + "".join(f"#undef {name}\n" for name in _MACRO.findall(code))
