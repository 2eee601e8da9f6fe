"""Programs from physics and engineering."""

from typing import Any

import numpy as np

from crosswire.bench.suite.program import Draw, program


@program(
    lambda r, n: [r.complex(n, n, scale=0.5), r.complex(n, n, scale=0.2)],
    gpu=(2048,),
    cpu=(1024,),
    tiny=(7,),
    part=(np.s_[::31],) * 2,
)
def quadratic_map(xp: Any, z: Any, b: Any) -> Any:
    for _ in range(16):
        z = z * z * (0.6 + 0.5j) + b
    return z


@program(lambda r, n: [r.normal(n, n)], gpu=(4096,), cpu=(1024,), tiny=(7,))
def periodic_heat(xp: Any, u: Any) -> Any:
    for _ in range(10):
        vertical = xp.roll(u, 1, axis=0) + xp.roll(u, -1, axis=0)
        horizontal = xp.roll(u, 1, axis=1) + xp.roll(u, -1, axis=1)
        u = u + 0.1 * (vertical + horizontal - 4 * u)
    return u


@program(lambda r, n: [r.normal(n, 3), r.uniform(n)], gpu=(8192,), cpu=(2048,), tiny=(13,))
def gravity(xp: Any, position: Any, mass: Any) -> Any:
    offset = position[None, :, :] - position[:, None, :]
    squared = xp.sum(offset * offset, axis=-1) + 0.01
    return xp.sum(offset * (mass / (squared * xp.sqrt(squared)))[:, :, None], axis=1)


@program(
    lambda r, n: [r.normal(n, n, n), r.normal(n, n, n), r.uniform(n, n, n, high=0.3)],
    gpu=(320,),
    cpu=(160,),
    tiny=(7,),
)
def acoustic_wave(xp: Any, now: Any, before: Any, speed: Any) -> Any:
    inner = now[1:-1, 1:-1, 1:-1]
    laplacian = now[2:, 1:-1, 1:-1] + now[:-2, 1:-1, 1:-1] - 6 * inner
    laplacian = laplacian + now[1:-1, 2:, 1:-1] + now[1:-1, :-2, 1:-1]
    laplacian = laplacian + now[1:-1, 1:-1, 2:] + now[1:-1, 1:-1, :-2]
    return 2 * inner - before[1:-1, 1:-1, 1:-1] + speed[1:-1, 1:-1, 1:-1] ** 2 * laplacian


_VELOCITIES = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]


def _lattice(r: Draw, n: int) -> list[Any]:
    cx, cy = np.array(_VELOCITIES, np.float32).T.reshape(2, 9, 1, 1)
    weight = 4 / 9 / 4 ** (cx * cx + cy * cy)
    return [weight * r.uniform(9, n, n, low=0.8, high=1.2), cx, cy, weight]


@program(_lattice, gpu=(2048,), cpu=(512,), tiny=(5,))
def lattice_boltzmann(xp: Any, f: Any, cx: Any, cy: Any, weight: Any) -> Any:
    density = xp.sum(f, axis=0)
    ux, uy = xp.sum(f * cx, axis=0) / density, xp.sum(f * cy, axis=0) / density
    along = 3 * (cx * ux + cy * uy)
    balanced = weight * density * (1 + along + along**2 / 2 - 1.5 * (ux**2 + uy**2))
    f = f + 1.2 * (balanced - f)
    return xp.stack([xp.roll(f[i], shift, axis=(0, 1)) for i, shift in enumerate(_VELOCITIES)])


@program(
    lambda r, n: [r.normal(n, 3, scale=5)],
    gpu=(2**22,),
    cpu=(2**18,),
    tiny=(11,),
    part=(np.s_[::257],),
)
def lorenz_ensemble(xp: Any, state: Any) -> Any:
    def rate(s: Any) -> Any:
        x, y, z = s[:, 0], s[:, 1], s[:, 2]
        return xp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], axis=1)

    for _ in range(4):
        state = state + 0.01 * rate(state + 0.005 * rate(state))
    return state


@program(
    lambda r, n: [r.uniform(n, low=1, high=2), r.normal(n, scale=0.3)],
    gpu=(2**23,),
    cpu=(2**20,),
    tiny=(17,),
)
def shallow_water(xp: Any, depth: Any, flow: Any) -> Any:
    for _ in range(2):
        h = xp.concat([depth[:1], depth, depth[-1:]])
        q = xp.concat([-flow[:1], flow, -flow[-1:]])
        speed = xp.abs(q / h) + xp.sqrt(9.81 * h)
        step, fastest = 0.4 / xp.max(speed), xp.maximum(speed[1:], speed[:-1])
        momentum = q * q / h + 9.81 / 2 * h * h
        mass_flux = (q[1:] + q[:-1] - fastest * (h[1:] - h[:-1])) / 2
        flow_flux = (momentum[1:] + momentum[:-1] - fastest * (q[1:] - q[:-1])) / 2
        depth, flow = depth - step * xp.diff(mass_flux), flow - step * xp.diff(flow_flux)
    return depth, flow


PROGRAMS = (
    quadratic_map,
    periodic_heat,
    gravity,
    acoustic_wave,
    lattice_boltzmann,
    lorenz_ensemble,
    shallow_water,
)
