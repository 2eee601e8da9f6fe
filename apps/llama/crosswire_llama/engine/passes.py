"""Runs the network and the sampler on a batch of chunks, for several steps without the host.

Batches are padded to a few shapes. Each shape has its own trace and its own arrays on the device,
which the host overwrites, so a GPU replays one captured graph for it. The network and the sampler
are traced apart, so that a new mix of sampling settings never traces the network again.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

import crosswire as cw
from crosswire_llama.batch import PAGE, Batch, Chunk, pages_for
from crosswire_llama.engine.sampling import Draw, Sampler, scored
from crosswire_llama.network import Network
from crosswire_llama.requests import MOST_ALTERNATIVES, Sampling, Token

LONGEST_CHUNK = 512
"""The most tokens in one row of a batch."""
MOST_STEPS = 128
"""The most decoding steps between two reads of their tokens."""
KEPT_SAMPLERS = 96
"""The most traces of the sampler, over all numbers of rows and mixes of settings."""
NO_DRAW = Draw(Sampling(), (0, 0), 0, {}, None)
"""For a row whose token nobody reads."""

_plain_token = cache(Token)
"""A new tuple for every token would keep the garbage collector busy."""


def padded(count: int) -> int:
    """The next of 1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, and the multiples of 64."""
    power = 1 << (count - 1).bit_length()
    return count + -count % (min(power // 4, PAGE) if power > 16 else power)


class _Rows:
    """The arrays that the network and the sampler share, for one number of rows."""

    def __init__(self, network: Network, rows: int) -> None:
        zeros = partial(cw.zeros, device=network.device)
        self.hidden = zeros((rows, network.config.width), dtype=cw.float32)
        """The last layer's result for each row's last token."""
        self.tokens = zeros((rows, 1), dtype=cw.int32)
        """The latest picks, which a decoding step reads."""


class _Forward:
    """The network, for one shape of batch."""

    def __init__(
        self,
        network: Network,
        rows_of: Callable[[int], _Rows],
        entries: int,
        shape: tuple[int, int],
    ) -> None:
        self._shape, self._device = shape, network.device
        rows = rows_of(shape[0])
        tokens, *others = Batch.of([], network.device, shape, entries).arrays()
        self._arrays = arrays = [rows.tokens if shape[1] == 1 else tokens, *others]

        def step() -> None:
            batch = Batch(*arrays)
            hidden = network.hidden(batch)
            if shape[1] > 1:
                hidden = cw.take_along_axis(hidden, batch.counts[:, None, None] - 1, axis=1)
            rows.hidden[...] = hidden[:, 0]
            batch.starts[...] += batch.counts

        self.step = cw.jit(step, static=True)

    def load(self, chunks: Sequence[Chunk], steps: int) -> None:
        reach = max(chunk.start for chunk in chunks) + self._shape[1] * steps
        entries = max(pages_for(reach), *(len(chunk.pages) for chunk in chunks))
        fresh = Batch.of(chunks, self._device, self._shape, entries)
        for kept, array in zip(self._arrays, fresh.arrays(), strict=True):
            kept[..., : array.shape[-1]] = array


class _Picker:
    """The output matrix and a sampler, for one number of rows. It keeps each step's picks."""

    def __init__(
        self, network: Network, rows_of: Callable[[int], _Rows], count: int, sampler: Sampler
    ) -> None:
        self._sampler, self._count, self._network = sampler, count, network
        rows, zeros = rows_of(count), partial(cw.zeros, device=network.device)
        columns = 1 + sampler.scores * min(MOST_ALTERNATIVES, network.config.vocabulary)
        self._tokens = tokens = zeros((MOST_STEPS, count, columns), dtype=cw.int32)
        self._logprobs = logprobs = zeros(tokens.shape, dtype=cw.float32)
        self._done = done = zeros(1, dtype=cw.int32)
        self._settings = settings = self._uploaded([])

        def step() -> None:
            logits = network.logits(rows.hidden)
            picked = sampler.pick(logits, settings, done)
            if sampler.scores:
                tokens[done], logprobs[done] = scored(logits, picked)
            else:
                tokens[done] = picked[:, None]
            rows.tokens[...] = picked[:, None]
            done[...] += 1

        self.step = cw.jit(step, static=True)

    def load(self, draws: Sequence[Draw]) -> None:
        self._done[...] = 0
        for name, array in self._uploaded(draws).items():
            self._settings[name][...] = array

    def read(self, draws: Sequence[Draw], steps: int) -> list[list[Token]]:
        tokens = cw.to_numpy(self._tokens[:steps]).swapaxes(0, 1)
        picks = [[*map(_plain_token, row)] for row in tokens[: len(draws), :, 0].tolist()]
        if self._sampler.scores:
            logprobs = cw.to_numpy(self._logprobs[:steps]).swapaxes(0, 1)
            for row, draw in enumerate(draws):
                if (count := draw.sampling.logprobs) is not None:
                    picks[row] = [
                        Token(ids[0], values[0], [*zip(ids, values, strict=True)][1 : 1 + count])
                        for ids, values in zip(
                            tokens[row].tolist(), logprobs[row].tolist(), strict=True
                        )
                    ]
        return picks

    def _uploaded(self, draws: Sequence[Draw]) -> dict[str, cw.Array]:
        draws = [*draws, *[NO_DRAW] * (self._count - len(draws))]
        arrays = self._sampler.settings(draws, self._network.config.vocabulary)
        return {name: cw.asarray(x, device=self._network.device) for name, x in arrays.items()}


class Passes:
    """The traces of one network, for sequences of up to ``context`` tokens."""

    def __init__(self, network: Network, context: int) -> None:
        self._vocabulary = network.config.vocabulary
        rows_of = cache(partial(_Rows, network))
        # A chunk's padding, and the steps that run ahead of a sequence's end, pass the context.
        entries = pages_for(context + max(PAGE, MOST_STEPS))
        self._forward = cache(partial(_Forward, network, rows_of, entries))
        self._picker = lru_cache(KEPT_SAMPLERS)(partial(_Picker, network, rows_of))

    def start(
        self, chunks: Sequence[Chunk], draws: Sequence[Draw], steps: int = 1
    ) -> Callable[[], list[list[Token]]]:
        """Queue the work, and return a function that waits for each row's tokens.

        There is a draw for each chunk, or none at all. With several ``steps``, each chunk is one
        token, and each step reads the picks of the one before. Several chunks have at most a page
        of tokens each.
        """
        rows, length = padded(len(chunks)), padded(max(len(chunk.tokens) for chunk in chunks))
        forward = self._forward((rows, PAGE if rows > 1 and length > 1 else length))
        forward.load(chunks, steps)
        if not draws:
            forward.step()
            return list
        picker = self._picker(rows, Sampler.of(draws, self._vocabulary))
        picker.load(draws)
        for _ in range(steps):
            forward.step()
            picker.step()
        return partial(picker.read, draws, steps)
