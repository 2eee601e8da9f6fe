"""Compiles ``attention.cu`` for a call and its plan, and launches it."""

import math
import struct
from functools import cache
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu import compiling, nn
from crosswire.gpu.nn.heads import JOINED_AT_ONCE, Strided
from crosswire.gpu.nn.softmax import COLUMNS, Partials, partial_size
from crosswire.kernels.launches import Run, in_turn
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Handle, Kernel, Shape, Spec, dtypes
from crosswire.plugin.attention import inputs_of, most_keys, options_of
from crosswire.plugin.layout import broadcast_strides, ceil_div
from crosswire_cuda.device import hopper, launch
from crosswire_cuda.device.card import card, on
from crosswire_cuda.nn import planes, plans
from crosswire_cuda.nn.plans import Cut, Plan, expected_keys, varies_by_row

CACHED = 0.4
"""The share of the L2 cache for the keys and values of one section."""
JOINERS = 128
HEADROOM = 8 * math.log(2)
"""How much lower ``attention.cu`` takes each score to be, where its weights are bfloat16."""

_AXES = 3, 1, 2, 0
_NUMBERS = struct.Struct("=5q2f18i8x")
_ARGUMENTS = struct.Struct(f"={f'{hopper.MAP_BYTES}s' * 4}8Q{_NUMBERS.size}s")
"""The struct ``Arguments``."""


def attention_shares(
    parts: Pointer,
    firsts: Pointer | None,
    out: Pointer,
    sinks: Any,
    heads: Value,
    rows: Value,
    shares: Value,
    *,
    width: int,
) -> None:
    """The second axis has the sequences, each of ``rows`` rows. Dealt shares have ``firsts``."""
    item, across = lang.group_id() * lang.group_size() + lang.local_id(), width // COLUMNS
    sequence = lang.group_id(1)
    first = sequence * shares if firsts is None else firsts[sequence]
    shares = shares if firsts is None else firsts[sequence + 1] - first
    if (item < rows * across) & (shares > 1):
        partials = Partials(parts, width).at(first * rows + item // across * shares)
        joined = partials.joined(shares, item % across * COLUMNS, JOINED_AT_ONCE)
        if sinks is not None:
            sink = sinks.at(0, item // across % heads, 0)[0].astype(dtypes.float32)
            joined = joined.with_sink(sink - HEADROOM * (out.dtype == dtypes.bfloat16))
        (out + (sequence * rows * width + item * COLUMNS)).store(joined.means())


def kernel(call: Call, plan: Plan) -> Kernel:
    """Its scratch holds the planes if there are any, and then what `_joining` adds."""
    name, count, scratch = "attention, pipelined", len(call.inputs), tuple[Spec, ...]()
    runs, places = list[Run](), range(3)
    if planes.are_needed(call):
        name, scratch, runs = f"{name} in planes", planes.operands(call), planes.launches(call)
        places = range(count + 1, count + 4)
    dealt = plans.dealt_places(call, plan.cut)
    plan = plan._replace(cut=plan.cut._replace(shares=dealt)) if dealt else plan
    runs.append(_pipeline(call, plan, places, bool(dealt)))
    if plan.cut.shares > planes.halves(call):
        scratch, join = _joining(call, plan.cut.shares, bool(dealt), scratch)
        name, runs = f"{name}, split keys", [*runs, join]
    usual, (q, k, v), mask = in_turn(runs), places, count - 1 if plan.staged else count

    @cache
    def unaligned() -> Kernel:
        """It is compiled if such a view comes."""
        return nn.attention(call, may_split=False)

    def run(*handles: Handle) -> None:
        addresses = handles[q].ptr | handles[k].ptr | handles[v].ptr
        if (addresses | handles[mask].ptr | handles[count].ptr) % VECTOR_BYTES:
            unaligned().run(*handles[: count + 1])
        else:
            usual(*handles)

    return gpu.kernel(name, run, scratch=scratch)


def _joining(
    call: Call, shares: int, is_dealt: bool, scratch: tuple[Spec, ...]
) -> tuple[tuple[Spec, ...], Run]:
    """The launch that joins the shares, and more scratch: for their numbers, and their results."""
    device, (batch, tokens, heads, width) = call.device, call.outputs[0].shape
    # A sequence's dealt shares are rounded up.
    rows, results = tokens * heads, batch + shares + 1 if is_dealt else batch * shares
    if is_dealt:
        scratch += (Spec(device, dtypes.int32, (batch + 1,)),)
    scratch += (Spec(device, dtypes.float32, (results * rows, partial_size(width))),)
    operands = gpu.operands(call, *scratch)
    sinks, firsts = inputs_of(call, operands).sinks, operands[-2] if is_dealt else None
    sinks = sinks and Strided(sinks, *_strides(inputs_of(call).sinks)[:3])
    given = operands[-1], firsts, operands[len(call.inputs)], sinks, heads, rows, shares
    groups = ceil_div(rows * width, COLUMNS * JOINERS), batch
    return scratch, gpu.launch(device, attention_shares, groups, JOINERS, *given, width=width)


def _pipeline(call: Call, plan: Plan, places: range, is_dealt: bool) -> Run:
    """Among the kernel's arguments, the operands are at ``places``."""
    device, cut, mask = call.device, plan.cut, len(call.inputs) - 1
    function, source = compiling.loaded(device, _source(call, plan, is_dealt))
    blocks = min(cut.tiles(call), device.info.compute_units)
    enqueue = launch.of_struct(function, source, (blocks, 1, 1))
    rows, keys = (cut.packed, cut.each, 1), (1, plan.run(call), 1)
    mapped = zip(planes.operands(call), (rows, keys, keys), strict=True)
    map_q, map_k, map_v = (hopper.mapper(x, _AXES, box) for x, box in mapped)
    map_mask = hopper.mapper(call.inputs[mask], _AXES, rows) if plan.staged else lambda _: b""
    (q, k, v), numbers, pack = places, _numbers(call, cut), _ARGUMENTS.pack
    # Any array fills the place of one that the call lacks.
    sinks, pages = (number or 0 for number in inputs_of(call, range(len(call.inputs)))[-2:])

    def run(*handles: Handle) -> None:
        maps = map_q(handles[q].ptr), map_k(handles[k].ptr), map_v(handles[v].ptr)
        inputs = handles[3].ptr, handles[mask].ptr, handles[sinks].ptr, handles[pages].ptr
        written = handles[mask + 1].ptr, handles[-1].ptr, handles[-2].ptr, card(device).arrivals.ptr
        enqueue(pack(*maps, map_mask(handles[mask].ptr), *inputs, *written, numbers))

    return on(device, run)


def _strides(spec: Spec | None) -> Shape:
    return (0, 0, 0, 0) if spec is None else broadcast_strides(spec, spec.shape)


def _numbers(call: Call, cut: Cut) -> bytes:
    """The arguments that are the same at each call."""
    (q, k, v), given, options = planes.operands(call), inputs_of(call), options_of(call)
    (_, heads, tokens, width), (pages, kv_heads, _, v_width) = q.shape, v.shape
    grouped, causal, (stacks, height) = heads // kv_heads, options.causal, cut.stacks(call)
    head_bytes = expected_keys(call) * (width + v_width) * k.itemsize
    cached = int(CACHED * call.device.info.cache) // head_bytes
    section = max(1, cached * causal) * (grouped // cut.packed)
    section = ceil_div(stacks, ceil_div(stacks, section))
    return _NUMBERS.pack(
        *(_strides(given.lengths)[0], *_strides(given.mask)[:3], _strides(given.sinks)[1]),
        *(options.softcap or options.scale, options.scale / (options.softcap or 1)),
        *(causal, heads, grouped, tokens, most_keys(given), options.window),
        *(*_strides(given.pages)[::3], pages - 1),
        *(cut.packed, cut.each, ceil_div(1 << 16, cut.packed)),
        *(stacks, height, section, cut.shares, q.shape[0], plans.SHORTEST_SHARE),
    )


def _source(call: Call, plan: Plan, is_dealt: bool) -> gpu.Source:
    (_, k, v, _, mask, sinks, pages), options = inputs_of(call), options_of(call)
    masks = [] if mask is None else [mask]
    element, v_width = planes.operands(call)[0].dtype, v.shape[3] // planes.halves(call)
    columns = ceil_div(v_width, 16) * 16
    scoring = hopper.product(plan.keys, element, "scores", "{0}, {1}, add, 1, 1, 0, 0")
    summing = hopper.product(
        columns, element, "summed", "{{{0}, {1}, {2}, {3}}}, {4}, add, 1, 1, 1"
    )
    shared, threads = plan.shared_bytes(call), (plan.cut.consumers + 1) * hopper.WARP_GROUP
    macros = {
        "ELEMENT": element,
        "IS_FLOAT16": int(element == dtypes.float16),
        "OUT": call.outputs[0].dtype,
        "PLANES": planes.count(call),
        "HALVES": planes.halves(call),
        "WIDTH": k.shape[3],
        "V_WIDTH": v_width,
        "KEYS": plan.keys,
        "RUN": plan.run(call),
        "PAGE_SIZE": 0 if pages is None else k.shape[2],
        "WINDOWED": int(options.window > 0),
        "CAPPED": int(options.softcap > 0),
        "SINKS": int(sinks is not None),
        "SINK": dtypes.float32 if sinks is None else sinks.dtype,
        "DEALT": plans.MOST_DEALT * is_dealt,
        "CONSUMERS": plan.cut.consumers,
        "QUERY_SLOTS": plan.query_slots,
        "SLOTS": plan.slots,
        "VALUE_SLOTS": plan.value_slots,
        "PARTIAL_SIZE": partial_size(v_width),
        "MASK": masks[0].dtype if masks else "bool",
        # The different lines of the mask that a thread's two rows have.
        "MASK_ROWS": sum(1 + varies_by_row(x) for x in masks),
        "ADDED": sum(x.dtype != dtypes.bool_ for x in masks),
        "STAGED": int(plan.staged),
        "SHARED_BYTES": shared,
        "ARGUMENT_BYTES": _ARGUMENTS.size,
        **dict(zip(("SCORING", "EACH_SCORE"), scoring, strict=True)),
        **dict(zip(("SUMMING", "EACH_SUM"), summing, strict=True)),
    }
    text = hopper.text(__package__, "attention.cu", macros)
    return gpu.Source("attention_pipeline", text, threads, 0, _ARGUMENTS.size, shared, shared, True)
