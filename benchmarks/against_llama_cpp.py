"""Times GGUF files on ``cpu`` and in llama.cpp, in turns, and prints a Markdown table.

    pip install --no-binary llama-cpp-python llama-cpp-python
    python benchmarks/against_llama_cpp.py model-Q4_K_M.gguf model-Q8_0.gguf

That install builds llama.cpp for this processor. Both sides get the same tokens, a float16 cache
and the threads that ``CROSSWIRE_THREADS`` sets. llama.cpp runs with and without flash attention,
and the faster of the two counts in each row.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import llama_cpp
import numpy as np

import crosswire as cw
from crosswire_llama import bench, sources
from crosswire_llama.model import Llama
from crosswire_llama.sampling import Generator, Sampler

SETTLE_SECONDS = 0.2
"""A pause before each timing, in which the other side's threads stop spinning."""


class Crosswire:
    def __init__(self, path: Path, context: int) -> None:
        checkpoint, _ = sources.read(str(path))
        self.model = Llama(checkpoint, [cw.device("cpu")] * checkpoint.config.layers, context)
        self.generator = Generator(self.model, Sampler())

    def prompt(self, tokens: Sequence[int]) -> None:
        self.model.rewind()
        cw.synchronize(self.model.feed(tokens))

    def generate(self, count: int) -> None:
        self.model.rewind()
        list(self.generator.generate([0], count))


class LlamaCpp:
    """It is driven below its sampler and its text handling, which would cost it time."""

    def __init__(self, path: Path, context: int, threads: int, flash_attention: bool) -> None:
        self.model = llama_cpp.Llama(
            str(path),
            n_ctx=context,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=flash_attention,
            verbose=False,
        )

    def prompt(self, tokens: Sequence[int]) -> None:
        self.model.reset()
        self._feed(tokens)

    def generate(self, count: int) -> None:
        self.model.reset()
        token = 0
        for _ in range(count):
            token = int(self._feed([token]).argmax())

    def _feed(self, tokens: Sequence[int]) -> np.ndarray:
        self.model.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(self.model.ctx, -1)
        return np.ctypeslib.as_array(logits, (self.model.n_vocab(),))


def median_seconds(calls: Sequence[Callable[[], None]], rounds: int) -> list[float]:
    """Each round makes every call once, so that a busy spell of the machine slows them alike."""
    for call in [calls[0]] * (bench.WARM_UPS - 1) + list(calls):
        call()
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, seconds in zip(calls, times, strict=True):
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) for seconds in times]


def rows(path: Path, args: argparse.Namespace, threads: int) -> Iterator[str]:
    context = max(args.prompt_tokens, args.generate)
    ours = Crosswire(path, context)
    sides = [ours, *(LlamaCpp(path, context, threads, flash) for flash in (False, True))]
    tokens = bench.random_tokens(ours.model, args.prompt_tokens)
    tests = [
        ("prompt", len(tokens), [partial(side.prompt, tokens) for side in sides]),
        ("generation", args.generate, [partial(side.generate, args.generate) for side in sides]),
    ]
    for test, count, calls in tests:
        our_rate, *peers = (count / seconds for seconds in median_seconds(calls, args.rounds))
        figures = f"{our_rate:,.1f} | {max(peers):,.1f} | {our_rate / max(peers):.2f}×"
        yield f"| {path.stem} | {test} | {count} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument("--prompt-tokens", type=int, default=512, metavar="N")
    parser.add_argument("--generate", type=int, default=128, metavar="N")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="the median is shown")
    args = parser.parse_args()
    if min(args.prompt_tokens, args.generate, args.rounds) < 1:
        parser.error("each count must be 1 or more")
    info = cw.device("cpu").info
    print(
        f"Tokens a second on {info.name}, with {info.compute_units} threads: the median of "
        f"{args.rounds} rounds, against llama-cpp-python {llama_cpp.__version__}.\n"
    )
    print("| Model | Test | Tokens | Crosswire | llama.cpp | Speed-up |\n|---|---|--:|--:|--:|--:|")
    for path in args.models:
        for row in rows(path, args, info.compute_units):
            print(row, flush=True)


if __name__ == "__main__":
    main()
