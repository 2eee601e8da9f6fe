"""What kernels may rely on: what the driver reports, and what small trials on the device show.

Vulkan lets a driver round ``fma`` twice, divide roughly, flush or misround float16, and hold a
matrix in any order. None says what it does. An op that fails its trial is done in software.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from crosswire import lang
from crosswire.errors import PluginError
from crosswire.gpu import Operand, Region, Source
from crosswire.gpu.common.tensor_cores import Staged, staged_size, strided
from crosswire.lang import Pointer, fragments
from crosswire.lang.builder import Builder
from crosswire.lang.fragments import LANES, PLACES, SIDE
from crosswire.lang.signature import traced
from crosswire.log import log
from crosswire.plugin import DType, HostArray
from crosswire.plugin.dtypes import bfloat16, float16, float32, float64, uint16
from crosswire_vulkan import copies, devices
from crosswire_vulkan.queues import Function, Queue
from crosswire_vulkan.spirv import Abilities, Spirv, arguments
from crosswire_vulkan.spirv.module import SUB_GROUP

TRIED = 1024
"""Quotients and roots."""
_SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, -3]
_HALVES = np.array([2.0**-24, 3 * 2.0**-25, 2049, 2051, -0.0, 65519, 65520, 1 / 3], float32)
"""Subnormal numbers, ties, and the end of the range."""
_FLOAT32 = 1
_OPERANDS = {
    float16: (0, "shaderFloat16"),
    bfloat16: (1000141000, "shaderBFloat16CooperativeMatrix"),
}
"""Vulkan's number for each dtype of a matrix, and the feature that it needs."""


def reported(queue: Queue) -> Abilities:
    facts, device = queue.facts, queue.device
    features = {name for name, value in facts.items() if name[0] in "siw" and value == 1}
    if not device.holds(float64):
        features -= {"shaderFloat64", "shaderBufferFloat64AtomicAdd"}
    modes = devices.float_modes(facts)
    return Abilities(
        frozenset(features),
        tuple([(mode, width) for mode, widths in modes.items() for width in widths]),
        arguments.room(facts["maxPushConstantsSize"]),
        device.info.sub_group_size,
        native=frozenset(),
        fast_float64=devices.has_fast_float64(facts),
        unrolls=facts["deviceType"] != devices.SOFTWARE,
        in_vectors=facts["driverID"] == devices.LAVAPIPE,
    )


def abilities(queue: Queue, build: Callable[[Source], Function]) -> Abilities:
    known = reported(queue)

    def run(kernel: Callable[..., None], trusting: Abilities, *arrays: HostArray) -> None:
        language = Spirv(trusting)
        builder = Builder(language.target, LANES if trusting.fragments else 1)
        operands = [Operand(k, array.dtype) for k, array in enumerate(arrays)]
        _run(queue, build(language.write(traced(kernel, operands, {}, builder), False)), *arrays)

    hoped = {f"{op}.float{bits}" for op in ("fma", "divide", "sqrt") for bits in (32, 64)}
    hoped |= {"from_float16.uint16", "to_float16.float32"}
    trusting, passed = replace(known, native=frozenset(hoped)), set[str]()
    for dtype in (float32, float64)[: 1 + known.has("shaderFloat64")]:
        passed |= _exact_ops(dtype, partial(run, _computed, trusting))
    if known.has("shaderFloat16", "shaderInt16"):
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
    for dtype, (code, feature) in _OPERANDS.items():
        shape = SIDE, SIDE, SIDE, code, code, _FLOAT32, _FLOAT32, SUB_GROUP
        if known.has(feature) and known.sub_group == LANES and shape in queue.facts["matrixShapes"]:
            with suppress(PluginError):  # A driver that cannot build this still runs other kernels.
                known = _with_fragments(known, dtype, run)
    log("info", "vulkan", device=str(queue.device), native=sorted(passed), matrices=known.fragments)
    return known


def _exact_ops(dtype: DType, run: Callable[..., None]) -> set[str]:
    """The operands have every size, and their quotients are not subnormal."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = rng.integers(info.minexp, info.maxexp, TRIED)
    apart = np.clip(sizes + rng.integers(-99, 99, TRIED), info.minexp, info.maxexp - 1)
    a, b = x = (rng.uniform(1, 2, (2, TRIED)) * 2.0 ** np.array([sizes, apart])).astype(dtype)
    x[:, : len(_SPECIAL) ** 2] = np.reshape(np.meshgrid(_SPECIAL, _SPECIAL), (2, -1))
    run(x, out := np.zeros_like(x), terms := np.array([1 + info.eps, 1 - info.eps, -1], dtype))
    with np.errstate(all="ignore"):
        right = {"divide": a / b, "sqrt": np.sqrt(a), "fma": np.array([-(info.eps**2)])}
    return {
        f"{op}.{dtype}"
        for (op, wanted), got in zip(right.items(), (*out, terms[:1]), strict=True)
        if np.all(np.where(np.isnan(wanted), np.isnan(got), _bits(got) == _bits(wanted)))
    }


def _bits(x: HostArray) -> HostArray:
    return x.view(f"u{x.itemsize}")


def _with_fragments(known: Abilities, dtype: DType, run: Callable[..., None]) -> Abilities:
    """The same with fragments of a dtype, if its products come out right."""
    hoped, out = (
        replace(known, fragments=(*known.fragments, dtype.name)),
        np.zeros(SIDE**2, float32),
    )
    if not known.fragments:
        numbered = np.concatenate([np.arange(SIDE**2), np.eye(SIDE).ravel()])
        run(_held, hoped, numbered.astype(dtype), out)
        held = out.reshape(-1, len(PLACES))[:3].tolist()
        wanted = [row * SIDE + column for row, column in PLACES]
        if any(set(own) != set(wanted) for own in held):
            return known
        hoped = replace(hoped, orders=tuple([tuple(map(own.index, wanted)) for own in held]))
    a, b = x = np.random.default_rng(0).integers(-4, 5, (2, SIDE, SIDE))
    run(_multiplied, hoped, x.astype(dtype), out)
    return hoped if np.array_equal(out, (a @ b.T @ b + a.T @ b @ a.T).ravel()) else known


def _computed(x: Pointer, out: Pointer, terms: Pointer) -> None:
    terms[0] = lang.fma(terms[0], terms[1], terms[2])
    for k in lang.loop(0, TRIED, unroll=1):
        out[k], out[TRIED + k] = x[k] / x[TRIED + k], lang.apply("sqrt", x[k])


def _converted(halves: Pointer, floats: Pointer) -> None:
    """The last is there and back, which a compiler might take for no change."""
    for k in range(8):
        halves[8 + k] = floats[k]
        floats[8 + k] = halves[k]
        floats[16 + k] = floats[k].astype(float16).astype(float32)


def _staged(x: Pointer) -> Staged:
    """Two matrices, one below the other."""
    staged = Staged(lang.shared(x.dtype, staged_size(2 * SIDE, SIDE)), 2 * SIDE, SIDE)
    staged.fill(strided(x, SIDE), 2 * SIDE, SIDE)
    lang.await_copies()
    return staged


def _held(x: Pointer, out: Pointer) -> None:
    """The first work-item's elements of a matrix as either operand, and times the identity."""
    staged = _staged(x)
    left, right = [staged.fragment(0, 0, 0, right=right) for right in (False, True)]
    sums = fragments.multiply_add(left, staged.fragment(0, SIDE, 0, right=True), fragments.zeros())
    halves = [word >> shift for word in (*left.words, *right.words) for shift in (0, 16)]
    if lang.local_id() == 0:
        for k, value in enumerate([half.astype(uint16).view(x.dtype) for half in halves] + sums):
            out[k] = value


def _multiplied(x: Pointer, out: Pointer) -> None:
    """Each way to load an operand, and sums that become one."""
    staged = _staged(x)
    a, a_transposed = [staged.fragment(0, 0, 0, transposed=t) for t in (False, True)]
    b = staged.fragment(0, SIDE, 0, right=True)
    b_transposed = staged.fragment(0, 0, SIDE, right=True, transposed=True)
    first = fragments.rounded(fragments.multiply_add(a, b, fragments.zeros()), x.dtype)
    sums = fragments.multiply_add(first, b_transposed, fragments.zeros())
    # As a right operand too, computed sums must be in the right order.
    sums = fragments.multiply_add(a_transposed, first, sums)
    row, column = fragments.corner()
    for (down, across), value in zip(PLACES, sums, strict=True):
        out[(row + down) * SIDE + column + across] = value


def _run(queue: Queue, function: Function, *arrays: HostArray) -> None:
    """One work-group, on copies of the arrays, which are then copied back."""
    regions: list[Any] = [Region(queue.allocate(x.nbytes, queue.heap), 0, 0) for x in arrays]
    flat = [x.reshape(-1).view(np.uint8) for x in arrays]
    for host, region in zip(flat, regions, strict=True):
        copies.copy_in(queue, host, region.memory, 0)
    queue.launch(function, (1, 1, 1), function.packed(regions, b""))
    for host, region in zip(flat, regions, strict=True):
        copies.copy_out(queue, region.memory, 0, host)
