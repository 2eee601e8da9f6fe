"""Programs that estimate, cluster and summarise."""

from typing import Any

import numpy as np

from crosswire.bench.suite.program import Draw, program


@program(
    lambda r, n: [r.normal(n, 3), r.normal(n, 3)],
    gpu=(10_000,),
    cpu=(3000,),
    tiny=(13,),
    part=(np.s_[::31],),
)
def kernel_density(xp: Any, points: Any, samples: Any) -> Any:
    squared = xp.sum((points[:, None, :] - samples[None, :, :]) ** 2, axis=-1)
    return xp.sum(xp.exp(-squared / 0.5), axis=1)


@program(
    lambda r, n, k, axes: [r.whole(n, axes, below=256), r.whole(k, axes, below=256)],
    gpu=(2**18, 64, 16),
    cpu=(2**15, 64, 16),
    tiny=(23, 5, 3),
    part=(np.s_[::31],),
)
def nearest_centre(xp: Any, points: Any, centres: Any) -> Any:
    return xp.argmin(xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1), axis=1)


@program(lambda r, n: [r.uniform(n, n)], gpu=(4000,), cpu=(1200,), tiny=(7,))
def sinkhorn(xp: Any, cost: Any) -> Any:
    plan = xp.exp(-cost / 0.2)
    for _ in range(10):
        plan = plan / xp.sum(plan, axis=1, keepdims=True)
        plan = plan / xp.sum(plan, axis=0, keepdims=True)
    return plan


def _mixture(r: Draw, n: int, k: int, axes: int) -> list[Any]:
    return [r.normal(n, axes), r.normal(k, axes), r.uniform(k, axes, low=1, high=2), r.normal(k)]


@program(_mixture, gpu=(2**19, 16, 8), cpu=(2**17, 16, 8), tiny=(23, 3, 2))
def gaussian_mixture(xp: Any, x: Any, means: Any, variances: Any, log_prior: Any) -> Any:
    terms = (x[:, None, :] - means) ** 2 / variances + xp.log(variances)
    log_joint = log_prior - 0.5 * xp.sum(terms, axis=-1)
    peak = xp.max(log_joint, axis=1, keepdims=True)
    evidence = peak + xp.log(xp.sum(xp.exp(log_joint - peak), axis=1, keepdims=True))
    shares = xp.exp(log_joint - evidence)
    counts = xp.sum(shares, axis=0)
    return shares.T @ x / counts[:, None], counts, xp.mean(evidence)


@program(
    lambda r, n, k: [r.normal(n, k) + r.normal(n, 1)],
    gpu=(50_000, 256),
    cpu=(10_000, 128),
    tiny=(19, 5),
)
def correlation(xp: Any, x: Any) -> Any:
    scores = (x - xp.mean(x, axis=0)) / xp.std(x, axis=0)
    return xp.clip(scores.T @ scores / x.shape[0], -1, 1)


def _table(r: Draw, rows: int, columns: int) -> list[Any]:
    return [r.uniform(rows, columns) ** 2, r.uniform(rows, columns) < 0.9]


@program(_table, gpu=(10**6, 30), cpu=(10**5, 30), tiny=(31, 3))
def masked_moments(xp: Any, x: Any, present: Any) -> Any:
    count = xp.sum(xp.astype(present, x.dtype), axis=0)
    mean = xp.sum(xp.where(present, x, 0.0), axis=0) / count
    deviation = xp.where(present, x - mean, 0.0)
    m2, m3, m4 = [xp.sum(deviation**power, axis=0) / count for power in (2, 3, 4)]
    return mean, m2, m3 / m2**1.5, m4 / m2**2, xp.max(xp.abs(deviation), axis=0)


PROGRAMS = kernel_density, nearest_centre, sinkhorn, gaussian_mixture, correlation, masked_moments
