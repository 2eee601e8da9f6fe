"""Times ONNX models on ``cpu`` and in onnxruntime, in turns, and prints a Markdown table.

    pip install onnxruntime onnxscript torch transformers
    python benchmarks/against_onnxruntime.py [MODEL ...]

Both sides take and give NumPy arrays, and get the threads that ``CROSSWIRE_THREADS`` sets.
onnxruntime has all its optimisations on. A time is the median over the rounds of each round's
least. The last column has one run at each of several lengths that neither side has seen.
"""

import argparse
import statistics
import time
from typing import Any

import onnxruntime
from onnx_models import MODELS, path_of

import crosswire as cw
import crosswire_onnx

SETTLE_SECONDS = 0.1
"""A pause before each turn, in which the other side's threads stop spinning."""
RUNS_IN_A_TURN = 3


def seconds(session: Any, feeds: Any, runs: int) -> float:
    time.sleep(SETTLE_SECONDS)
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return min(times)


def compared(sessions: list[Any], rounds: list[Any], runs: int) -> tuple[list[float], float]:
    """Each side's milliseconds, and how many times as fast the first is."""
    times = [[seconds(session, feeds, runs) for session in sessions] for feeds in rounds]
    ours, theirs = (1e3 * statistics.median(column) for column in zip(*times, strict=True))
    return [ours, theirs], theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads = cw.device("cpu").info.compute_units
    print(
        f"{cw.device('cpu').info.name}, {threads} threads, onnxruntime {onnxruntime.__version__}\n"
    )
    print("| Model | Batch | Crosswire, ms | onnxruntime, ms | Ratio | Ratio at new lengths |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    for name in args.models or MODELS:
        path, make = path_of(name), MODELS[name].feeds
        sessions = [
            crosswire_onnx.InferenceSession(path, "cpu"),
            onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]),
        ]
        for batch in args.batches:
            feeds = make(batch, args.tokens)
            compared(sessions, [feeds], RUNS_IN_A_TURN)
            (ours, theirs), ratio = compared(sessions, [feeds] * args.rounds, RUNS_IN_A_TURN)
            others, anew = [make(batch, args.tokens + 1 + i) for i in range(args.rounds)], ""
            if any(x.shape != others[0][key].shape for key, x in feeds.items()):
                anew = f"{compared(sessions, others, 1)[1]:.2f}"
            print(
                f"| {name} | {batch} | {ours:.1f} | {theirs:.1f} | {ratio:.2f} | {anew} |",
                flush=True,
            )
            ratios.append(ratio)
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
