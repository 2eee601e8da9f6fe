"""Times GGUF files on ``cpu`` and in llama.cpp, in turns, and prints a Markdown table.

    pip install --no-binary llama-cpp-python llama-cpp-python
    python benchmarks/against_llama_cpp.py dense-Q4_K_M.gguf mixture-Q4_K_M.gguf

That install builds llama.cpp for this processor. Both sides get a float16 cache, the threads that
``CROSSWIRE_THREADS`` sets, and the same random prompts, which differ between sequences and rounds.
Generation is greedy, from prompts of one token. llama.cpp runs with and without flash attention,
and with one cache for all sequences or one for each. Its fastest way counts in each row.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Protocol

import llama_cpp
import numpy as np

import crosswire as cw
import crosswire_llama
from crosswire_llama.bench import WARM_UPS
from crosswire_llama.engine import TokenStream
from crosswire_llama.requests import Sampling

SETTLE_SECONDS = 0.2
"""A pause before each timing, in which the other side's threads stop spinning."""
CELLS = 256
"""llama.cpp gives each sequence a multiple of this many tokens."""


class Test(NamedTuple):
    """So many sequences each read a prompt, and then choose ``generated`` tokens."""

    name: str
    sequences: int
    prompt: int
    generated: int


class Side(Protocol):
    def run(self, prompts: list[list[int]], count: int) -> None: ...


class Crosswire:
    """Through the engine that serves requests."""

    def __init__(self, path: Path, context: int, sequences: int) -> None:
        self.engine = crosswire_llama.load(path, "cpu", context=context, parallel=sequences).engine

    def run(self, prompts: list[list[int]], count: int) -> None:
        replies = [TokenStream(self.engine, p, Sampling(max_tokens=count)) for p in prompts]
        TokenStream.start(*replies)
        if [len(list(reply)) for reply in replies] != [count] * len(prompts):
            raise RuntimeError("a reply ended early")


class LlamaCpp:
    """Through its C interface, below the sampler and the text handling that would cost it time."""

    def __init__(self, model: object, test: Test, flash: bool, unified: bool) -> None:
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = test.sequences * -(-(test.prompt + test.generated) // CELLS) * CELLS
        options.n_batch = max(options.n_batch, test.sequences * test.prompt)
        options.n_seq_max, options.kv_unified = test.sequences, unified
        options.n_threads = options.n_threads_batch = cw.device("cpu").info.compute_units
        options.flash_attn_type = int(flash)
        self.context = llama_cpp.llama_init_from_model(model, options)
        self.batch = llama_cpp.llama_batch_init(options.n_batch, 0, 1)
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def run(self, prompts: list[list[int]], count: int) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        fed, position = prompts, 0
        for _ in range(count):
            fed, position = self._next_tokens(fed, position), position + len(fed[0])

    def close(self) -> None:
        llama_cpp.llama_batch_free(self.batch)
        llama_cpp.llama_free(self.context)

    def _next_tokens(self, fed: list[list[int]], position: int) -> list[list[int]]:
        batch, length = self.batch, len(fed[0])
        batch.n_tokens = len(fed) * length
        for i, token in enumerate(itertools.chain(*fed)):
            sequence, step = divmod(i, length)
            batch.token[i], batch.pos[i], batch.logits[i] = (
                token,
                position + step,
                step == length - 1,
            )
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
        if status := llama_cpp.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode gave status {status}")
        logits = llama_cpp.llama_get_logits(self.context)
        return np.ctypeslib.as_array(logits, (len(fed), 1, self.vocabulary)).argmax(-1).tolist()


def rates(sides: Sequence[Side], test: Test, vocabulary: int, rounds: int) -> list[float]:
    """Each round runs every side once, so that a busy spell of the machine slows them alike."""
    rng = np.random.default_rng(test[1:])

    def prompts() -> list[list[int]]:
        return rng.integers(0, vocabulary, (test.sequences, test.prompt)).tolist()

    for _ in range(WARM_UPS):
        sides[0].run(prompts(), test.generated)
    for side in sides[1:]:
        side.run(prompts(), 1)
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        given = prompts()
        for side, seconds in zip(sides, times, strict=True):
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            side.run(given, test.generated)
            seconds.append(time.perf_counter() - start)
    tokens = test.sequences * max(test.prompt, test.generated)
    return [tokens / statistics.median(seconds) for seconds in times]


def rows(path: Path, tests: Sequence[Test], rounds: int) -> Iterator[str]:
    context = max(test.prompt + test.generated for test in tests)
    ours = Crosswire(path, context, max(test.sequences for test in tests))
    with closing(llama_cpp.Llama(str(path), n_ctx=context, verbose=False)) as theirs:
        for test in tests:
            ways = itertools.product((False, True), (False, True)[: min(test.sequences, 2)])
            peers = [LlamaCpp(theirs.model, test, *way) for way in ways]
            rate, *others = rates([ours, *peers], test, theirs.n_vocab(), rounds)
            for peer in peers:
                peer.close()
            work = f"{test.name} | {test.sequences} | {max(test.prompt, test.generated)}"
            figures = f"{rate:,.1f} | {max(others):,.1f} | {rate / max(others):.2f}×"
            yield f"| {path.stem} | {work} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="GGUF")
    add("--prompt-tokens", type=int, default=512, metavar="N", help="0 leaves that test out")
    add("--generate", type=int, default=128, metavar="N", help="tokens for each sequence")
    add("--parallel", type=int, nargs="*", default=[1, 16], metavar="N", help="sequences at once")
    add("--rounds", type=int, default=3, metavar="N", help="the median is shown")
    args = parser.parse_args()
    tests = [Test("prompt", 1, args.prompt_tokens, 1)] * (args.prompt_tokens != 0)
    tests += [Test("generation", sequences, 1, args.generate) for sequences in args.parallel]
    if not tests or min(args.rounds, *[min(test[1:]) for test in tests]) < 1:
        parser.error("each count must be 1 or more")
    info = cw.device("cpu").info
    print(
        f"Tokens a second on {info.name}, with {info.compute_units} threads: the median of "
        f"{args.rounds} rounds, against llama-cpp-python {llama_cpp.__version__}.\n"
    )
    print("| Model | Test | Sequences | Tokens | Crosswire | llama.cpp | Speed-up |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for path in args.models:
        for row in rows(path, tests, args.rounds):
            print(row, flush=True)


if __name__ == "__main__":
    main()
