"""Joins neighbouring launches of a replay into one, on a CPU, where each costs about 12 µs.

Each kernel's source is rewritten as a function, with names and macros that no other sees.
"""

import math
import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from dpctl.memory import MemoryUSMHost

from crosswire.kernels.launches import three
from crosswire.plugin import Device, Handle, dtypes
from crosswire_sycl.common import cgen
from crosswire_sycl.common.sources import function, own_text, source
from crosswire_sycl.device.card import card
from crosswire_sycl.device.compile import Function
from crosswire_sycl.device.launch import Recorded, launcher
from crosswire_sycl.device.memory import ALIGNMENT, Adopted, Region

SLOT_BYTES = 16
"""Each argument starts on a multiple of this, which is what a ``c128`` needs."""

_TABLE_HEAD, _LINK = struct.Struct("128xq8x"), struct.Struct("8q")
_WORK_ITEM_FUNCTIONS = "".join(
    f"#define get_{name}(d) work_item.{name}[d]\n"
    for name in ("group_id", "global_id", "global_size")
)
_HEAD = re.compile(r"^\w*KERNEL \w+\(", re.MULTILINE)
_DECLARED = re.compile(r"^(?:FUNCTION \w+|typedef \w+|typedef struct \{.*\}|\}) (\w+)[(;]", re.M)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)


class _Signature(NamedTuple):
    function: Function
    parameters: tuple[tuple[str, int], ...]
    """The type of each, and the bytes that it takes in the table."""


def enqueue(device: Device, links: Sequence[Recorded]) -> Handle:
    """Launch the links as one kernel. Its table is returned, and must outlive any recording."""
    numbers: dict[_Signature, int] = {}
    tasks = [math.prod(link.groups) for link in links]
    contents = bytearray(_TABLE_HEAD.pack(sum(tasks)))
    for link in links:
        types, values = zip(*_arguments(link), strict=True)
        signature = _Signature(link.function, tuple(zip(types, map(len, values), strict=True)))
        number, packed = numbers.setdefault(signature, len(numbers)), b"".join(values)
        contents += _LINK.pack(number, len(packed), *three(link.groups), *three(link.group))
        contents += packed
    on = card(device)
    memory = MemoryUSMHost(len(contents), alignment=ALIGNMENT, queue=on.queue)
    np.frombuffer(memory, np.uint8)[:] = contents
    table = Adopted(Region(memory), on.retired)
    built = function(device, _code(tuple(numbers)), "chain", contract=False)
    launcher(built, min(device.info.compute_units, max(tasks)), 1, 1)(table)
    return table


def _arguments(link: Recorded) -> list[tuple[str, bytes]]:
    """The type and the padded bytes of each."""
    structs, found = iter(link.structs or ()), []
    for value in link.arguments:
        if isinstance(value, Region):
            ctype, value = "global void*", np.uint64(value.address)
        elif isinstance(value, np.ndarray):
            ctype = next(structs)
        else:
            value = np.int64(value) if isinstance(value, int) else value
            ctype = cgen.ctype(dtypes.as_dtype(value.dtype))
        found.append((ctype, value.tobytes() + bytes(-value.nbytes % SLOT_BYTES)))
    return found


@lru_cache(maxsize=256)
def _code(signatures: tuple[_Signature, ...]) -> str:
    cases = [f"case {k}: run_group_{k}(__VA_ARGS__); break;" for k in range(len(signatures))]
    functions = [_as_function(signature, k) for k, signature in enumerate(signatures)]
    links = f"#define LINKS(...) {' '.join(cases)}"
    return "\n".join([source("device/link.cl"), *functions, links, source("device/chain.cl")])


def _as_function(signature: _Signature, number: int) -> str:
    """A kernel as the function ``run_group_<number>``."""
    loads, names, offset = [], ["item"], 0
    for k, (ctype, nbytes) in enumerate(signature.parameters):
        loads.append(f"{ctype} argument{k} = ARGUMENT({ctype}, {offset});")
        names.append(f"argument{k}")
        offset += nbytes
    body = _HEAD.sub("FUNCTION void linked(WorkItem work_item, ", own_text(signature.function))
    code = (
        f"{_WORK_ITEM_FUNCTIONS}{body}\n"
        "FUNCTION void run_group(global const Link* link, i64 task) {\n"
        f"    {' '.join(loads)}\n"
        f"    EACH_WORK_ITEM linked({', '.join(names)});\n"
        "}\n"
    )
    code = re.sub(rf"\b({'|'.join(_DECLARED.findall(code))})\b", rf"\1_{number}", code)
    return code + "".join(f"#undef {name}\n" for name in _MACRO.findall(code))
