"""Times each workload at its usual size and at ten times that: both should cost the same a byte."""

import resource
from collections.abc import Iterator
from functools import partial

import crosswire as cw
from crosswire.bench import cases, matrices, peers
from crosswire.bench.race import race
from crosswire.bench.timing import OURS


def sized(times: int) -> Iterator[cases.Case]:
    yield cases.reduction("sum", (times * 2**22, 4), 1)
    yield cases.reduction("sum", (1, times * 2**24), 1)
    yield cases.csr("banded", partial(matrices.banded, times * 1_000_000, 7))
    yield cases.eigh(times * 100_000, 3)
    yield cases.matmul((times * 20_000, 16, 16, 16))
    yield cases.rows("softmax", (times * 4096, 4096))


def main() -> None:
    for device in cw.devices():
        for usual, large in zip(sized(1), sized(10), strict=True):
            first, second = (race(case, [peers.Crosswire(device)]) for case in (usual, large))
            if failures := first.failures | second.failures:
                raise SystemExit(f"{device} {usual.label}: {failures}")
            growth = second.seconds[OURS] / first.seconds[OURS]
            print(f"{device} {usual.label}: ten times the work takes {growth:.1f}× as long")
    print(f"peak host memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    main()
