"""What calls cost around their kernels: at new shapes, and under ``jit`` when its Python runs."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench.timing import OURS, Function, Loop, Row, in_turn
from crosswire.plugin import Device

LENGTHS = 3000
PASSES = 5
OPS = 200
LONG_LOOP = 10**6
ARGUMENTS = 1000
GRIDS = (64, 512, 2048)
"""The sides of the solver's grids."""
TURNS = 100
"""After so many the solver gives up, which on these grids is before it converges."""


def rows(device: Device) -> Iterator[Row]:
    yield from _new_shapes(device)
    yield from _under_jit(device)


def _new_shapes(device: Device) -> Iterator[Row]:
    """Each pass has lengths of its own, spread over the range. The first compiles."""
    calls: dict[str, Function] = {
        "a[:n] @ a[:n]": lambda a, n: a[:n] @ a[:n],
        "a[:n] * 2": lambda a, n: a[:n] * 2,
        "sum(a[:n])": lambda a, n: a[:n].sum(),
    }
    host = np.random.default_rng(0).random(LENGTHS, np.float32)
    arrays: dict[str, Any] = {OURS: cw.asarray(host, device=device, copy=True)}
    waits: dict[str, Function] = {OURS: cw.synchronize}
    if device.backend == "cuda":
        cupy = device.runtime.namespace
        arrays["cupy"], waits["cupy"] = cupy.asarray(host), lambda result: result.get()
    else:
        arrays["numpy"], waits["numpy"] = host, id
    for label, function in calls.items():
        row = Row("recording", f"{label} for each n up to {LENGTHS:,}", str(device))
        for name, a in arrays.items():
            _forget_shapes(device)
            passes = [range(start, LENGTHS, PASSES + 1) for start in range(1, PASSES + 2)]
            times = [_seconds(partial(function, a), lengths, waits[name]) for lengths in passes]
            row.seconds[name] = float(np.median(times[1:]))
        yield row


def _forget_shapes(device: Device) -> None:
    """Make so many other specs that those of the row before are gone."""
    x = cw.empty((8 * LENGTHS, 2), device=device)
    for length in range(len(x)):
        x[length:, :]


def _seconds(function: Function, arguments: Sequence[Any], wait: Function) -> float:
    start = time.perf_counter()
    for argument in arguments:
        result = function(argument)
    wait(result)
    return (time.perf_counter() - start) / len(arguments)


def _recorded(function: Function) -> Function:
    """The function under ``jit``, with a call that no proof covers, so that its Python runs."""

    def unprovable(*args: Any) -> Any:
        id(args)
        return function(*args)

    return cw.jit(unprovable)


def _chain(x: cw.Array, ops: int = OPS) -> cw.Array:
    for _ in range(ops // 4):
        x = cw.tanh(x * 1.1)
        x = x - cw.mean(x)
    return x


def _decay(params: list[cw.Array]) -> None:
    for p in params:
        p *= 0.999


def _single_elements(x: cw.Array) -> int:
    return sum([1 for i in range(len(x)) if x[i] > 0])


class _Solver:
    """Conjugate gradients on a grid, with a convergence test and its state in attributes."""

    def __init__(self, b: cw.Array) -> None:
        self.b, self.padded = b, cw.zeros([n + 2 for n in b.shape], dtype=b.dtype, device=b.device)

    def push(self, p: cw.Array) -> cw.Array:
        u = self.padded
        u[1:-1, 1:-1] = p
        return 4 * p - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]

    def solve(self) -> cw.Array:
        self.x, self.r, self.p, self.turns = cw.zeros_like(self.b), self.b, self.b, 0
        squared = cw.sum(self.r * self.r)
        while squared > 1e-6 and self.turns < TURNS:
            pushed = self.push(self.p)
            alpha = squared / cw.sum(self.p * pushed)
            self.x += alpha * self.p
            self.r = self.r - alpha * pushed
            squared, before = cw.sum(self.r * self.r), squared
            self.p = self.r + squared / before * self.p
            self.turns += 1
        return self.x


def _under_jit(device: Device) -> Iterator[Row]:
    def raced(label: str, ours: Function, eager: Function, *args: Any, per: int = 1) -> Row:
        wait = lambda result: cw.synchronize(device)  # noqa: E731
        ours(*args)  # It compiles, which `Loop` would take for the time of a slow call.
        times = in_turn([Loop(f, wait, [args]) for f in (ours, eager)])
        seconds = dict(zip((OURS, "eager"), [t / per for t in times], strict=True))
        return Row("recording", label, str(device), seconds)

    draw = partial(cw.random.default_rng(0, device=device).standard_normal, dtype=cw.float32)
    x, params = draw(1024), [draw(16) for _ in range(ARGUMENTS)]
    yield raced(f"{OPS} small ops, Python skipped", cw.jit(_chain), _chain, x)
    yield raced(f"{OPS} small ops, Python run", _recorded(_chain), _chain, x)
    for way, jit in (("skipped", cw.jit), ("run", _recorded)):
        firsts = [_seconds(jit(_chain), [x], cw.synchronize) for _ in range(2 * PASSES)]
        label = f"their first call, Python {way}, for each op"
        yield Row("recording", label, str(device), {OURS: float(np.median(firsts)) / OPS})
    ops = LONG_LOOP // (1 if device.backend == "cpu" else 10)
    yield raced(f"a loop of {ops:,} ops, for each op", _recorded(_chain), _chain, x, ops, per=ops)
    yield raced(f"{ARGUMENTS:,} written arguments", cw.jit(_decay), _decay, params)
    label = "a branch on each element, for each"
    yield raced(label, cw.jit(_single_elements), _single_elements, x, per=len(x))
    for side in GRIDS:
        label = f"a turn of a solver with a convergence test, {side}²"
        solver = _Solver(draw((side, side)))
        yield raced(label, cw.jit(_Solver.solve), _Solver.solve, solver, per=TURNS)
