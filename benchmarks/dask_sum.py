"""Times a Dask ``sum`` along rows, with ``cpu`` chunks and with NumPy's, on the same cores."""

from collections.abc import Iterator

import dask.array as da
import numpy as np
from dask.graph_manipulation import clone
from distributed import Client, LocalCluster, wait

import crosswire as cw
from crosswire import dask as cd
from crosswire.bench import report
from crosswire.bench.timing import OURS, Row, seconds_per_call

CHUNKS, CHUNK_SIZE = 8, 1 << 24
"""A chunk of float32 is 64 MiB."""
WIDTHS = (4, 4096)
"""NumPy is at its worst on short rows, and at its best on long ones."""


def seconds(x: da.Array) -> float:
    x = x.persist()
    first = cd.to_numpy(x[:1000]).sum(axis=1, dtype=np.float64)
    np.testing.assert_allclose(cd.to_numpy(x.sum(axis=1)[:1000]), first, rtol=1e-5)
    return seconds_per_call(_sum, lambda _: None, [(x,)])


def _sum(x: da.Array) -> None:
    # Under new keys, or Dask would give the last call's result again.
    wait(clone(x.sum(axis=1), omit=x).persist())


def rows() -> Iterator[Row]:
    rng, cores = da.random.default_rng(0), cw.device("cpu").info.compute_units
    arrays = [
        rng.random((CHUNKS * CHUNK_SIZE // n, n), np.float32, chunks=(CHUNK_SIZE // n, n))
        for n in WIDTHS
    ]
    with cd.DeviceCluster("cpu") as cluster, Client(cluster):
        ours = [seconds(cd.asarray(x)) for x in arrays]
    options = {"n_workers": 1, "threads_per_worker": cores, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster):
        theirs = [seconds(x) for x in arrays]
    for width, our_time, their_time in zip(WIDTHS, ours, theirs, strict=True):
        yield Row("dask", f"sum of rows of {width}", "cpu:0", {OURS: our_time, "numpy": their_time})


if __name__ == "__main__":
    print(report.heading("Dask"), *map(report.line, rows()), sep="\n")
