"""Launches an attention kernel over the tiles of a call, with what joins its partial results."""

from collections.abc import Callable
from functools import cache
from typing import Any

from crosswire import gpu
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.launching import ARRIVALS
from crosswire.gpu.nn.heads import STEPS_ALONE, Arguments, Strided, Tile, Variant, attention_join
from crosswire.gpu.nn.softmax import partial_size
from crosswire.kernels.divisors import divisor
from crosswire.kernels.launches import Run, in_turn
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Handle, Kernel, Spec, dtypes
from crosswire.plugin.layout import broadcast_strides, ceil_div


def rows_of(call: Call) -> int:
    """The queries that attend to each head of the keys."""
    q, k = call.inputs[:2]
    return q.shape[1] // k.shape[1] * q.shape[2]


def tiles_of(call: Call, rows: int, columns: int) -> int:
    batch, kv_heads, _, v_width = call.inputs[2].shape
    return batch * kv_heads * ceil_div(rows_of(call), rows) * ceil_div(v_width, columns)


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
    tiles, steps = tiles_of(call, tile.rows, tile.columns), ceil_div(k.shape[2], tile.keys)
    sharers = max(1, min(steps, wanted // tiles)) if steps > STEPS_ALONE else 1
    real = dtypes.widened(call.outputs[0].dtype)
    parts = Spec(device, real, (tiles * tile.rows * sharers, partial_size(tile.columns)))
    scratch = (parts,) if sharers > 1 else ()
    given = _arguments(call, sharers, scratch)

    @cache
    def launches(in_vectors: bool) -> Run:
        widths = q.shape[3], v.shape[3]
        variant = Variant(q.shape[1] // k.shape[1], *widths, call.params["causal"], in_vectors)
        how: dict[str, Any] = {"index": index, "contract": True, "variant": variant, "tile": tile}
        runs = [gpu.launch(device, function, (tiles, sharers), group, given, **how, **constants)]
        if scratch and given.arrivals is None:
            runs.append(gpu.launch(device, attention_join, tiles, group, given, **how))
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


def _arguments(call: Call, sharers: int, scratch: tuple[Spec, ...]) -> Arguments:
    operands, index = gpu.operands(call, *scratch), index_dtype(call)
    strides = [broadcast_strides(x, x.shape) for x in call.inputs]
    q, k, v, lengths, *masks = [Strided(operands[i], *own[:3]) for i, own in enumerate(strides)]
    batch, kv_heads, keys, _ = call.inputs[1].shape
    has_fence = gpu.limits(call.device).target.has("fence")
    return Arguments(
        *(q, k, v, lengths),
        mask=masks[0] if masks else None,
        mask_key_stride=strides[4][3] if masks else None,
        out=operands[len(call.inputs)],
        parts=operands[-1] if scratch else None,
        arrivals=ARRIVALS if scratch and has_fence else None,
        scale=dtypes.widened(call.outputs[0].dtype).type(call.params["scale"]),
        tokens=call.inputs[0].shape[2],
        keys=keys,
        sharers=sharers,
        kv_heads=divisor(kv_heads, index),
        batch=divisor(batch, index),
    )
