"""Kernels made of stages of native code, and how each stage is cut into chunks."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from crosswire.plugin import Call, DType, HostArray, Kernel, Spec
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire.plugin.layout import ceil_div
from crosswire_cpu.device import entry
from crosswire_cpu.device.memory import address

CHUNK_NS = 3000
"""About how long a chunk takes. Two of these are the least work that a second thread shortens."""
FINE_CHUNKS = 64
"""Past this many, chunks grow longer, as each starts with a stall."""
COARSENING = 8
"""How many times longer, at most."""
LINGERING_SPINS = 1 << 15
"""About 1 ms, which outlasts a GPU's part of a layer. Waking 15 threads takes 30 to 100 µs."""
WHOLE = (int, np.integer)
"""The arguments that a stage gets as numbers."""
_WORD = struct.Struct("q")


class Operand(NamedTuple):
    """A pointer into one of the arguments of ``Kernel.run``, so many bytes in."""

    number: int
    dtype: DType
    offset: int = 0


class Workspace(NamedTuple):
    """A pointer to memory that one thread has to itself. It starts a cache line, unwritten."""

    dtype: DType
    length: int


Argument: TypeAlias = Operand | Workspace | HostArray | int
"""A NumPy array is passed as a pointer, and lives as long as the kernel."""


def _failed(status: int) -> None:
    raise RuntimeError(f"a cpu kernel ended with status {status}")


@dataclass(slots=True)
class Stage:
    """A function to run over ``range(items)``, cut into chunks by its own fields alone."""

    function: int
    args: Sequence[Argument]
    items: int
    cost: float
    """Roughly how many nanoseconds an item takes on one core."""
    fail: Callable[[int], None] = _failed
    """Raises the error for a status that is not 0. The later stages do not run."""
    multiple: int = 1
    """Each chunk starts at a multiple of this."""
    ordered: bool = False
    """One thread does all the chunks, in order."""
    chunks: int = 0
    """Where no result depends on the cuts, how many chunks there may be before they grow longer."""
    lingers: bool = False
    """More such work is likely after a wait for another device, so the threads stay awake."""


class Plan(bytes):
    """The words that `entry` walks. It keeps alive what they point to."""

    stages: Sequence[Stage]


def operands(call: Call, scratch: Sequence[Spec] = ()) -> list[Operand]:
    """Pointers to the inputs (scalars too), the outputs and the scratch arrays, in that order."""
    specs = (*call.inputs, *call.outputs, *scratch)
    return [Operand(index, spec.dtype) for index, spec in enumerate(specs)]


def native_kernel(name: str, call: Call, *stages: Stage, scratch: tuple[Spec, ...] = ()) -> Kernel:
    """The kernel that runs these stages, one after another."""
    count = len(call.inputs) + len(call.outputs) + len(scratch)
    return Kernel(runner(stages, count), name, capturable=True, scratch=scratch)


def runner(stages: Sequence[Stage], count: int) -> Callable[..., None]:
    """A function of ``count`` NumPy arrays and scalars that runs the stages on them."""
    stages = [stage for stage in stages if stage.items]
    words, total_ns, most_args = [], 0.0, 0
    for stage in stages:
        words += _words(stage)
        total_ns, most_args = total_ns + stage.items * stage.cost, max(most_args, len(stage.args))
    head = count, len(stages), most_args, total_ns > 2 * CHUNK_NS
    plan = Plan(struct.pack(f"{len(head) + len(words)}q", *head, *words))
    plan.stages = stages
    return entry.function(plan)


def varying(stage: Stage, place: int, count: int) -> Callable[[int], Callable[..., None]]:
    """What quickly gives the `runner` of one stage, for any number at a place in its ``args``."""
    model: Plan = runner([stage], count).__self__  # type: ignore[attr-defined]
    start = _WORD.size * (entry.Head.END + entry.Field.END + 2 * place + 1)
    before, after = model[:start], model[start + _WORD.size :]
    left, right = stage.args[:place], stage.args[place + 1 :]

    def with_number(number: int) -> Callable[..., None]:
        plan = Plan(before + _WORD.pack(number) + after)
        args = [*left, number, *right]
        plan.stages = [Stage(stage.function, args, stage.items, stage.cost, stage.fail)]
        return entry.function(plan)

    return with_number


def _words(stage: Stage) -> list[int]:
    """In the order of `entry.Field`."""
    pairs: list[Any] = []
    workspace = 0
    for arg in stage.args:
        if isinstance(arg, WHOLE):
            pairs += [0, arg]
        elif isinstance(arg, Operand):
            pairs += [arg.number + 1, arg.offset]
        elif isinstance(arg, Workspace):
            pairs += [0, workspace]
            workspace += ceil_div(arg.length * arg.dtype.itemsize, CACHE_LINE) * CACHE_LINE
        else:
            pairs += [0, address(arg)]
    wanted = max(1, int(stage.items * stage.cost / CHUNK_NS))
    if wanted > (fine := max(FINE_CHUNKS, stage.chunks)):
        wanted = max(fine, wanted // COARSENING)
    grain = ceil_div(ceil_div(stage.items, wanted), stage.multiple) * stage.multiple
    linger = stage.lingers * LINGERING_SPINS
    job = [stage.function, stage.items, grain, ceil_div(stage.items, grain), linger, workspace]
    chunk_ns = math.ceil(grain * stage.cost) or 1
    return [*job, chunk_ns, stage.ordered, id(stage.fail), len(stage.args), *pairs]
