"""Launches an attention kernel over the tiles of a call, with what joins its partial results."""

from collections.abc import Callable
from functools import cache
from typing import Any

from crosswire import gpu
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.launching import ARRIVALS
from crosswire.gpu.nn.heads import (
    KEYS_ALONE,
    STEPS_ALONE,
    Arguments,
    Strided,
    Table,
    Tile,
    Variant,
    attention_join,
)
from crosswire.gpu.nn.softmax import partial_size
from crosswire.kernels.divisors import divisor
from crosswire.kernels.launches import Run, in_turn
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Handle, Kernel, Spec, dtypes
from crosswire.plugin.attention import inputs_of, most_keys, most_seen, options_of
from crosswire.plugin.layout import broadcast_strides, ceil_div
from crosswire.plugin.lengths import typical

DEALT = 2
"""The groups that are dealt out, for each that fills the device. Shares are rounded down."""
AMPLE = 8
"""With so many groups for each tile, even shares are enough, and they start sooner."""


def rows_of(call: Call) -> int:
    """The queries that attend to each head of the keys."""
    q, k = call.inputs[:2]
    return q.shape[1] // k.shape[1] * q.shape[2]


def typical_rows(call: Call) -> int:
    """`rows_of`, for the choice of a kernel."""
    tokens = call.inputs[0].shape[2]
    return rows_of(call) // tokens * typical(tokens)


def tiles_of(call: Call, rows: int, columns: int) -> int:
    batch, (_, kv_heads, _, v_width) = call.inputs[0].shape[0], call.inputs[2].shape
    return batch * kv_heads * ceil_div(rows_of(call), rows) * ceil_div(v_width, columns)


def has_own_lengths(call: Call) -> bool:
    """Whether there are several sequences, which may differ in their lengths."""
    lengths = call.inputs[3]
    return bool(broadcast_strides(lengths, lengths.shape)[0])


def over_tiles(
    call: Call,
    function: Callable[..., None],
    tile: Tile,
    group: int,
    *,
    wanted: int,
    vector: int,
    **constants: Any,
) -> Kernel:
    """``wanted`` groups fill the device, and the kernel loads ``vector`` elements at a time."""
    device, (q, k, v, *_), index = call.device, call.inputs, index_dtype(call)
    specs, options, batch = inputs_of(call), options_of(call), q.shape[0]
    tiles = tiles_of(call, tile.rows, tile.columns)
    steps = ceil_div(most_seen(specs, options, q.shape[2]), tile.keys)
    # One sequence's tiles may share all the groups, if the others turn out to be short.
    each, places = tiles // batch, min(batch * steps, DEALT * wanted // (tiles // batch))
    is_dealt = has_own_lengths(call) and places > 2 and steps * tile.keys > KEYS_ALONE
    is_dealt &= batch * steps < 2**30 and wanted < AMPLE * tiles
    if is_dealt:
        sharers, grid, results = places, (each * (places + batch), 1), each * places
    else:
        sharers = max(1, min(steps, wanted // tiles)) if steps > STEPS_ALONE else 1
        grid, results = (tiles, sharers), tiles * sharers
    real = dtypes.widened(call.outputs[0].dtype)
    parts = Spec(device, real, (results * tile.rows, partial_size(tile.columns)))
    scratch = (parts,) if sharers > 1 else ()
    given = _arguments(call, sharers, batch + sharers * is_dealt, scratch)

    @cache
    def launches(in_vectors: bool) -> Run:
        sizes, page_size = (q.shape[1] // k.shape[1], q.shape[3], v.shape[3]), k.shape[2]
        page_size *= specs.pages is not None
        variant = Variant(*sizes, options.causal, page_size, is_dealt, in_vectors)
        how: dict[str, Any] = {"index": index, "contract": True, "variant": variant, "tile": tile}
        runs = [gpu.launch(device, function, grid, group, given, **how, **constants)]
        if scratch and given.arrivals is None:
            runs.append(gpu.launch(device, attention_join, grid[0], group, given, **how))
        return in_turn(runs)

    spans = [n for x in (q, k, v) for n in (*broadcast_strides(x, x.shape)[:3], x.shape[3])]
    usual = launches(all(n % vector == 0 for n in spans))
    out, address = len(call.inputs) - 3, device.runtime.address  # type: ignore[attr-defined]

    def run(q: Handle, k: Handle, v: Handle, *rest: Handle) -> None:
        # A test in the kernel would part its loads. The other one is compiled if such a view comes.
        unaligned = address(q) | address(k) | address(v) | address(rest[out])
        (launches(False) if unaligned % VECTOR_BYTES else usual)(q, k, v, *rest)

    name = function.__name__.replace("_", " ").replace(" ", ", ", 1) + ", split keys" * (
        sharers > 1
    )
    return gpu.kernel(name, run, scratch=scratch)


def _arguments(call: Call, sharers: int, places: int, scratch: tuple[Spec, ...]) -> Arguments:
    operands, index = gpu.operands(call, *scratch), index_dtype(call)
    specs, options, real = inputs_of(call), options_of(call), dtypes.widened(call.outputs[0].dtype)
    strides = [broadcast_strides(x, x.shape) for x in call.inputs]
    found = inputs_of(call, [Strided(operands[i], *own[:3]) for i, own in enumerate(strides)])
    last = inputs_of(call, [own[3] for own in strides])
    table, has_fence = None, gpu.limits(call.device).target.has("fence")
    if specs.pages is not None:
        bounds = specs.pages.shape[3] - 1, specs.k.shape[0] - 1
        table = Table(found.pages.data, found.pages.batch_stride, last.pages, *bounds)
    return Arguments(
        *found[:4],
        mask=found.mask,
        mask_key_stride=last.mask,
        sinks=found.sinks,
        table=table,
        out=operands[len(call.inputs)],
        parts=operands[-1] if scratch else None,
        arrivals=ARRIVALS if scratch and has_fence else None,
        scale=real.type(options.scale),
        softcap=real.type(options.softcap) if options.softcap else None,
        window=options.window or None,
        tokens=specs.q.shape[2],
        keys=most_keys(specs),
        sharers=sharers,
        kv_heads=divisor(specs.k.shape[1], index),
        places=divisor(places, index),
    )
