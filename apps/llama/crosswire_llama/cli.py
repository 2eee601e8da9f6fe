"""``crosswire-llama``: run, chat with, time and score a Llama model."""

import argparse
import io
import json
import math
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

import crosswire as cw
from crosswire_llama import bench, shapes
from crosswire_llama.checkpoint import Checkpoint, ModelError, read_text
from crosswire_llama.conversation import Conversation
from crosswire_llama.model import Llama
from crosswire_llama.perplexity import running_perplexity
from crosswire_llama.placement import place
from crosswire_llama.sampling import Generator, Sampler
from crosswire_llama.text import Vocabulary

CHAT_CONTEXT = 8192
CONTEXT_STEP = 1024
"""``run`` rounds its context up to a multiple of this, so that runs share compiled kernels."""


def _run(args: argparse.Namespace) -> None:
    if args.raw and args.system is not None:
        raise ModelError("--system needs the chat template, which --raw leaves out")
    checkpoint, vocabulary = _read(args.model)
    if args.raw:
        prompt = vocabulary.encode(args.prompt)
    else:
        question = {"role": "user", "content": args.prompt}
        prompt = vocabulary.encode_chat([*_opening(args, vocabulary), question])
    wanted = math.ceil((len(prompt) + args.max_tokens) / CONTEXT_STEP) * CONTEXT_STEP
    context = _context(args, checkpoint, wanted)
    _require_fit(prompt, context, "the prompt")
    model = _load(args, checkpoint, context)
    tokens = _generator(args, model).generate(prompt, args.max_tokens, vocabulary.stops)
    _show(vocabulary.stream(tokens, prompt) if args.raw else vocabulary.stream_reply(tokens), model)


def _chat(args: argparse.Namespace) -> None:
    checkpoint, vocabulary = _read(args.model)
    opening, context = _opening(args, vocabulary), _context(args, checkpoint, CHAT_CONTEXT)
    shortest = vocabulary.encode_chat([*opening, {"role": "user", "content": "?"}])
    _require_fit(shortest, context, "the shortest conversation")
    model, refused = _load(args, checkpoint, context), 0
    conversation = Conversation(_generator(args, model), vocabulary, opening)
    for message in filter(str.strip, _messages()):
        try:
            reply = conversation.answer(message, args.max_tokens)
        except ModelError as error:
            _note(error)
            refused += 1
            continue
        _show(reply, model)
        if count := conversation.dropped:
            turns = "turn was" if count == 1 else f"{count} turns were"
            _note(f"the oldest {turns} dropped, to fit the context of {context} tokens")
    if refused and not sys.stdin.isatty():
        raise ModelError(f"{refused} of the messages got no answer")


def _bench(args: argparse.Namespace) -> None:
    if not (args.prompt_tokens or args.generate):
        raise ModelError("there is nothing to time: --prompt-tokens and --generate are both 0")
    if args.model in shapes.SHAPES:
        checkpoint = shapes.random_checkpoint(args.model, args.format)
    elif args.format:
        raise ModelError(
            f"--format is for random weights ({', '.join(shapes.SHAPES)}): {args.model} would run "
            f"as it is stored. Name a GGUF file in {args.format}, and leave the option out"
        )
    else:
        checkpoint, _ = _read(args.model)
    needed = max(args.depths) + max(args.prompt_tokens, args.generate, 1)
    context = _context(args, checkpoint, needed)
    _require_fit(range(needed), context, "the deepest test")
    model, rows = _load(args, checkpoint, context), []
    tests = {"prompt": (bench.prompt_rate, args.prompt_tokens)}
    tests["generation"] = bench.generation_rate, args.generate
    for depth in sorted(args.depths):
        if depth > model.length:
            model.feed(bench.random_tokens(model, depth - model.length))
        for test, (measure, count) in tests.items():
            if count:
                rate = measure(model, count, args.repeats)
                rows.append({"test": test, "tokens": count, "depth": depth, "per_second": rate})
                if not args.json:
                    label = f"{test:<10} {count:>5} tokens at depth {depth:<6}"
                    print(f"{label} {rate:>10,.1f} a second", flush=True)
    if args.json:
        print(json.dumps(rows, indent=2))


def _perplexity(args: argparse.Namespace) -> None:
    text = read_text(args.file).removesuffix("\n")
    checkpoint, vocabulary = _read(args.model)
    context, tokens = _context(args, checkpoint, 512), vocabulary.encode_document(text)
    windows = min(len(tokens) // context, args.windows or len(tokens))
    if not windows or context < 3:
        raise ModelError(
            f"perplexity needs a window of at least 3 tokens that the text fills, but --context is "
            f"{context} and {args.file} has {len(tokens)}"
        )
    model = _load(args, checkpoint, context)
    figures = running_perplexity(model, tokens[: windows * context], vocabulary.start)
    *_, figure = tqdm(figures, "scoring", windows, leave=False, disable=None)
    if args.json:
        print(json.dumps({"perplexity": figure, "windows": windows, "context": context}))
    else:
        print(f"perplexity {figure:.4f} over {windows} windows of {context} tokens")


def _read(name: str) -> tuple[Checkpoint, Vocabulary]:
    from crosswire_llama import sources  # Random weights need none of its libraries.

    return sources.read(name)


def _context(args: argparse.Namespace, checkpoint: Checkpoint, usual: int) -> int:
    most = checkpoint.config.context
    if args.context and args.context > most:
        raise ModelError(f"--context {args.context} is beyond the model's context of {most} tokens")
    return args.context or min(usual, most)


def _require_fit(tokens: Sequence[int], context: int, what: str) -> None:
    if not tokens:
        raise ModelError(f"{what} is empty")
    if len(tokens) > context:
        raise ModelError(f"{what} has {len(tokens)} tokens, beyond the context of {context}")


def _load(args: argparse.Namespace, checkpoint: Checkpoint, context: int) -> Llama:
    dtype = args.dtype and getattr(cw, args.dtype)
    devices = place(checkpoint, context, dtype, args.devices, args.split)
    shares = ", ".join(f"{count} on {device}" for device, count in Counter(devices).items())
    for note in (*checkpoint.caveats, shares.replace(" on ", " layers on ", 1)):
        _note(note)
    total = sum(tensor.nbytes for tensor in checkpoint.tensors.values())
    with tqdm(
        desc="loading", total=total, unit="B", unit_scale=True, leave=False, disable=None
    ) as bar:
        return Llama(checkpoint, devices, context, dtype, bar.update)


def _opening(args: argparse.Namespace, vocabulary: Vocabulary) -> list[dict[str, str]]:
    if args.system is None:
        return []
    if not vocabulary.template.shows_system_message():
        raise ModelError("this model's chat template ignores --system: put that text in a message")
    return [{"role": "system", "content": args.system}]


def _generator(args: argparse.Namespace, model: Llama) -> Generator:
    if not args.temperature and (args.top_k or args.top_p < 1):
        _note("--top-k and --top-p change nothing at --temperature 0, which takes the best token")
    return Generator(model, Sampler(args.temperature, args.top_k, args.top_p), args.seed)


def _messages() -> Iterator[str]:
    if not sys.stdin.isatty():
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
        return (line.rstrip("\r\n") for line in sys.stdin)
    from crosswire_llama import terminal  # Its library takes a tenth of a second to import.

    return terminal.messages()


def _show(pieces: Iterable[str], model: Llama) -> str:
    text = ""
    for piece in pieces:
        print(piece, end="", flush=True)
        text += piece
    print(flush=True)
    if model.length == model.context:
        _note(f"the context of {model.context} tokens is full")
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
    loading, sampling, reporting = (argparse.ArgumentParser(add_help=False) for _ in range(3))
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
    add("--context", type=positive, metavar="N", help="the tokens that the cache holds")
    add = sampling.add_argument
    add("--system", metavar="TEXT", help="the system message")
    add("--max-tokens", type=count, default=512, metavar="N", help="of a reply (default 512)")
    add("--temperature", type=amount, default=0.0, metavar="T", help="default 0: greedy")
    add("--top-k", type=count, default=0, metavar="K", help="draw among the K likeliest tokens")
    add("--top-p", type=_number(float, 0, 1), default=1.0, metavar="P", help="or those of mass P")
    add("--seed", type=count, help="default: another at each run")
    reporting.add_argument("--json", action="store_true", help="print JSON")

    parser = argparse.ArgumentParser("crosswire-llama", description="Run a Llama on any devices.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[..., None], more: argparse.ArgumentParser, about: str) -> Any:
        name = run.__name__.lstrip("_")
        sub = commands.add_parser(name, parents=[loading, more], help=about, description=about)
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command(_run, sampling, "Print the answer to one prompt.")
    add("--prompt", required=True, metavar="TEXT")
    add("--raw", action="store_true", help="continue the text, without the chat template")
    command(_chat, sampling, "Hold a conversation. From a file or a pipe, each line is a message.")
    add = command(
        _bench, reporting, f"Time a model, or random weights: {', '.join(shapes.SHAPES)}."
    )
    add("--format", choices=cw.quant.PACKED_FORMATS, help="of random weights (default Q4_K)")
    add("--prompt-tokens", type=count, default=512, metavar="N", help="default 512; 0 skips it")
    add("--generate", type=count, default=128, metavar="N", help="default 128; 0 skips it")
    add("--depths", type=_several(count), default=[0], metavar="0,3072", help="tokens fed first")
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
