"""Quantised weights times a few tokens, at the speed of memory, with a norm and an epilogue.

A work-group has a run of the rows. A team of its work-items takes a few rows at each turn, and
each member has every ``lanes``-th block of those, so that a team's vector loads are contiguous.
A member asks for a batch of blocks at once, and for its next batch as soon as it has used them.

A single token is rounded to int8 by every group for itself, in shared memory, while its first
batch of weights is on the way. So a layer's product is one launch. Several tokens, or one that is
too long, are rounded by a kernel of their own, and copied to shared memory if they fit. The grid's
second axis then runs over the tokens.

With experts, each pair of a token and an expert is such a single token, with groups of its own.
The grid's axes are then swapped, so that pairs with the same expert meet in the cache.
"""

from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu import epilogues
from crosswire.gpu.common.joins import each_sum
from crosswire.gpu.quant import routes
from crosswire.gpu.quant.blocks import Block, block_of, compiled_for, prefetching
from crosswire.gpu.quant.layers import Norm, kernel_of, operands, sharing, sizes
from crosswire.gpu.quant.routes import Picks
from crosswire.gpu.quant.tokens import Rounded, Rounding, token_words
from crosswire.lang import Pointer, Team, Value
from crosswire.plugin import Call, Kernel, Spec, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.quant import BLOCK, Layout

GROUP = 512
"""With one group for each compute unit. It was set by 1B to 70B models on an H200."""
MOST_TOKENS = 4
"""That go through the weights together."""

# These were chosen by counting registers, not by timing.
BATCH_WORDS = 64
"""The registers that may hold weights in flight. Narrow sub-groups have half as many, and twice
the groups. An H200 needs some 32 KiB in flight for each multiprocessor, and Q4_K gets 72 KiB."""
MOST_SUMS = 8
"""Of a work-item, for all its rows and tokens. A team has a member to store each."""
LANES_WITHOUT_SHUFFLES = 32


class Turn(NamedTuple):
    """A team takes ``rows`` by ``tokens``, and a batch is ``depth`` blocks of each row a member."""

    lanes: int
    rows: int
    tokens: int
    depth: int
    gated: bool
    """The second half of a turn's rows lies in the second half of the matrix."""
    once: bool
    """No other group reads the same weights."""
    staged: bool = False
    """The rounded tokens fit in shared memory."""

    @property
    def outputs(self) -> int:
        """For each token."""
        return self.rows >> self.gated


def quant_streamed(
    x: Pointer,
    words: Pointer,
    norm: Norm,
    out: Pointer,
    rounded: Pointer | None,
    picks: Picks | None,
    tokens: Value,
    length: Value,
    share: Value,
    *,
    layout: Layout,
    turn: Turn,
) -> None:
    """``out`` is ``tokens`` by ``length``, and each group has ``share`` of its columns."""
    team, blocks, size = Team(turn.lanes), layout.cols // BLOCK, token_words(layout.cols)
    stride, batch = lang.group_size() // turn.lanes * turn.outputs, turn.lanes * turn.depth
    axis = int(picks is not None)
    top, first_token = lang.group_id(axis) * share, lang.group_id(1 - axis) * turn.tokens
    end, skips = min(top + share, length), lang.unrolled(0, batch, turn.lanes)
    lang.keep_resident(GROUP // lang.group_size())
    read = Pointer.stream if turn.once else Pointer.load

    def place(start: Any, skip: int) -> tuple[Any, int]:
        """A member's block, in two terms. Past the end of a row, its last block stands in."""
        if blocks % batch:
            return min(start + team.member + skip, blocks - 1), 0
        return start + team.member, skip

    def load(first: Any, start: Any, read: Any = read) -> list[list[Block]]:
        own = [min(first + i, end - 1) for i in range(turn.outputs)]
        rows = [words + row * layout.words for row in own + [i + length for i in own] * turn.gated]
        return [
            [block_of(row, layout, *place(start, j), read).loaded(read) for row in rows]
            for j in skips
        ]

    def after(first: Any, start: Any) -> tuple[Any, Any]:
        """The batch that follows one."""
        wraps = start + batch >= blocks
        return lang.where(wraps, first + stride, first), lang.where(wraps, 0, start + batch)

    # Weights go first where they can load while the kernel in front runs, and else the token does.
    own_first, early = top + team.number * turn.outputs, lang.target().has("early_start")
    packed = load(own_first, 0) if early and picks is None else []
    source, expert = (first_token, 0) if picks is None else picks.load(first_token)
    x += 0 if picks is None else source * layout.cols
    rounding = Rounding(x, norm.weight, layout.cols) if rounded is None else None
    if picks is not None:
        words += picks.checked(expert) * (length << turn.gated) * layout.words
    packed = packed or load(own_first, 0)
    memory: Any = lang.shared(dtypes.int32, turn.tokens * size) if turn.staged else None
    if rounding is not None:
        # Memory would be idle during the rounding. Any sooner, this would hold up the token.
        second = after(own_first, 0)
        if early and second[0] < end:
            load(*second, prefetching)
        rounding.finish(Rounded(memory, blocks), norm.eps)
        lang.barrier()
    elif memory is not None:
        own, count = rounded + source * size, (tokens - first_token) * size
        for word in range(4 * lang.local_id(), turn.tokens * size, 4 * lang.group_size()):
            (memory + word).start_copy(own + word, word < count)
        lang.await_copies()

    def token(t: Any) -> Rounded:
        if memory is not None:
            return Rounded(memory + min(t, turn.tokens - 1) * size, blocks)
        return Rounded(rounded + min(source + min(t, turn.tokens - 1), tokens - 1) * size, blocks)

    own_token, own_output = team.member // turn.outputs, team.member % turn.outputs
    factor = 1 if norm.weight is None else token(own_token).factor()[0]
    for base in lang.loop(top, end, stride, unroll=1):
        first = base + team.number * turn.outputs
        stores = (own_token < min(turn.tokens, tokens - first_token)) & (first + own_output < end)
        index = (first_token + own_token) * length + first + own_output
        others = epilogues.others_at(out, lang.where(stores, index, 0))
        sums = [[lang.cast(0, dtypes.float32)] * turn.rows for _ in range(turn.tokens)]
        for start in lang.loop(0, lang.where(first < end, blocks, 0), batch, unroll=1):
            for skip, column in zip(skips, packed, strict=True):
                inside = blocks % batch == 0 or start + team.member + skip < blocks
                for t in lang.unrolled(turn.tokens):
                    activations = token(t).load(*place(start, skip))
                    more = each_sum(sums[t], [activations.times(block) for block in column])
                    sums[t] = more if inside else sums[t]
            following = after(first, start)
            if following[0] < end:
                packed = load(*following)
        sums = team.reduce(sums, each_sum)
        halves = [
            _own(team, [x for line in sums for x in line[start : start + turn.outputs]]) * factor
            for start in range(0, turn.rows, turn.outputs)
        ]
        if stores:
            epilogues.plain(out)[index] = epilogues.finished(out, halves, others)


def _own(team: Team, values: list[Value]) -> Any:
    """The value that has this member's number."""
    own = values[0]
    for i in lang.unrolled(1, len(values)):
        own = lang.where(team.member == i, values[i], own)
    return own


def quant_round(x: Pointer, norm: Norm, rounded: Pointer, *, layout: Layout) -> None:
    cols, token = layout.cols, lang.group_id()
    target = Rounded(rounded + token * token_words(cols), cols // BLOCK)
    Rounding(x + token * cols, norm.weight, cols).finish(target, norm.eps)


def kernel(call: Call) -> Kernel:
    device, limits, how = call.device, gpu.limits(call.device), compiled_for(call)
    (tokens, length, _), size = sizes(call), token_words(how["layout"].cols)
    group, plenty = min(GROUP, limits.group), limits.sub_group >= 32
    picks, inputs = routes.picks(call), tokens // sharing(call)
    passes = tokens if picks else ceil_div(tokens, MOST_TOKENS)
    groups = max(1, limits.units * GROUP // group * (1 if plenty else 2) // passes)
    turn = _turn(call, ceil_div(tokens, passes), groups * group, BATCH_WORDS // (2 - plenty))
    share = ceil_div(length, groups * turn.outputs) * turn.outputs
    # Teams that span sub-groups join their sums in shared memory.
    slots = (MOST_SUMS + 4) * (group // limits.sub_group + group // turn.lanes)
    turn = turn._replace(staged=4 * (turn.tokens * size + slots) <= limits.shared_bytes)
    alone = turn.tokens == 1 and turn.staged
    scratch = () if alone else (Spec(device, dtypes.int32, (inputs, size)),)

    x, words, norm, out, *rest = operands(call, *scratch)
    rounded = None if alone else rest[0]
    args = x, words, norm, out, rounded, picks, tokens, length, share
    grid = (passes, ceil_div(length, share)) if picks else (ceil_div(length, share), passes)
    product = gpu.launch(device, quant_streamed, grid, group, *args, **how, turn=turn)
    if alone:
        return kernel_of(call, "streamed weights", product)
    rounding = gpu.launch(device, quant_round, inputs, group, x, norm, rounded, **how)
    return kernel_of(call, "rounded tokens, streamed weights", rounding, product, scratch=scratch)


def _turn(call: Call, tokens: int, items: int, registers: int) -> Turn:
    """The turn that has the most in flight, while each of ``items`` work-items still gets rows."""
    layout, sub_group = call.params["layout"], gpu.limits(call.device).sub_group
    blocks, coding, tokens = layout.cols // BLOCK, layout.coding, next_power_of_two(tokens)
    widest = LANES_WITHOUT_SHUFFLES if sub_group == 1 else sub_group
    lanes = max(MOST_SUMS, min(widest, next_power_of_two(blocks)))
    held = registers // next_power_of_two(coding.bits + 1 + (coding.span > BLOCK))
    each = ceil_div(blocks, lanes)
    depth, rows = ceil_div(each, ceil_div(each, held // 2)), 2
    while 2 * rows <= min(held // depth, MOST_SUMS // tokens, layout.rows * lanes // items):
        rows *= 2
    return Turn(
        lanes,
        rows,
        tokens,
        depth,
        sizes(call)[2],
        call.inputs[0].shape[0] <= tokens,
    )
