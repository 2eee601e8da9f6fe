"""Times ONNX models on ``cuda`` and under torch.compile, in turns, and prints a Markdown table.

    pip install onnxscript torch transformers
    python benchmarks/against_torch_compile.py [MODEL ...]

Each model is built from its configuration with random float16 weights, and PyTorch exports it. The
peer is the same module under ``torch.compile(mode="reduce-overhead")``, which uses CUDA graphs,
with its channels last where it is convolutional. Inputs and outputs stay on the GPU. A time is the
median over the rounds of a run's share of many in a row, and a latency waits for each result.

The first result is timed from the start of a new Python process. Each case is prepared in a process
of its own, all at once, so the figure for empty caches is that of a busy machine. All the others
are taken one at a time.
"""

import argparse
import logging
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_models

TOKENS, RUNS_IN_A_TURN = 128, 30
TOLERANCE = 0.02
"""Of the largest result. Both sides round to float16 after each layer."""
_SMALL = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
NETWORKS = {
    "MiniLM": ("BertModel", _SMALL),
    "BERT": ("BertModel", {}),
    "ViT": ("ViTForImageClassification", {"num_labels": 1000}),
    "ResNet-50": ("ResNetForImageClassification", {"num_labels": 1000}),
}
"""A class of transformers, and how the configuration differs from its default."""
FIRST_RESULT = """
import sys, numpy, crosswire_onnx
crosswire_onnx.InferenceSession(sys.argv[1], "cuda").run(None, dict(numpy.load(sys.argv[2])))
print(flush=True)
"""


class Case(NamedTuple):
    name: str
    batch: int
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / f"{self.name}.onnx"

    @property
    def own(self) -> Path:
        """The folder of its feeds and its caches."""
        return self.folder / f"{self.name}-{self.batch}"


_sides: list[tuple[Callable[[], Any], Callable[[], None]]] = []
"""In a case's process: what starts a run and what waits for it, for Crosswire and the peer."""


def network_of(name: str) -> Any:
    import torch
    import transformers

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    kind, changes = getattr(transformers, NETWORKS[name][0]), NETWORKS[name][1]
    network = kind(kind.config_class(**changes))
    # The exporter would drop biases of zero, and factors of one.
    for vector in [x.data for x in network.parameters() if x.ndim == 1]:
        vector += 0.02 * torch.randn_like(vector)
    return network.half().eval().requires_grad_(False)


def feeds_of(name: str, batch: int) -> onnx_models.Feeds:
    feeds = onnx_models.MODELS[name].feeds(batch, TOKENS)
    return {key: x.astype(np.float16) if x.dtype.kind == "f" else x for key, x in feeds.items()}


def export(case: Case) -> None:
    onnx_models.export(network_of(case.name), feeds_of(case.name, 2), case.model)


def compile_peer(case: Case) -> None:
    os.environ |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "CROSSWIRE_CACHE": str(case.own)}
    import torch

    feeds = feeds_of(case.name, case.batch)
    module = onnx_models.positional(network_of(case.name), list(feeds)).cuda()
    inputs = [torch.from_numpy(x).cuda() for x in feeds.values()]
    if case.name.startswith("ResNet"):
        module, *inputs = (x.to(memory_format=torch.channels_last) for x in (module, *inputs))
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    compiled = torch.compile(module, mode="reduce-overhead")
    _sides.append((lambda: compiled(*inputs), torch.cuda.synchronize))
    microseconds(*_sides[0])


def load(case: Case) -> None:
    import crosswire as cw
    import crosswire_onnx

    session = crosswire_onnx.InferenceSession(case.model, "cuda")
    feeds = {k: cw.asarray(x, device="cuda") for k, x in feeds_of(case.name, case.batch).items()}
    _sides.insert(0, (lambda: session.run(None, feeds)[0], cw.synchronize))
    ours, theirs = cw.to_numpy(_sides[0][0]()), _sides[1][0]().float().cpu().numpy()
    np.testing.assert_allclose(ours, theirs, 0, TOLERANCE * np.abs(theirs).max(), equal_nan=False)
    microseconds(*_sides[0])


def microseconds(run: Callable[[], Any], wait: Callable[[], None]) -> tuple[float, float]:
    """The time of a run among many in a row, and the latency of one."""

    def timed(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        wait()
        return 1e6 * (time.perf_counter() - start) / runs

    latency = statistics.median(timed(1) for _ in range(RUNS_IN_A_TURN // 3))
    return timed(RUNS_IN_A_TURN), latency


def compared(rounds: int) -> Any:
    return np.median([[microseconds(*side) for side in _sides] for _ in range(rounds)], axis=0)


def first_result(case: Case) -> float:
    """In seconds."""
    case.own.mkdir(exist_ok=True)
    np.savez(feeds := case.own / "feeds.npz", **feeds_of(case.name, case.batch))
    command, start = [sys.executable, "-c", FIRST_RESULT, case.model, feeds], time.perf_counter()
    environment = os.environ | {"CROSSWIRE_CACHE": str(case.own)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline(), f"{case.name} failed"
        return time.perf_counter() - start


def report(workers: dict[Case, ProcessPoolExecutor], colds: list[float], rounds: int) -> None:
    columns = "Crosswire, µs | torch.compile, µs | Ratio | Ratio of latencies"
    print(f"| Model | Batch | {columns} | First result, s | With warm caches, s |")
    print("|---|" + "--:|" * 7)
    ratios = []
    for (case, worker), cold in zip(workers.items(), colds, strict=True):
        ours, theirs = worker.submit(compared, rounds).result()
        ratios.append(ratio := theirs / ours)
        times = f"{ours[0]:.0f} | {theirs[0]:.0f} | {ratio[0]:.2f} | {ratio[1]:.2f}"
        print(
            f"| {case.name} | {case.batch} | {times} | {cold:.1f} | {first_result(case):.1f} |",
            flush=True,
        )
    means = np.exp(np.log(ratios).mean(axis=0))
    print(f"\nGeometric mean of the ratios: {means[0]:.2f}, and of latencies: {means[1]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(NETWORKS))
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def process() -> ProcessPoolExecutor:
            return stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

        names = args.models or list(NETWORKS)
        exports = {name: process().submit(export, Case(name, 0, folder)) for name in names}
        workers = {Case(name, n, folder): process() for name in names for n in args.batches}

        def prepare(case: Case) -> float:
            peer = workers[case].submit(compile_peer, case)
            exports[case.name].result()
            cold = first_result(case)
            peer.result()
            workers[case].submit(load, case).result()
            return cold

        colds = list(stack.enter_context(ThreadPoolExecutor(len(workers))).map(prepare, workers))
        report(workers, colds, args.rounds)


if __name__ == "__main__":
    main()
