"""Times the server: clients in other processes stream chats from it, one after another.

    python benchmarks/serving.py 8B --clients 1,32,128
    python benchmarks/serving.py model-Q4_K_M.gguf --devices cpu --clients 16

A shape stands for random weights, with a made-up vocabulary. Every prompt is new, so the cache
holds none of it. The rate is all generated tokens over the time from the first request to the last
token, so it includes the prompts, HTTP, tokenising and the text of each token. The clients parse
each event as JSON, and an answer that is not whole is an error.
"""

import argparse
import http.client
import itertools
import json
import multiprocessing
import os
import random
import re
import statistics
import string
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

PROCESSES = 4
TEMPLATE = (
    "{% for m in messages %}<s> {{ m.role }} {{ m.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}<s> assistant{% endif %}"
)
WORDS = "the of and to in is it for on with as at by from or an be was are not".split()  # noqa: SIM905
"""Each is one token, in a real vocabulary and in the made-up one."""


@dataclass(frozen=True)
class Load:
    """Each client sends ``rounds`` requests."""

    port: int
    prompt_words: int = 1
    generate: int = 128
    rounds: int = 4
    temperature: float = 0.0


class Timing(NamedTuple):
    """One request. Its times are on a clock that all processes share."""

    sent: float
    first: float
    last: float
    prompt_tokens: int
    tokens: int


def ask(connection: http.client.HTTPConnection, load: Load) -> Timing:
    body = {
        "messages": [
            {"role": "user", "content": " ".join(random.choices(WORDS, k=load.prompt_words))}
        ],
        "max_tokens": load.generate,
        "temperature": load.temperature,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    sent, times, chunk = time.monotonic(), [], {}
    connection.request("POST", "/v1/chat/completions", json.dumps(body).encode())
    for line in connection.getresponse():
        if line.startswith((b"data: {", b"{")):
            chunk = json.loads(line.removeprefix(b"data: "))
            if any(
                c["delta"].get("content") or c["finish_reason"] for c in chunk.get("choices", ())
            ):
                times.append(time.monotonic())
    usage = chunk.get("usage") or {}
    if usage.get("completion_tokens") != load.generate:
        raise RuntimeError(f"an answer is not whole: it ends with {chunk}")
    return Timing(sent, times[0], times[-1], usage["prompt_tokens"], usage["completion_tokens"])


def words_for(port: int, tokens: int) -> int:
    """The words that make a prompt of so many tokens, together with the chat template."""
    (probe,) = run_clients(Load(port, generate=1, rounds=1), 1)
    return max(tokens - probe.prompt_tokens + 1, 1)


def run_clients(load: Load, count: int) -> list[Timing]:
    def client(_: int) -> list[Timing]:
        with closing(http.client.HTTPConnection("127.0.0.1", load.port)) as connection:
            return [ask(connection, load) for _ in range(load.rounds)]

    with ThreadPoolExecutor(count) as threads:
        return [timing for timings in threads.map(client, range(count)) for timing in timings]


def measure(processes: Executor, load: Load, clients: int) -> str:
    """A row of the table."""
    counts = [len(range(first, clients, PROCESSES)) for first in range(min(PROCESSES, clients))]
    timings = [t for some in processes.map(run_clients, [load] * len(counts), counts) for t in some]
    seconds = max(t.last for t in timings) - min(t.sent for t in timings)
    waits = [1000 * (t.first - t.sent) for t in timings]
    return (
        f"| {clients} | {timings[0].prompt_tokens}; {load.generate} "
        f"| {sum(t.tokens for t in timings) / seconds:,.0f} "
        f"| {statistics.median(waits):,.0f}; {max(waits):,.0f} |"
    )


def client_processes() -> Executor:
    return ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn"))


@contextmanager
def server(arguments: Sequence[str]) -> Iterator[int]:
    """Run the server in a process of its own, and give its port."""
    command = [sys.executable, __file__, "--serve", *arguments]
    keyless = os.environ | {"CROSSWIRE_LLAMA_API_KEY": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=keyless) as process:
        try:
            for line in process.stderr:
                print(line, end="", file=sys.stderr)
                if ready := re.search(r"serving .*:(\d+)/v1$", line):
                    break
            else:
                raise SystemExit("the server did not start")
            threading.Thread(target=sys.stderr.writelines, args=(process.stderr,)).start()
            yield int(ready[1])
        finally:
            process.terminate()
            process.wait()


def made_up_vocabulary(size: int) -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    from crosswire_llama.text import Vocabulary

    invented = ("Ġ" + "".join(word) for word in itertools.product(string.ascii_uppercase, repeat=4))
    known = [*WORDS, *(f"Ġ{word}" for word in (*WORDS, "user", "assistant")), "Ġ", "<s>", "</s>"]
    names = itertools.islice(itertools.chain(known, invented), size)
    tokenizer = Tokenizer(
        models.BPE(dict(zip(names, range(size), strict=True)), [], ignore_merges=True)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return Vocabulary(tokenizer, (), TEMPLATE, {"eos_token": "</s>"})


def serve(args: argparse.Namespace) -> None:
    import crosswire_llama
    from crosswire_llama import model, placement, server, shapes

    if args.model in shapes.SHAPES:
        checkpoint = shapes.random_checkpoint(args.model, args.quantize)
        placed = placement.place(checkpoint, placement.Wishes(args.devices, parallel=args.parallel))
        vocabulary = made_up_vocabulary(checkpoint.config.vocabulary)
        loaded = model.Model(args.model, model.engine_for(checkpoint, placed), vocabulary, placed)
    else:
        loaded = crosswire_llama.load(
            args.model, args.devices, args.quantize, parallel=args.parallel
        )
    server.serve(loaded, server.Options(port=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a model, or the name of a shape")
    parser.add_argument("--devices", type=lambda text: text.split(","), metavar="A,B")
    parser.add_argument("--quantize", metavar="FORMAT")
    parser.add_argument("--parallel", type=int, metavar="N", help="the most sequences in a batch")
    parser.add_argument("--clients", default="32", metavar="1,32")
    parser.add_argument("--prompt-tokens", type=int, default=128, metavar="N")
    parser.add_argument("--generate", type=int, default=Load.generate, metavar="N")
    parser.add_argument("--rounds", type=int, default=Load.rounds, metavar="N")
    parser.add_argument("--temperature", type=float, default=Load.temperature, metavar="T")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args)
    with server(sys.argv[1:]) as port, client_processes() as processes:
        words = words_for(port, args.prompt_tokens)
        load = Load(port, words, args.generate, args.rounds, args.temperature)
        print("| Clients | Tokens in; out | Generated a second | First token, median; worst, ms |")
        print("|---|---|---|---|")
        for clients in map(int, args.clients.split(",")):
            measure(processes, load, clients)  # This compiles the kernels for the load's shapes.
            print(measure(processes, load, clients), flush=True)


if __name__ == "__main__":
    main()
