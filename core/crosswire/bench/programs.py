"""Whole programs under ``jit``, and the list of all benchmarks that are not single calls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench import (
    attention,
    cases,
    construction,
    convolutions,
    copies,
    kernels,
    matrices,
    peers,
    recording,
    shapes,
    together,
)
from crosswire.bench.peers import Library
from crosswire.bench.timing import OURS, Function, Loop, Row, heat, in_turn, settle
from crosswire.plugin import Device, HostArray, Shape, dtypes

ITERATIONS = 20


def _centring(xp: Any, x: Any) -> Any:
    for _ in range(50):
        x = xp.tanh(x * 1.01)
        x = x - xp.mean(x)
    return x


def _chain(xp: Any, x: Any, y: Any) -> Any:
    return xp.sum(xp.sqrt(xp.abs(x * y + 1.5)) * 0.5 + (x - y) * x)


def _gradient_step(xp: Any, matrix: Any, x: Any, r: Any, p: Any, squared: Any) -> tuple[Any, ...]:
    """One iteration of conjugate gradients."""
    q = matrix @ p
    alpha = squared / (p @ q)
    r = r - alpha * q
    new = r @ r
    return x + alpha * p, r, r + new / squared * p, new


def _gradients(step: Function, matrix: Any, b: Any) -> Any:
    state = b * 0, b, b, b @ b
    for _ in range(ITERATIONS):
        state = step(matrix, *state)
    return state[0]


def _softmax(x: Any) -> Any:
    weights = cw.exp(x - cw.max(x, axis=-1, keepdims=True))
    return weights / cw.sum(weights, axis=-1, keepdims=True)


def _rms_norm(x: Any, weight: Any) -> Any:
    return x / cw.sqrt(cw.mean(x**2, axis=-1, keepdims=True) + 1e-5) * weight


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    mean, variance = cw.mean(x, axis=-1, keepdims=True), cw.var(x, axis=-1, keepdims=True)
    return (x - mean) / cw.sqrt(variance + 1e-5) * weight + bias


Error = Callable[[Library, Any], float]
"""How far a library's result is from the truth."""


def _distance_from(truth: HostArray) -> Error:
    return lambda library, result: cases.distance(library.fetch(result), truth)


def _checked_loop(
    row: Row,
    name: str,
    library: Library,
    work: Callable[[], Any],
    error: Error,
    tolerance: float = together.TOLERANCE,
) -> Loop:
    row.check(name, error(library, work()), tolerance)
    settle()
    for _ in range(3):  # Compilers record a program when it comes up again.
        library.wait(work())
    return Loop(work, library.wait)


def _once(step: Function, *args: Any) -> Any:
    return step(*args)


def race(
    row: Row,
    libraries: Sequence[Library],
    body: Function,
    inputs: Sequence[Any],
    error: Error,
    tolerance: float,
    workload: str,
    loop: Function = _once,
) -> None:
    """``loop(step, *inputs)`` is timed, where ``step`` is ``body`` with a namespace, compiled."""
    with heat(row, libraries[0].device) as enter:
        for library in [lib for lib in libraries if lib.runs(workload)]:
            with row.attempt(name := library.name):
                for step in library.forms(partial(body, library.namespace()), workload):
                    work = partial(loop, step, *map(library.put_any, inputs))
                    enter(name, _checked_loop(row, name, library, work, error, tolerance))


def _race(
    label: str,
    device: Device,
    body: Function,
    inputs: Sequence[Any],
    loop: Function = _once,
    workload: str = "jit",
) -> Row:
    row = Row("jit", label, str(device))
    error = _distance_from(loop(partial(body, np), *[x.astype(np.float64) for x in inputs]))
    race(row, peers.contestants(device), body, inputs, error, together.TOLERANCE, workload, loop)
    return row


def _compare(row: Row, ours: Library, ways: dict[str, Callable[[], Any]]) -> Row:
    """Times several ways to one result in Crosswire. They must agree with the first."""
    error = _distance_from(ours.fetch(next(iter(ways.values()))()))
    loops = [_checked_loop(row, name, ours, work, error) for name, work in ways.items()]
    row.seconds.update(zip(ways, in_turn(loops), strict=True))
    return row


def jitted(device: Device) -> Iterator[Row]:
    """Programs under ``jit``, beside the peers' eager and compiled forms."""
    x, y = (cases.values((2**24,), dtypes.float32, start) for start in (0, 1))
    yield _race("50 × tanh and centring, 1,024 floats", device, _centring, [x[:1024]])
    yield _race("8 elementwise ops and a sum, 2^24 floats", device, _chain, [x, y])


def gradients(device: Device) -> Iterator[Row]:
    """Conjugate gradients on a 3-D Laplacian, with one jitted call an iteration."""
    matrix = matrices.laplacian(47).astype(device.default_float)
    b = cases.values(matrix.shape[:1], matrix.dtype)
    label = f"conjugate gradients, {len(b):,} unknowns, an iteration"
    row = _race(label, device, _gradient_step, [matrix, b], _gradients, "gradients")
    row.seconds = {name: seconds / ITERATIONS for name, seconds in row.seconds.items()}
    yield row


def by_hand(device: Device) -> Iterator[Row]:
    """Softmax and the norms written in simple ops under ``jit``, beside the built-in ones."""
    ours = peers.Crosswire(device)
    for name, body in ("softmax", _softmax), ("rms_norm", _rms_norm), ("layer_norm", _layer_norm):
        for shape in (4096, 4096), (100_000, 50), (4, 128_256):
            case = cases.rows(name, shape)
            args = list(map(ours.put, case.inputs()))
            built_in = partial(getattr(cw.nn, name), *args)
            row = Row("fusion", f"{case.label} by hand", str(device))
            yield _compare(row, ours, {"built-in": built_in, OURS: partial(cw.jit(body), *args)})


def added_device(device: Device) -> Iterator[Row]:
    """A program given one more device, beside the same on its own device."""
    programs: list[tuple[str, Function, list[Shape]]] = [
        ("50 × tanh and centring", partial(_centring, cw), [(1024,)]),
        ("8 elementwise ops and a sum", partial(_chain, cw), [(2**22,)] * 2),
        ("8 layers", together.layers, [(1024, 512), (512, 512)]),
    ]
    for other in together.later(device):
        for label, body, sizes in programs:
            args = [cw.asarray(cases.values(s, dtypes.float32) / 16, device=device) for s in sizes]
            row = Row("place", f"{label}, with {other} too", str(device))
            alone = partial(cw.jit(body, devices=[device]), *args)
            joined = partial(cw.jit(body, devices=[device, other]), *args)
            yield _compare(row, peers.Crosswire(device), {"alone": alone, OURS: joined})


PROGRAMS: dict[str, Callable[[Device], Iterable[Row]]] = {
    "conv": convolutions.rows,
    "attention": attention.rows,
    "jit": jitted,
    "gradients": gradients,
    "fusion": by_hand,
    "construction": lambda device: construction.rows(peers.contestants(device)),
    "shapes": shapes.rows,
    "recording": recording.rows,
    "kernels": kernels.rows,
    "kernel-calls": kernels.calls,
    "copy": copies.rows,
    "place": added_device,
    "overlap": together.overlapped,
    "turns": together.taking_turns,
    "shard": together.sharded,
}
