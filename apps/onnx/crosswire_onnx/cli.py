"""``crosswire-onnx``: run, time and describe an ONNX model."""

import argparse
import json
import statistics
import sys
import time
import zipfile
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_onnx import files
from crosswire_onnx.errors import FeedError
from crosswire_onnx.session import InferenceSession
from crosswire_onnx.signatures import NodeArg, listed
from crosswire_onnx.values import Host, is_float

WARM_UP_RUNS = 6
"""After these, a model has its traces, and a GPU has captured them."""


def _run(args: argparse.Namespace) -> None:
    session = _session(args)
    results = session.run(None, _feeds(session, args, made_up=args.random))
    named = {each.name: x for each, x in zip(session.get_outputs(), results, strict=True)}
    for name, x in named.items():
        kind = f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else type(x).__name__
        with np.printoptions(threshold=32, edgeitems=2):
            print(f"{name}: {kind}" if args.output else f"{name}: {kind}\n{x}")
    if args.output:
        if others := [name for name, x in named.items() if not isinstance(x, np.ndarray)]:
            raise FeedError(f"an .npz file holds only tensors, which {listed(others)} is not")
        np.savez(
            args.output, **{k: x.astype(str) if x.dtype == object else x for k, x in named.items()}
        )


def _bench(args: argparse.Namespace) -> None:
    if args.runs < 1:
        raise FeedError(f"--runs must be at least 1, not {args.runs}")
    start = time.perf_counter()
    session = _session(args)
    loading, feeds, times = time.perf_counter() - start, _feeds(session, args), []
    for _ in range(WARM_UP_RUNS + args.runs):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    steady = times[WARM_UP_RUNS:]
    seconds = {
        "load": loading,
        "first run": times[0],
        "median": statistics.median(steady),
        "least": min(steady),
    }
    if args.json:
        print(json.dumps({"devices": [*map(str, session.devices)], "seconds": seconds}))
        return
    print(f"{args.model} on {', '.join(map(str, session.devices))}")
    for name, x in feeds.items():
        print(f"  {name}: {x.dtype}{list(x.shape)}")
    for name, taken in seconds.items():
        print(f"{name:<10}{1e3 * taken:12.3f} ms")


def _inspect(args: argparse.Namespace) -> None:
    model, _ = files.read(args.model)
    opsets = ", ".join(f"{each.domain or 'ai.onnx'} {each.version}" for each in model.opset_import)
    weights = sum(int(np.prod(each.dims)) for each in model.graph.initializer)
    counts = Counter(node.op_type for node in model.graph.node)
    print(f"operator sets: {opsets}\nweights: {weights:,}")
    print("nodes:", ", ".join(f"{n} {name}" for name, n in counts.most_common()))
    session = _session(args)
    for side, values in ("input", session.get_inputs()), ("output", session.get_outputs()):
        for each in values:
            print(f"{side} {each.name}: {each.type} {each.shape if each.has_rank else ''}".rstrip())
    if args.plan:
        print(session.plan(_feeds(session, args)))


def _session(args: argparse.Namespace) -> InferenceSession:
    devices = args.devices and [name.strip() for name in args.devices.split(",")]
    return InferenceSession(args.model, devices or None, split=args.split, shares=args.shares)


def _feeds(
    session: InferenceSession, args: argparse.Namespace, made_up: bool = True
) -> dict[str, Any]:
    feeds: dict[str, Any] = {}
    for given in args.input:
        feeds |= _read(given)
    inputs, lengths = session.get_inputs(), dict(args.length)
    names = sorted({n for each in inputs for n in each.shape if isinstance(n, str)})
    if unknown := [name for name in lengths if name not in names]:
        raise FeedError(f"no axis is called {unknown[0]!r}: the inputs have {listed(names)}")
    for each in inputs:
        if each.name in feeds:
            pairs = zip(each.shape, feeds[each.name].shape, strict=False)
            lengths = {name: n for name, n in pairs if isinstance(name, str)} | lengths
    missing = [each for each in inputs if made_up and not (each.name in feeds or each.is_optional)]
    return feeds | {each.name: _made_up(each, lengths) for each in missing}


def _read(given: str) -> dict[str, Host]:
    """``NAME=FILE.npy``, or a ``FILE.npz`` of several."""
    name, _, path = given.partition("=") if "=" in given else ("", "", given)
    try:
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray) != bool(name):
            raise ValueError("write NAME=FILE.npy, or FILE.npz")
        return {name: stored} if name else dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise FeedError(f"cannot read the input {given}: {error}") from error


def _made_up(wanted: NodeArg, lengths: dict[str, int]) -> Host:
    """Floats from 0 to 1, and otherwise ones, which suit indices and masks."""
    if wanted.dtype is None or wanted.dtype.kind == "O" or not wanted.has_rank:
        raise FeedError(f"values for {wanted.name!r} cannot be made up: give them with --input")
    shape = [n if isinstance(n, int) else lengths.get(n or "", 1) for n in wanted.shape]
    values = np.random.default_rng(0).random(shape) if is_float(wanted.dtype) else np.ones(shape)
    return np.asarray(values).astype(wanted.dtype)


def length(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name or int(number) < 0:
        raise ValueError(text)
    return name, int(number)


def shares(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    add = common.add_argument
    add("model", help="an .onnx file")
    add("--devices", metavar="D[,D...]", help="by default, the default device")
    add("--split", choices=("layers", "batch"), default="layers", help="what several devices share")
    add("--shares", type=shares, metavar="N,N...", help="how much of that each device gets")
    add("--input", action="append", default=[], metavar="FILE", help="NAME=FILE.npy, or FILE.npz")
    add(
        "--length",
        action="append",
        default=[],
        type=length,
        metavar="AXIS=N",
        help="the length of a named axis in inputs that are made up; by default 1",
    )
    parser = argparse.ArgumentParser(prog="crosswire-onnx", description="Runs ONNX models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Any, summary: str) -> Any:
        made = commands.add_parser(name, parents=[common], help=summary, description=summary)
        made.set_defaults(function=function)
        return made.add_argument

    add = command("run", _run, "run a model once, and print or save its outputs")
    add("--output", metavar="FILE.npz", help="save the outputs there")
    add("--random", action="store_true", help="make up the inputs that are not given")
    add = command("bench", _bench, "time a model; inputs that are not given are made up")
    add("--runs", type=int, default=20, help="how many runs are timed")
    add("--json", action="store_true")
    add = command("inspect", _inspect, "describe a model, and check that it loads")
    add("--plan", action="store_true", help="also run it, and show each stage and kernel")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    try:
        args.function(args)
    except (cw.CrosswireError, ValueError, IndexError, OSError, MemoryError) as error:
        print(f"crosswire-onnx: {error}", file=sys.stderr)
        return 1
    return 0
