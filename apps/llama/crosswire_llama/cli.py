"""``crosswire-llama``: run, chat with, serve, time and score a language model."""

import argparse
import io
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

import crosswire as cw
from crosswire_llama import bench, shapes, sources
from crosswire_llama.batch import PAGE, pages_for
from crosswire_llama.checkpoint import Checkpoint, ModelError, read_text
from crosswire_llama.conversation import Conversation
from crosswire_llama.engine import Engine, TokenStream
from crosswire_llama.engine.loop import require_fit
from crosswire_llama.model import Model, engine_for, network_for
from crosswire_llama.perplexity import running_perplexity
from crosswire_llama.placement import Placement, Wishes, place
from crosswire_llama.requests import Sampling
from crosswire_llama.text import Vocabulary

CHAT_CONTEXT = 8192
CONTEXT_STEP = 1024
"""``run`` rounds its context up to a multiple of this, so that runs share compiled kernels."""


class _Planned(Exception):
    """Ends a command once ``--plan`` has been printed."""


def _run(args: argparse.Namespace) -> None:
    if args.raw and args.system is not None:
        raise ModelError("--system needs the chat template, which --raw leaves out")
    if args.prompt is None and not args.plan:
        raise ModelError("run needs --prompt TEXT")
    checkpoint, vocabulary = sources.read(args.model, args.quantize)
    if args.prompt is None:
        prompt = [0]
    elif args.raw:
        prompt = vocabulary.encode(args.prompt)
    else:
        question = {"role": "user", "content": args.prompt}
        prompt = vocabulary.encode_chat([*_opening(args, vocabulary), question])
    wanted = math.ceil((len(prompt) + args.max_tokens) / CONTEXT_STEP) * CONTEXT_STEP
    context = _context(args, checkpoint, wanted)
    require_fit(len(prompt), context, "the prompt")
    engine = engine_for(checkpoint, _place(args, checkpoint, context))
    tokens = _Replies(args, engine, vocabulary)
    reply = tokens(prompt, args.max_tokens)
    _show(vocabulary.stream(reply, prompt) if args.raw else vocabulary.stream_reply(reply))
    tokens.note_if_full()


def _chat(args: argparse.Namespace) -> None:
    checkpoint, vocabulary = sources.read(args.model, args.quantize)
    opening, context = _opening(args, vocabulary), _context(args, checkpoint, CHAT_CONTEXT)
    shortest = vocabulary.encode_chat([*opening, {"role": "user", "content": "?"}])
    require_fit(len(shortest), context, "the shortest conversation")
    engine, refused = engine_for(checkpoint, _place(args, checkpoint, context)), 0
    tokens = _Replies(args, engine, vocabulary)
    conversation = Conversation(tokens, context, vocabulary, opening)
    for message in filter(str.strip, _messages()):
        try:
            reply = conversation.answer(message, args.max_tokens)
        except ModelError as error:
            _note(error)
            refused += 1
            continue
        _show(reply)
        tokens.note_if_full()
        if count := conversation.dropped:
            turns = "turn was" if count == 1 else f"{count} turns were"
            _note(f"the oldest {turns} dropped, to fit the context of {context} tokens")
    if refused and not sys.stdin.isatty():
        raise ModelError(f"{refused} of the messages got no answer")


def _serve(args: argparse.Namespace) -> None:
    from crosswire_llama import server  # It needs an extra.

    given = {field.name: getattr(args, field.name) for field in fields(server.Options)}
    options = server.Options(**{name: value for name, value in given.items() if value is not None})
    if not args.plan:
        options.listen().close()  # A port that is taken should fail before a long load.
    checkpoint, vocabulary = sources.read(args.model, args.quantize)
    placement = _place(args, checkpoint, args.context, args.parallel, args.cache_tokens)
    engine = engine_for(checkpoint, placement)
    server.serve(Model(args.model, engine, vocabulary, placement), options)


def _bench(args: argparse.Namespace) -> None:
    prompt, count, parallel = args.prompt_tokens, args.generate, args.parallel
    if not (prompt or count):
        raise ModelError("there is nothing to time: --prompt-tokens and --generate are both 0")
    if args.model in shapes.SHAPES:
        checkpoint = shapes.random_checkpoint(args.model, args.format or args.quantize)
    elif args.format:
        raise ModelError(
            f"--format is for random weights ({', '.join(shapes.SHAPES)}): {args.model} would run "
            f"as it is stored. Name a GGUF file in {args.format}, or use --quantize"
        )
    else:
        checkpoint, _ = sources.read(args.model, args.quantize)
    whole = parallel > 1 and prompt and count
    needed = max(args.depths) + (prompt + count if whole else max(prompt, count + 1))
    context = _context(args, checkpoint, needed)
    require_fit(needed, context, "the deepest test")
    # With a spare page for each sequence, all of them are admitted at once.
    held = max(context, parallel * (pages_for(needed) + 1) * PAGE)
    engine, rows = engine_for(checkpoint, _place(args, checkpoint, context, parallel, held)), []
    for depth in sorted(args.depths):
        timer = bench.Timer(engine, parallel, depth, args.repeats)
        for test, tokens, measure in (
            ("prompt", prompt, timer.prompt_rate),
            ("generation", count, timer.generation_rate),
            ("requests", whole, partial(timer.request_rate, prompt)),
        ):
            if tokens:
                rate = measure(tokens)
                sizes = {"tokens": tokens, "depth": depth, "parallel": parallel}
                rows.append({"test": test, **sizes, "per_second": rate})
                if not args.json:
                    each = f"{parallel} x " * (parallel > 1)
                    label = f"{test:<10} {each}{tokens:>5} tokens at depth {depth:<6}"
                    print(f"{label} {rate:>10,.1f} a second", flush=True)
    if args.json:
        print(json.dumps(rows, indent=2))


def _perplexity(args: argparse.Namespace) -> None:
    text = read_text(args.file).removesuffix("\n")
    checkpoint, vocabulary = sources.read(args.model, args.quantize)
    context, tokens = _context(args, checkpoint, 512), vocabulary.encode_document(text)
    windows = min(len(tokens) // context, args.windows or len(tokens))
    if not windows or context < 3:
        raise ModelError(
            f"perplexity needs a window of at least 3 tokens that the text fills, but --context is "
            f"{context} and {args.file} has {len(tokens)}"
        )
    if max(tokens) >= checkpoint.config.vocabulary:
        raise ModelError(f"a token is not among the model's {checkpoint.config.vocabulary}")
    network = network_for(checkpoint, _place(args, checkpoint, context))
    figures = running_perplexity(network, tokens[: windows * context], context, vocabulary.start)
    *_, figure = tqdm(figures, "scoring", windows, leave=False, disable=None)
    if args.json:
        print(json.dumps({"perplexity": figure, "windows": windows, "context": context}))
    else:
        print(f"perplexity {figure:.4f} over {windows} windows of {context} tokens")


def _context(args: argparse.Namespace, checkpoint: Checkpoint, usual: int) -> int:
    return args.context or min(usual, checkpoint.config.context)


def _place(
    args: argparse.Namespace,
    checkpoint: Checkpoint,
    context: int | None,
    parallel: int | None = 1,
    cache_tokens: int | None = None,
) -> Placement:
    dtype = args.dtype and getattr(cw, args.dtype)
    wishes = Wishes(args.devices, args.split, args.experts, context, parallel, cache_tokens, dtype)
    placement = place(checkpoint, wishes)
    if args.plan:
        print(placement)
        raise _Planned
    _note(placement.summary())
    return placement


def _opening(args: argparse.Namespace, vocabulary: Vocabulary) -> list[dict[str, str]]:
    if args.system is None:
        return []
    if not vocabulary.template.shows_system_message():
        raise ModelError("this model's chat template ignores --system: put that text in a message")
    return [{"role": "system", "content": args.system}]


class _Replies:
    """Continues one prompt at a time, with the sampling that the command line asks for."""

    def __init__(self, args: argparse.Namespace, engine: Engine, vocabulary: Vocabulary) -> None:
        if not args.temperature and (args.top_k or args.top_p < 1):
            _note(
                "--top-k and --top-p change nothing at --temperature 0, which takes the best token"
            )
        self._engine, self._stops = engine, vocabulary.stops
        self._settings = args.temperature, args.top_k, args.top_p, args.seed

    def __call__(self, prompt: list[int], most: int) -> TokenStream:
        sampling = Sampling(most, *self._settings)
        self._latest = TokenStream(self._engine, prompt, sampling, self._stops)
        return self._latest

    def note_if_full(self) -> None:
        if self._latest.length > self._engine.context:
            _note(f"the context of {self._engine.context} tokens is full")


def _messages() -> Iterator[str]:
    if not sys.stdin.isatty():
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
        return (line.rstrip("\r\n") for line in sys.stdin)
    from crosswire_llama import terminal  # Its library takes a tenth of a second to import.

    return terminal.messages()


def _show(pieces: Iterable[str]) -> str:
    text = ""
    for piece in pieces:
        print(piece, end="", flush=True)
        text += piece
    print(flush=True)
    return text


def _note(message: object) -> None:
    print(f"crosswire-llama: {message}", file=sys.stderr)


def _number(kind: Callable[[str], float], least: float, most: float = 2**63 - 1) -> Any:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            bounds = f"from {least} to {most}" if most < 2**63 - 1 else f"{least} or more"
            raise argparse.ArgumentTypeError(f"it must be {bounds}, not {text}")
        return value

    return number


def _several(kind: Callable[[str], Any]) -> Any:
    def comma_separated(text: str) -> list[Any]:
        return [kind(part.strip()) for part in text.rstrip(", ").split(",")]

    return comma_separated


def _parser() -> argparse.ArgumentParser:
    count, positive, amount = _number(int, 0), _number(int, 1), _number(float, 0)
    loading, sampling, serving, reporting = (
        argparse.ArgumentParser(add_help=False) for _ in range(4)
    )
    add = loading.add_argument
    add("model", help="a GGUF file, a folder of safetensors, or a name on Hugging Face")
    add(
        "--devices",
        "--device",
        type=_several(str),
        metavar="A,B",
        help="default: all, fastest first",
    )
    add("--split", type=_several(amount), metavar="3,1", help="each device's share of the layers")
    add(
        "--dtype", choices=("float32", "float16", "bfloat16"), help="of the cache and plain weights"
    )
    add("--experts", metavar="DEVICE", help="for all of a mixture's experts (default: by room)")
    add("--quantize", type=str.upper, metavar="FORMAT", help="Q4_K or Q8_0, for weights in floats")
    add("--context", type=positive, metavar="N", help="the most tokens of one sequence")
    add("--plan", action="store_true", help="print which device would hold what, and load nothing")
    add = sampling.add_argument
    add("--system", metavar="TEXT", help="the system message")
    add("--max-tokens", type=count, default=512, metavar="N", help="of a reply (default 512)")
    add("--temperature", type=amount, default=0.0, metavar="T", help="default 0: greedy")
    add("--top-k", type=count, default=0, metavar="K", help="draw among the K likeliest tokens")
    add("--top-p", type=_number(float, 0, 1), default=1.0, metavar="P", help="or those of mass P")
    add("--seed", type=count, help="default: another at each run")
    add = serving.add_argument
    add("--host", metavar="ADDRESS", help="default 127.0.0.1; any but loopback needs --api-key")
    add("--port", type=count, metavar="N", help="default 8080")
    add("--api-key", metavar="KEY", help="default: $CROSSWIRE_LLAMA_API_KEY")
    add("--allow-origin", dest="origins", type=_several(str), metavar="A,B", help="of web pages")
    add("--name", help="what clients call the model (default: as it is given here)")
    add("--parallel", type=positive, metavar="N", help="the most sequences in a batch")
    add("--cache-tokens", type=positive, metavar="N", help="in all (default: by the free memory)")
    add("--max-requests", type=positive, metavar="N", help="running or waiting (default 512)")
    add("--max-body-bytes", type=positive, metavar="N", help="of a request (default 8 MiB)")
    add("--no-warm-up", dest="warm_up", action="store_false", help="compile as requests need it")
    reporting.add_argument("--json", action="store_true", help="print JSON")

    parser = argparse.ArgumentParser(
        "crosswire-llama", description="Run a language model on any devices."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[..., None], more: argparse.ArgumentParser, about: str) -> Any:
        name = run.__name__.lstrip("_")
        sub = commands.add_parser(name, parents=[loading, more], help=about, description=about)
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command(_run, sampling, "Print the answer to one prompt.")
    add("--prompt", metavar="TEXT")
    add("--raw", action="store_true", help="continue the text, without the chat template")
    command(_chat, sampling, "Hold a conversation. From a file or a pipe, each line is a message.")
    command(_serve, serving, "Answer OpenAI's HTTP interface. This needs the extra 'serve'.")
    add = command(
        _bench, reporting, f"Time a model, or random weights: {', '.join(shapes.SHAPES)}."
    )
    add("--format", choices=cw.quant.PACKED_FORMATS, help="of random weights (default Q4_K)")
    add("--prompt-tokens", type=count, default=512, metavar="N", help="default 512; 0 skips it")
    add("--generate", type=count, default=128, metavar="N", help="default 128; 0 skips it")
    add("--depths", type=_several(count), default=[0], metavar="0,3072", help="tokens fed first")
    add("--parallel", type=positive, default=1, metavar="N", help="sequences at once (default 1)")
    add("--repeats", type=positive, default=3, metavar="N", help="the median is shown (default 3)")
    add = command(_perplexity, reporting, "Score a text, in windows of --context tokens (512).")
    add("--file", type=Path, required=True, help="UTF-8 text")
    add("--windows", type=positive, metavar="N", help="score only the first N")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Its encoding may lack a reply's characters.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _note(message)
            args.run(args)
    except _Planned:
        pass
    except BrokenPipeError:
        # The reader has gone. Python would flush standard output again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (cw.CrosswireError, ValueError, OSError) as error:
        _note(error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
