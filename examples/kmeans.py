"""k-means on points that are sharded over several devices, each working on its part at once.

python examples/kmeans.py [--devices cuda,sycl] [--points 1000000]
"""

import argparse
import time

import numpy as np

import crosswire as cw

CLUSTERS, WIDTH = 32, 64


@cw.jit
def step(points, centres):
    """The next centres. The code is that for one device: only the sums travel between them."""
    nearest = cw.argmin(cw.sum(centres**2, axis=1) - 2 * (points @ centres.mT), axis=1)
    totals = cw.segment_sum(points, nearest, CLUSTERS)
    counts = cw.segment_sum(nearest >= 0, nearest, CLUSTERS)[:, None]
    return cw.where(counts > 0, totals / cw.astype(counts, totals.dtype), centres)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", help="comma-separated; by default all")
    parser.add_argument("--points", type=int, default=500_000)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    truth = rng.standard_normal((CLUSTERS, WIDTH), np.float32)
    host = rng.standard_normal((args.points, WIDTH), np.float32)
    host += truth[rng.integers(CLUSTERS, size=args.points)]

    points = cw.shard(host, args.devices.split(",") if args.devices else cw.devices())
    print(points)
    centres = cw.asarray(truth + rng.standard_normal(truth.shape, np.float32), device=points.device)

    times, shift = [], 1.0
    while shift > 1e-4 and len(times) < 100:
        start = time.perf_counter()
        previous, centres = centres, step(points, centres)
        shift = float(cw.max(cw.abs(centres - previous)))
        times.append(time.perf_counter() - start)
    fastest = f"the fastest in {min(times) * 1e3:.1f} ms"  # The first ones trace and compile.
    distance = np.abs(cw.to_numpy(centres) - truth).max()
    print(f"{len(times)} steps, {fastest}; within {distance:.3f} of the true centres")


if __name__ == "__main__":
    main()
