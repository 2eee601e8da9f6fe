"""Attention: on tensor cores for many rows of 16-bit floats, and in plain arithmetic otherwise."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from crosswire.plugin import Answer, Call, DType, Handle, Kernel, Spec, Unsupported, cgen, dtypes
from crosswire.plugin.layout import Loops, broadcast_strides, ceil_div, next_power_of_two
from crosswire_cuda.card import card
from crosswire_cuda.compile import function, generation, source
from crosswire_cuda.launch import Constant, Run, launcher
from crosswire_cuda.loops import ACCESS_BYTES, WARP, index_dtype, packed

BLOCK = 256
PIECE = 8
"""The neighbouring elements of a key that one thread holds."""
MOST_ROWS = 4
ROW_BYTES = 4096
"""The most that a block's rows may take, since each warp leaves a copy in shared memory."""
KEY_BYTES = 64
"""What a thread loads of the keys at each step, and as much of the values."""
STEPS_ALONE = 2
"""Up to here, joining the results of several blocks takes longer than the steps that it saves."""
PREFETCHED = 4

THIN_ROWS, THIN_COLUMNS = 8, 64
TILE = 64
"""The rows, and the keys, that a block multiplies at a time on tensor cores."""
WIDEST_TILE = 128
FIRST_WITH_TILES = 80
_HALVES = {dtypes.float16: "f16", dtypes.bfloat16: "bf16"}


class _Problem(NamedTuple):
    """A call, with its query heads grouped by the head of the keys that they use."""

    call: Call
    heads: int
    """Of the keys, in the whole batch."""
    group: int
    rows: int
    """Of queries, for each of those heads."""
    real: DType

    def blocks(self, rows: int) -> int:
        return self.heads * ceil_div(self.rows, rows)

    def launcher(
        self,
        name: str,
        rows: int,
        grid: int,
        block: int,
        more: int,
        shared: int,
        **defines: int | str,
    ) -> Run:
        """The launch of a kernel that takes ``rows`` rows a block, and ``more`` extra operands."""
        call, tiles = self.call, ceil_div(self.rows, rows)
        q, k, v, _, *masks = call.inputs
        mask, out = masks[0].dtype if masks else dtypes.bool_, call.outputs[0].dtype
        code = function(
            call.device,
            source(f"{name}.cu"),
            name,
            contract=True,
            follows=True,
            INDEX=cgen.ctype(index_dtype(call)),
            REAL=cgen.ctype(out),
            GROUP=self.group,
            WIDTH=q.shape[3],
            V_WIDTH=v.shape[3],
            CAUSAL=call.params["causal"],
            HAS_MASK=bool(masks),
            ROWS=rows,
            BLOCK=block,
            **cgen.accessors(Q=q.dtype, KV=k.dtype, MASK=mask, OUT=out),
            **defines,
        )
        constants = self._constants(tiles)
        run = launcher(code, (self.heads * tiles, grid), block, 6 + more, *constants, shared=shared)
        return run if masks else lambda q, k, v, lengths, *rest: run(q, k, v, lengths, q, *rest)

    def _constants(self, tiles: int) -> tuple[Constant, ...]:
        call, index = self.call, index_dtype(self.call)
        (batch, _, tokens, _), (_, kv_heads, keys, _) = call.inputs[0].shape, call.inputs[1].shape
        q, k, v, lengths, *masks = (broadcast_strides(x, x.shape) for x in call.inputs)
        mask = masks[0] if masks else (0,) * 4
        walks = (q, self.group), (k, 1), (v, 1), (mask, self.group), (lengths, 1)
        heads = Loops((batch, kv_heads), tuple((s[0], s[1] * each) for s, each in walks))
        sizes = tokens, keys, tiles, kv_heads, *q[1:3], k[2], v[2], *mask[1:]
        scale = dtypes.widened(call.outputs[0].dtype).type(call.params["scale"])
        return scale, np.array(sizes, index), packed(heads, index)


class _Split(NamedTuple):
    """A kernel of ``attention_split.cuh``."""

    name: str
    rows: int
    step: int
    padded: int
    defines: dict[str, int | str]

    def sharers(self, problem: _Problem) -> int:
        units, keys = problem.call.device.info.compute_units, problem.call.inputs[1].shape[2]
        return max(1, min(ceil_div(keys, self.step), units // problem.blocks(self.rows)))

    def scratch_bytes(self, problem: _Problem) -> int:
        sharers = self.sharers(problem)
        parts = problem.blocks(self.rows) * sharers * self.rows * (sharers > 1)
        return parts * (self.padded * problem.real.itemsize + ACCESS_BYTES)

    def launcher(self, problem: _Problem) -> Run:
        sharers, device = self.sharers(problem), problem.call.device
        run = problem.launcher(
            self.name,
            self.rows,
            sharers,
            BLOCK,
            2,
            0,
            STEP=self.step,
            PADDED=self.padded,
            SPLIT=sharers > 1,
            STEPS_ALONE=STEPS_ALONE,
            PREFETCHED=PREFETCHED,
            **self.defines,
        )
        return lambda *handles: run(*handles, card(device).arrivals)


def kernel(call: Call) -> Answer:
    q, k, v = call.inputs[:3]
    group, real = q.shape[1] // k.shape[1], dtypes.widened(call.outputs[0].dtype)
    problem = _Problem(call, k.shape[0] * k.shape[1], group, group * q.shape[2], real)
    if max(q.shape[3], v.shape[3]) * real.itemsize > ROW_BYTES:
        return Unsupported(f"its heads are over {ROW_BYTES // real.itemsize} wide")
    in_packs = all(
        n % PIECE == 0 for x in (q, k, v) for n in (x.shape[3], *broadcast_strides(x, x.shape)[:3])
    )
    split: _Split | None = _plain(problem, in_packs)
    if in_packs and _suits_tensor_cores(q, k, v):
        few = problem.rows <= THIN_ROWS or problem.blocks(THIN_ROWS) <= q.device.info.compute_units
        if not few:
            split = None
        elif q.shape[3] % THIN_COLUMNS == 0:
            rows, half = min(problem.rows, THIN_ROWS), f'"{_HALVES[q.dtype]}"'
            split = _Split("attention_thin", rows, BLOCK // WARP * 16, q.shape[3], {"HALF": half})
    usual, general = (
        split.launcher(problem) if split else _on_tiles(problem),
        _plain(problem, False),
    )
    unaligned = cache(partial(general.launcher, problem))

    def run(q: Handle, k: Handle, v: Handle, *rest: Handle) -> None:
        (unaligned() if (q.ptr | k.ptr | v.ptr) % ACCESS_BYTES else usual)(q, k, v, *rest)

    nbytes = max(1, *(s.scratch_bytes(problem) for s in (split, general) if s))
    name = split.name if split else "attention_tiles"
    return Kernel(run, name, capturable=True, scratch=(Spec(q.device, dtypes.uint8, (nbytes,)),))


def _plain(problem: _Problem, in_packs: bool) -> _Split:
    _, k, v = problem.call.inputs[:3]
    width = max(k.shape[3], v.shape[3])
    lanes = min(WARP, next_power_of_two(ceil_div(width, PIECE)))
    pieces = ceil_div(width, lanes * PIECE)
    rows = min(problem.rows, max(1, MOST_ROWS * 4 // (pieces * problem.real.itemsize)))
    keys = max(1, KEY_BYTES // (pieces * PIECE * k.dtype.itemsize))
    defines: dict[str, int | str]
    defines = {"LANES": lanes, "PIECES": pieces, "PIECE": PIECE, "KEYS": keys, "IN_PACKS": in_packs}
    return _Split("attention", rows, BLOCK // lanes * keys, lanes * pieces * PIECE, defines)


def _suits_tensor_cores(q: Spec, k: Spec, v: Spec) -> bool:
    return (
        generation(q.device) >= FIRST_WITH_TILES
        and q.dtype == k.dtype in _HALVES
        and q.shape[3] == v.shape[3] <= WIDEST_TILE
        and q.shape[3] % 16 == 0
    )


def _on_tiles(problem: _Problem) -> Run:
    q = problem.call.inputs[0]
    shared = 4 * TILE * (q.shape[3] + PIECE) * q.dtype.itemsize
    half = f'"{_HALVES[q.dtype]}"'
    return problem.launcher("attention_tiles", TILE, 1, 2 * TILE, 1, shared, KEYS=TILE, HALF=half)
