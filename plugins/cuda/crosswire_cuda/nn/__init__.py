"""Attention: on tensor cores for 16-bit floats, and in plain arithmetic otherwise."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.launches import Run
from crosswire.plugin import Answer, Call, Handle, Kernel, Spec, Unsupported, dtypes
from crosswire.plugin.layout import Loops, broadcast_strides, ceil_div, next_power_of_two
from crosswire_cuda.common.loops import ACCESS_BYTES, WARP, index_dtype, packed
from crosswire_cuda.device.card import card
from crosswire_cuda.device.compile import AMPERE, function, generation, source
from crosswire_cuda.device.launch import Constant, launcher

BLOCK = 256
PIECE = 8
"""The neighbouring elements of a key that one thread holds."""
ROW_BYTES = 4096
"""The most that a block's rows may take, since each warp leaves a copy in shared memory."""
KEY_BYTES = 64
"""What a thread loads of the keys at each step, and as much of the values."""
STEPS_ALONE = 2
"""Up to here, joining the results of several blocks takes longer than the steps that it saves."""
PREFETCHED = 4
"""The steps whose keys a block asks for while the kernel in front of it still runs."""

FRAGMENT = 16
"""The side of the matrices that tensor cores multiply."""
THIN_ROWS, THIN_COLUMNS = 8, 64
"""``attention_thin.cu`` takes up to so many rows, of a multiple of so many columns."""
TILE = 64
"""The rows, and the keys, that a block multiplies at a time on tensor cores."""
WIDEST_TILE = 128
STAGED_TILES = 4
"""Of keys and of values, for two turns."""
_HALVES = {dtypes.float16: '"f16"', dtypes.bfloat16: '"bf16"'}


class _Problem:
    """A call, with its query heads grouped by the head of the keys that they use."""

    def __init__(self, call: Call) -> None:
        self.call, self.device = call, call.device
        self.q, self.k, self.v = call.inputs[:3]
        self.real = dtypes.widened(call.outputs[0].dtype)
        self.group = self.q.shape[1] // self.k.shape[1]
        self.rows = self.group * self.q.shape[2]
        """Of queries, for each head of the keys."""

    def blocks(self, rows: int) -> int:
        return self.k.shape[0] * self.k.shape[1] * ceil_div(self.rows, rows)

    def launcher(
        self, name: str, rows: int, sharers: int, block: int, shared: int, **defines: int | str
    ) -> Run:
        """The launch of a kernel that takes ``rows`` rows a block."""
        call, masks = self.call, self.call.inputs[4:]
        mask, out = masks[0].dtype if masks else dtypes.bool_, call.outputs[0].dtype
        code = function(
            self.device,
            source(f"nn/{name}.cu"),
            name,
            contract=True,
            follows=True,
            INDEX=cgen.ctype(index_dtype(call)),
            REAL=cgen.ctype(out),
            GROUP=self.group,
            WIDTH=self.q.shape[3],
            V_WIDTH=self.v.shape[3],
            CAUSAL=call.params["causal"],
            HAS_MASK=bool(masks),
            ROWS=rows,
            BLOCK=block,
            **cgen.accessors(Q=self.q.dtype, KV=self.k.dtype, MASK=mask, OUT=out),
            **defines,
        )
        grid, constants = (self.blocks(rows), sharers), self._constants(rows)
        launch = launcher(code, grid, block, 8, *constants, shared=shared)
        # Without a mask the lengths stand in for it, and are not read as one.
        return lambda *handles: launch(
            *handles[:4], handles[-3], *handles[-2:], card(self.device).arrivals
        )

    def _constants(self, rows: int) -> tuple[Constant, ...]:
        index, (batch, kv_heads, keys, _) = index_dtype(self.call), self.k.shape
        q, k, v, lengths, *masks = (broadcast_strides(x, x.shape) for x in self.call.inputs)
        mask = masks[0] if masks else (0,) * 4
        walks = (q, self.group), (k, 1), (v, 1), (mask, self.group), (lengths, 1)
        heads = Loops((batch, kv_heads), tuple((s[0], s[1] * each) for s, each in walks))
        counts = self.q.shape[2], keys, ceil_div(self.rows, rows), kv_heads
        sizes = np.array((*counts, *q[1:3], k[2], v[2], *mask[1:]), index)
        return self.real.type(self.call.params["scale"]), sizes, packed(heads, index)


class _Split(NamedTuple):
    """The shape of a kernel that includes ``attention_split.cuh``."""

    problem: _Problem
    name: str
    rows: int
    step: int
    padded: int
    defines: Mapping[str, int | str]

    @property
    def sharers(self) -> int:
        problem = self.problem
        filling = problem.device.info.compute_units // problem.blocks(self.rows)
        return max(1, min(ceil_div(problem.k.shape[2], self.step), filling))

    @property
    def scratch_bytes(self) -> int:
        parts = self.problem.blocks(self.rows) * self.rows * self.sharers * (self.sharers > 1)
        return parts * (self.padded * self.problem.real.itemsize + ACCESS_BYTES)

    def launcher(self) -> Run:
        sizes = {
            "STEP": self.step,
            "PADDED": self.padded,
            "STEPS_ALONE": STEPS_ALONE,
            "PREFETCHED": PREFETCHED,
        }
        return self.problem.launcher(
            self.name, self.rows, self.sharers, BLOCK, 0, **sizes, **self.defines
        )


def kernel(call: Call) -> Answer:
    if call.op.name != "attention":
        return None
    problem, widths = _Problem(call), [x.shape[3] for x in call.inputs[:3]]
    if max(widths) * problem.real.itemsize > ROW_BYTES:
        return Unsupported(f"its heads are over {ROW_BYTES // problem.real.itemsize} wide")
    strides = [n for x in call.inputs[:3] for n in broadcast_strides(x, x.shape)[:3]]
    in_packs = all(n % PIECE == 0 for n in widths + strides)
    split, general = _split(problem, in_packs), _plain(problem, in_packs=False)
    usual = split.launcher() if split else _on_tiles(problem)
    unaligned = cache(general.launcher)  # Compiled only if such a view comes.

    def run(q: Handle, k: Handle, v: Handle, *rest: Handle) -> None:
        (unaligned() if (q.ptr | k.ptr | v.ptr) % ACCESS_BYTES else usual)(q, k, v, *rest)

    nbytes = max(split.scratch_bytes if split else 0, general.scratch_bytes, 1)
    parts = Spec(call.device, dtypes.uint8, (nbytes,))
    name = split.name if split else "attention_tiles"
    return Kernel(run, name, capturable=True, scratch=(parts,))


def _split(problem: _Problem, in_packs: bool) -> _Split | None:
    """None where tiles are better: the call suits tensor cores, and has rows for the whole card."""
    q, width = problem.q, problem.q.shape[3]
    if not (
        in_packs
        and generation(problem.device) >= AMPERE
        and q.dtype == problem.k.dtype in _HALVES
        and width == problem.v.shape[3] <= WIDEST_TILE
        and width % FRAGMENT == 0
    ):
        return _plain(problem, in_packs)
    if problem.rows > THIN_ROWS and problem.blocks(THIN_ROWS) > problem.device.info.compute_units:
        return None
    if width % THIN_COLUMNS:
        return _plain(problem, in_packs)
    rows, step = min(problem.rows, THIN_ROWS), BLOCK // WARP * FRAGMENT
    return _Split(problem, "attention_thin", rows, step, width, {"HALF": _HALVES[q.dtype]})


def _plain(problem: _Problem, in_packs: bool) -> _Split:
    width = max(problem.k.shape[3], problem.v.shape[3])
    lanes = min(WARP, next_power_of_two(ceil_div(width, PIECE)))
    pieces = ceil_div(width, lanes * PIECE)
    rows = min(problem.rows, ROW_BYTES // (WARP * pieces * PIECE * problem.real.itemsize))
    keys = max(1, KEY_BYTES // (pieces * PIECE * problem.k.dtype.itemsize))
    sizes = {"LANES": lanes, "PIECES": pieces, "PIECE": PIECE, "KEYS": keys, "IN_PACKS": in_packs}
    return _Split(problem, "attention", rows, BLOCK // lanes * keys, lanes * pieces * PIECE, sizes)


def _on_tiles(problem: _Problem) -> Run:
    q, block = problem.q, TILE // FRAGMENT * WARP
    shared = STAGED_TILES * TILE * (q.shape[3] * q.dtype.itemsize + ACCESS_BYTES)
    half = _HALVES[q.dtype]
    return problem.launcher("attention_tiles", TILE, 1, block, shared, KEYS=TILE, HALF=half)
