"""Times a Dask ``sum`` over short rows, with ``cpu`` chunks and with NumPy's, on the same cores."""

import dask.array as da
import numpy as np
from dask.graph_manipulation import clone
from distributed import Client, LocalCluster, wait

import crosswire as cw
from crosswire import dask as cd
from crosswire.bench.timing import seconds_per_call

CHUNKS, ROWS, WIDTH = 8, 1 << 22, 4
"""A chunk of float32 is 64 MiB."""


def seconds(x: da.Array) -> float:
    x = x.persist()
    first = cd.to_numpy(x[:1000]).sum(axis=1, dtype=np.float64)
    np.testing.assert_allclose(cd.to_numpy(x.sum(axis=1)[:1000]), first, rtol=1e-6)
    return seconds_per_call(_sum, lambda _: None, [(x,)])


def _sum(x: da.Array) -> None:
    # Under new keys, or Dask would give the last call's result again.
    wait(clone(x.sum(axis=1), omit=x).persist())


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
