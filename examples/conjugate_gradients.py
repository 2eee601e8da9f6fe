"""Solves Poisson's equation on a square grid by conjugate gradients, with each step under ``jit``.

python examples/conjugate_gradients.py [DEVICE]
"""

import sys

import scipy.sparse

import crosswire as cw

SIDE = 100
STEPS_PER_CHECK = 10
"""Looking at the residual waits for the device, so it is not done at every step."""


def laplacian(side: int) -> scipy.sparse.csr_array:
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.csr_array(scipy.sparse.kronsum(line, line))


@cw.jit
def step(a, x, residual, direction, energy):
    pushed = a @ direction
    # An exact solution has no direction left, and must stay as it is.
    length = cw.where(energy > 0, energy / cw.vecdot(direction, pushed), 0)
    residual = residual - length * pushed
    left = cw.vecdot(residual, residual)
    return (
        x + length * direction,
        residual,
        residual + cw.where(left > 0, left / energy, 0) * direction,
        left,
    )


def solve(a: cw.sparse.csr_array, b: cw.Array, tolerance: float) -> cw.Array:
    """The ``x`` with ``a @ x == b``, for a symmetric and positive definite ``a``."""
    energy = cw.vecdot(b, b)
    state, goal = (cw.zeros_like(b), b, b, energy), tolerance**2 * float(energy)
    for _ in range(b.size):
        if float(state[-1]) <= goal:
            return state[0]
        for _ in range(STEPS_PER_CHECK):
            state = step(a, *state)
    raise ArithmeticError("no convergence: is the matrix symmetric and positive definite?")


def main(device: str | None = None) -> cw.Array:
    place = cw.device(device)
    a = cw.sparse.csr_array(laplacian(SIDE).astype(place.default_float), device=place)
    b = cw.ones(SIDE**2, device=place)
    x = solve(a, b, tolerance=1e-6)
    miss = cw.linalg.vector_norm(a @ x - b) / cw.linalg.vector_norm(b)
    print(f"{x.size:,} unknowns on {x.device}: relative residual {miss:.1e}")
    return x


if __name__ == "__main__":
    main(*sys.argv[1:])
