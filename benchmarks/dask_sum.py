"""Times a Dask ``sum`` over short rows, with ``cpu`` chunks and with NumPy's, on the same cores."""

from functools import partial

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import crosswire as cw
from crosswire import dask as cd
from crosswire.bench.timing import Loop, in_turn

CHUNKS, ROWS, WIDTH = 8, 1 << 22, 4
"""A chunk of float32 is 64 MiB."""


def seconds(x: da.Array) -> float:
    x = x.persist()
    first = cd.to_numpy(x[:1000]).sum(axis=1, dtype=np.float64)
    np.testing.assert_allclose(cd.to_numpy(x.sum(axis=1)[:1000]), first, rtol=1e-6)
    # Each call waits, and drops its result, so that Dask cannot give the last one again.
    return in_turn([Loop(partial(_summed, x), lambda _: None)])[0]


def _summed(x: da.Array) -> None:
    totals = x.sum(axis=1).persist()
    wait(totals)


def main() -> None:
    shape, cores = (CHUNKS * ROWS, WIDTH), cw.device("cpu").info.compute_units
    x = da.random.default_rng(0).random(shape, np.float32, chunks=(ROWS, WIDTH))
    with cd.DeviceCluster("cpu") as cluster, Client(cluster):
        ours = seconds(cd.asarray(x))
    options = {"n_workers": 1, "threads_per_worker": cores, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster):
        theirs = seconds(x)
    print(
        f"cpu chunks {ours * 1e3:.0f} ms, NumPy chunks {theirs * 1e3:.0f} ms: {theirs / ours:.1f}×"
    )


if __name__ == "__main__":
    main()
