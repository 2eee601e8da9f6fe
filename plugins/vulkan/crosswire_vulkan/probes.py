"""What kernels may rely on: what the driver reports, and what small trials on the device show.

Vulkan lets a driver round ``fma`` twice, flush or misround float16, and hold a matrix in any order.
Most do none of this, but none says so. An op that fails its trial is done in software.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from crosswire import lang
from crosswire.errors import PluginError
from crosswire.gpu import Operand, Region, Source
from crosswire.lang import Pointer, fragments
from crosswire.lang.builder import Builder
from crosswire.lang.signature import traced
from crosswire.log import log
from crosswire.plugin import HostArray
from crosswire.plugin.dtypes import float16, float32, float64
from crosswire_vulkan import copies, devices
from crosswire_vulkan.queues import Function, Queue
from crosswire_vulkan.spirv import Abilities, Spirv, arguments

_HALVES = np.array([2.0**-24, 3 * 2.0**-25, 2049, 2051, -0.0, 65519, 65520, 1 / 3], float32)
"""Subnormal numbers, ties, and the end of the range."""


def reported(queue: Queue) -> Abilities:
    facts, device = queue.facts, queue.device
    features = {name for name, value in facts.items() if name[0] in "siw" and value == 1}
    if not device.holds(float64):
        features -= {"shaderFloat64", "shaderBufferFloat64AtomicAdd"}
    modes = devices.float_modes(facts)
    is_software = facts["deviceType"] == devices.SOFTWARE
    exact = [f"{op}.float{bits}" for op in ("divide", "sqrt") for bits in (32, 64)]
    return Abilities(
        frozenset(features),
        tuple([(mode, width) for mode, widths in modes.items() for width in widths]),
        arguments.room(facts["maxPushConstantsSize"]),
        device.info.sub_group_size,
        native=frozenset(exact * is_software),
        fast_float64=devices.has_fast_float64(facts),
        unrolls=not is_software,
        in_vectors=facts["driverID"] == devices.LAVAPIPE,
    )


def abilities(queue: Queue, build: Callable[[Source], Function]) -> Abilities:
    known = reported(queue)

    def run(kernel: Callable[..., None], trusting: Abilities, *arrays: HostArray) -> None:
        language = Spirv(trusting)
        builder = Builder(language.target, fragments.LANES if trusting.fragments else 1)
        operands = [Operand(k, array.dtype) for k, array in enumerate(arrays)]
        _run(queue, build(language.write(traced(kernel, operands, {}, builder), False)), *arrays)

    hoped = {"fma.float32", "fma.float64", "from_float16.uint16", "to_float16.float32"}
    trusting, passed = replace(known, native=frozenset(hoped)), set(known.native)
    for dtype in (float32, float64)[: 1 + known.has("shaderFloat64")]:
        eps = np.finfo(dtype).eps
        run(_fused, trusting, x := np.array([1 + eps, 1 - eps, -1], dtype))
        passed |= {f"fma.{dtype}"} if x[0] == -eps * eps else set()
    if known.has("shaderFloat16"):
        with np.errstate(over="ignore"):
            right = _HALVES.astype(float16)
        halves, floats = np.concatenate([right, np.zeros_like(right)]), np.tile(_HALVES, 3)
        run(_converted, trusting, halves, floats)
        widened = right.astype(float32).tobytes()
        if floats[8:16].tobytes() == widened:
            passed.add("from_float16.uint16")
        if floats[16:].tobytes() == widened and halves[8:].tobytes() == right.tobytes():
            passed.add("to_float16.float32")
    known = replace(known, native=frozenset(passed))
    if (
        known.has("shaderFloat16")
        and known.sub_group == fragments.LANES
        and devices.FRAGMENT_SHAPE in queue.facts["matrixShapes"]
    ):
        a, b = x = np.random.default_rng(0).integers(-9, 10, (2, 16, 16))
        out = np.zeros((16, 16), float32)
        with suppress(PluginError):  # A driver that cannot build this still runs the other kernels.
            run(_multiplied, replace(known, fragments=True), x.astype(float16), out)
        known = replace(known, fragments=np.array_equal(out, a @ b.T @ b + a.T @ b.T))
    log(
        "info", "vulkan", device=str(queue.device), native=sorted(passed), fragments=known.fragments
    )
    return known


def _fused(x: Pointer) -> None:
    x[0] = lang.fma(x[0], x[1], x[2])


def _converted(halves: Pointer, floats: Pointer) -> None:
    """The last is there and back, which a compiler might take for no change."""
    for k in range(8):
        halves[8 + k] = floats[k]
        floats[8 + k] = halves[k]
        floats[16 + k] = floats[k].astype(float16).astype(float32)


def _multiplied(x: Pointer, out: Pointer) -> None:
    """Each way to load an operand, and sums that become one."""
    memory, own, pitch = lang.shared(float16, 32 * 24), lang.local_id(), 24
    for skip in 0, 8:
        (memory + own * pitch + skip).start_copy(x + own * 16 + skip)
    lang.await_copies()
    a, a_transposed = [fragments.load(memory, pitch, transposed=t) for t in (False, True)]
    b, b_transposed = [
        fragments.load(memory, pitch, 16 * pitch, right=True, transposed=t) for t in (False, True)
    ]
    first = fragments.rounded(fragments.multiply_add(a, b, fragments.zeros()), float16)
    sums = fragments.multiply_add(first, b_transposed, fragments.zeros())
    sums, (row, column) = fragments.multiply_add(a_transposed, b, sums), fragments.corner()
    for (down, across), value in zip(fragments.PLACES, sums, strict=True):
        out[(row + down) * 16 + column + across] = value


def _run(queue: Queue, function: Function, *arrays: HostArray) -> None:
    """One work-group, on copies of the arrays, which are then copied back."""
    regions: list[Any] = [Region(queue.allocate(x.nbytes, queue.heap), 0, 0) for x in arrays]
    flat = [x.reshape(-1).view(np.uint8) for x in arrays]
    for host, region in zip(flat, regions, strict=True):
        copies.copy_in(queue, host, region.memory, 0)
    queue.launch(function, (1, 1, 1), function.packed(regions, b""))
    for host, region in zip(flat, regions, strict=True):
        copies.copy_out(queue, region.memory, 0, host)
