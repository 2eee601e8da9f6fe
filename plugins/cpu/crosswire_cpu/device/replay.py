"""Links many kernels into one plan, which runs without returning to Python between them.

The kernels' own plans are joined, with a fixed address, or a parameter of the whole, in the place
of each operand.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from crosswire.plugin import Kernel
from crosswire.plugin.abilities import Launch, Parameter
from crosswire_cpu.device import entry
from crosswire_cpu.device.entry import Field, Head
from crosswire_cpu.device.launch import CHUNK_NS, Plan
from crosswire_cpu.device.memory import PAYLOAD, address

KERNELS_KEPT = 4096


class _Linked(bytes):
    """The plan of many kernels."""

    kept_alive: list[object]


class _Template(NamedTuple):
    """The stages of one kernel."""

    plan: Plan
    words: list[int]
    gaps: list[tuple[int, int]]
    """Each word that lacks an operand's address, counted from the end, and that operand."""
    nanoseconds: float
    most_words: int


def link(launches: Sequence[Launch], count: int) -> Callable[..., None]:
    words = [0] * Head.END
    kept_alive: list[object] = []
    stages, most_words, nanoseconds = 0, 0, 0.0
    for kernel, handles in launches:
        plan, own, gaps, duration, most = _template(kernel)
        words += own
        for word, operand in gaps:
            if type(handle := handles[operand]) is Parameter:
                words[word - 1] = handle.number + 1
                words[word] += handle.offset
            elif isinstance(handle, np.ndarray):
                words[word] += address(handle)
                kept_alive.append(handle)
            else:
                words[word] += id(handle) + PAYLOAD
                kept_alive.append(handle)
        kept_alive.append(plan)
        stages += len(plan.stages)
        nanoseconds += duration
        most_words = most if most > most_words else most_words
    words[Head.OPERANDS], words[Head.STAGES], words[Head.MOST_WORDS] = count, stages, most_words
    words[Head.LONG] = nanoseconds > 2 * CHUNK_NS
    linked = _Linked(struct.pack(f"{len(words)}q", *words))
    linked.kept_alive = kept_alive
    return entry.function(linked)


@lru_cache(maxsize=KERNELS_KEPT)
def _template(kernel: Kernel) -> _Template:
    # A small call runs in NumPy, and has a native twin that is compiled only to be linked.
    twin = getattr(kernel.run, "native", None)
    plan: Plan = (twin() if twin else kernel).run.__self__  # type: ignore[union-attr]
    words = memoryview(plan).cast("q").tolist()
    gaps, end = [], int(Head.END)
    for _ in plan.stages:
        start = end + Field.END
        end = start + 2 * words[end + Field.PAIRS]
        for pair in range(start, end, 2):
            if words[pair]:
                gaps.append((pair + 1 - len(words), words[pair] - 1))
                words[pair] = 0
    nanoseconds = sum([stage.items * stage.cost for stage in plan.stages])
    return _Template(plan, words[Head.END :], gaps, nanoseconds, words[Head.MOST_WORDS])
