"""Ten programs that nothing is tuned for. They show whether a gain on the others carries over.

Whoever works on the compiler does not read, profile or time them one by one.
"""

from typing import Any

import numpy as np

from crosswire.bench.suite.program import Draw, program


@program(lambda r, n: [r.whole(n, 3, below=4096) / 256], gpu=(8000,), cpu=(2500,), tiny=(29,))
def soft_spheres(xp: Any, position: Any) -> Any:
    offset = position[:, None, :] - position[None, :, :]
    offset = offset - 16 * xp.round(offset / 16)
    squared = xp.sum(offset**2, axis=-1)
    near = (squared > 0) & (squared < 25)
    inverse = 1 / (squared + 1) ** 3
    return xp.sum(xp.where(near, inverse * (inverse - 2), 0.0), axis=1), xp.sum(near, axis=1)


@program(
    lambda r, n: [r.complex(n, n, scale=0.7), r.uniform(n, 1)], gpu=(2048,), cpu=(640,), tiny=(7,)
)
def ginzburg_landau(xp: Any, field: Any, growth: Any) -> Any:
    for _ in range(3):
        tall = xp.concat([field[1:2], field, field[-2:-1]], axis=0)
        sides = xp.roll(field, 1, axis=1) + xp.roll(field, -1, axis=1)
        laplacian = tall[2:] + tall[:-2] + sides - 4 * field
        power = xp.real(field * xp.conj(field))
        field = field + 0.05 * ((growth - (1 - 0.8j) * power) * field + (1 + 0.5j) * laplacian)
    return field, xp.mean(power, axis=1)


@program(
    lambda r, n, months: [r.normal(n, months), r.uniform(n, 1), r.uniform(months, high=0.005)],
    gpu=(50_000, 360),
    cpu=(5000, 360),
    tiny=(7, 11),
)
def loan_losses(xp: Any, stress: Any, balance: Any, rates: Any) -> Any:
    hazard = 0.01 / (1 + xp.exp(1 - stress))
    survival = xp.cumulative_prod(1 - hazard, axis=1)
    discount = xp.exp(-xp.cumulative_sum(rates, axis=0))
    losses = balance * (survival[:, :-1] - survival[:, 1:]) * discount[1:]
    return xp.sum(losses, axis=1), xp.sum(losses, axis=0)


@program(
    lambda r, h, w: [r.whole(h, w, below=256), r.whole(h, w, below=256)],
    gpu=(1080, 1920),
    cpu=(480, 640),
    tiny=(5, 23),
)
def stereo_disparity(xp: Any, left: Any, right: Any) -> Any:
    width = left.shape[1]
    cost = xp.stack([xp.abs(left[:, 15:] - right[:, 15 - d : width - d]) for d in range(16)])
    cost = cost[:, :-2] + cost[:, 1:-1] + cost[:, 2:]
    cost = cost[:, :, :-2] + cost[:, :, 1:-1] + cost[:, :, 2:]
    return xp.argmin(cost, axis=0), xp.min(cost, axis=0)


@program(
    lambda r, n: [r.normal(n, n), r.weights(8, 8), r.uniform(8, 8)],
    gpu=(4096,),
    cpu=(1536,),
    tiny=(16,),
)
def block_denoising(xp: Any, image: Any, basis: Any, threshold: Any) -> Any:
    n = image.shape[0] // 8
    blocks = xp.permute_dims(xp.reshape(image, (n, 8, n, 8)), (0, 2, 1, 3))
    spectrum = basis @ blocks @ basis.T
    spectrum = xp.sign(spectrum) * xp.maximum(xp.abs(spectrum) - threshold, 0.0)
    return xp.reshape(xp.permute_dims(basis.T @ spectrum @ basis, (0, 2, 1, 3)), image.shape)


@program(
    lambda r, draws, n: [r.indices(draws, n, below=n), r.normal(n), r.normal(n)],
    gpu=(2000, 10_000),
    cpu=(400, 5000),
    tiny=(5, 23),
    part=(np.s_[::13],),
)
def bootstrap_slopes(xp: Any, picks: Any, x: Any, noise: Any) -> Any:
    xs, ys = x[picks], (1 + 2 * x + noise)[picks]
    centred = xs - xp.mean(xs, axis=1, keepdims=True)
    slope = xp.sum(centred * ys, axis=1) / xp.sum(centred**2, axis=1)
    return slope, xp.mean(ys, axis=1) - slope * xp.mean(xs, axis=1)


def _chains(r: Draw, chains: int, steps: int, states: int) -> list[Any]:
    return [r.indices(chains, steps, below=50), r.normal(50, states), r.normal(states, states)]


@program(_chains, gpu=(2**15, 8, 24), cpu=(2048, 8, 24), tiny=(5, 3, 7), part=(np.s_[::31],))
def hidden_markov(xp: Any, seen: Any, emission: Any, transition: Any) -> Any:
    belief = emission[seen[:, 0]]
    for step in range(1, seen.shape[1]):
        paths = belief[:, :, None] + transition
        peak = xp.max(paths, axis=1)
        total = xp.sum(xp.exp(paths - peak[:, None, :]), axis=1)
        belief = peak + xp.log(total) + emission[seen[:, step]]
    return belief


def _roads(r: Draw, nodes: int, degree: int) -> list[Any]:
    neighbours = r.indices(nodes, degree, below=nodes)
    return [r.whole(nodes, below=1000), neighbours, r.whole(nodes, degree, below=50)]


@program(_roads, gpu=(2**20, 6), cpu=(2**17, 6), tiny=(13, 3))
def bellman_ford(xp: Any, distance: Any, neighbours: Any, lengths: Any) -> Any:
    for _ in range(4):
        offers = distance[neighbours] + lengths
        distance = xp.minimum(distance, xp.min(offers, axis=1))
    best = xp.argmin(offers, axis=1, keepdims=True)
    return distance, xp.take_along_axis(neighbours, best, axis=1)


def _feature_maps(r: Draw, n: int, side: int, c: int) -> list[Any]:
    return [r.normal(n, side, side, c), r.normal(c), r.weights(c, 8), r.weights(8, c)]


@program(_feature_maps, gpu=(32, 64, 128), cpu=(4, 64, 128), tiny=(2, 6, 8), part=(np.s_[-1:],))
def squeeze_and_excite(xp: Any, x: Any, gain: Any, squeeze: Any, excite: Any) -> Any:
    n, side, _, channels = x.shape
    groups = xp.reshape(x, (n, side * side, channels // 4, 4))
    groups = groups - xp.mean(groups, axis=(1, 3), keepdims=True)
    groups = groups / xp.sqrt(xp.mean(groups**2, axis=(1, 3), keepdims=True) + 1e-5)
    y = xp.reshape(groups, x.shape) * gain
    y = y / (1 + xp.exp(-y))
    gate = 1 / (1 + xp.exp(-xp.maximum(xp.mean(y, axis=(1, 2)) @ squeeze, 0.0) @ excite))
    y = xp.reshape(x + y * gate[:, None, None, :], (n, side // 2, 2, side // 2, 2, channels))
    return xp.max(y, axis=(2, 4))


def _regression(r: Draw, n: int, k: int, hidden: int) -> list[Any]:
    return [r.normal(n, k), r.uniform(n, 1), r.weights(k, hidden), r.weights(hidden, 1)]


@program(_regression, gpu=(2**17, 32, 64), cpu=(2**15, 32, 64), tiny=(13, 3, 5))
def backpropagation(xp: Any, x: Any, target: Any, first: Any, second: Any) -> Any:
    hidden = xp.tanh(x @ first + 0.1)
    error = (hidden @ second - target) / x.shape[0]
    back = error * second.T * (1 - hidden**2)
    return x.T @ back, xp.sum(back, axis=0), hidden.T @ error, xp.sum(error**2)


PROGRAMS = (
    soft_spheres,
    ginzburg_landau,
    loan_losses,
    stereo_disparity,
    block_denoising,
    bootstrap_slopes,
    hidden_markov,
    bellman_ford,
    squeeze_and_excite,
    backpropagation,
)
