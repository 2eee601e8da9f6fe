"""Whole programs and copies. Each yields its rows for one device."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench import cases, matrices, peers, together
from crosswire.bench.peers import Function, Library
from crosswire.bench.race import summary
from crosswire.bench.timing import OURS, Row, seconds_per_call
from crosswire.plugin import Device, HostArray, Shape, dtypes

COPY_BYTES = 256 << 20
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


def _forms(device: Device, compilers: bool) -> Iterator[tuple[str, Library, Function]]:
    """Each way to run a program: its name, its library, and what it makes of a function."""
    libraries = [lib for lib in peers.contestants(device) if not isinstance(lib, peers.SciPy)]
    if compilers and device.backend == "cpu" and find_spec("jax"):
        libraries.append(peers.Jax(device))
    for library in libraries:
        if library.name == OURS:
            yield OURS, library, cw.jit
        elif not isinstance(library, peers.Jax):
            yield library.name, library, lambda function: function
        elif compilers:
            yield "jax.jit", library, library.jax.jit
        if compilers and isinstance(library, peers.Torch) and device.info.kind == "gpu":
            yield "torch.compile", library, partial(library.xp.compile, mode="reduce-overhead")


def _enter(
    row: Row, name: str, library: Library, work: Callable[[], Any], truth: HostArray
) -> None:
    error = cases.distance(library.fetch(work()), truth)
    if name == OURS:
        row.error = error
    if not error < 1e-3:
        raise ArithmeticError(f"wrong by {error:.1e}")
    for _ in range(3):  # Compilers record a program when it comes up again.
        library.wait(work())
    row.seconds[name] = seconds_per_call(work, library.wait)


def _race(
    label: str,
    device: Device,
    body: Function,
    inputs: Sequence[Any],
    loop: Function = lambda step, *args: step(*args),
    compilers: bool = True,
) -> Row:
    """``loop(step, *inputs)`` is timed, where ``step`` is ``body`` with a namespace, compiled."""
    row = Row("jit", label, str(device))
    truth = loop(partial(body, np), *[x.astype(np.float64) for x in inputs])
    for name, library, prepare in _forms(device, compilers):
        try:
            with warnings.catch_warnings(action="ignore"):
                args = [
                    library.put_sparse(x) if hasattr(x, "nnz") else library.put(x) for x in inputs
                ]
                _enter(
                    row,
                    name,
                    library,
                    partial(loop, prepare(partial(body, library.xp)), *args),
                    truth,
                )
        except Exception as error:
            row.failures[name] = summary(error)
    return row


def jitted(device: Device) -> Iterator[Row]:
    """Programs under ``jit``, beside the peers' eager and compiled forms."""
    x, y = (cases.values((2**24,), dtypes.float32, start) for start in (0, 1))
    yield _race("50 × tanh and centring, 1,024 floats", device, _centring, [x[:1024]])
    yield _race("8 elementwise ops and a sum, 2^24 floats", device, _chain, [x, y])


def gradients(device: Device) -> Iterator[Row]:
    """Conjugate gradients on a 3-D Laplacian, with one jitted call an iteration."""
    matrix = matrices.laplacian(47).astype(
        np.float64 if device.default_float == dtypes.float64 else np.float32
    )
    b = cases.values(matrix.shape[:1], matrix.dtype)
    label = f"conjugate gradients, {len(b):,} unknowns, an iteration"
    row = _race(label, device, _gradient_step, [matrix, b], _gradients, compilers=False)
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
            row, truth = Row("fusion", f"{case.label} by hand", str(device)), ours.fetch(built_in())
            _enter(row, "built-in", ours, built_in, truth)
            _enter(row, OURS, ours, partial(cw.jit(body), *args), truth)
            yield row


def copies(device: Device) -> Iterator[Row]:
    """Large copies from and to NumPy and each later device, beside the vendors' own calls."""
    host = cases.values((COPY_BYTES // 4,), dtypes.float32)
    ours, own = peers.contestants(device, peers.own_library(device)[:1])[:2]

    def row(label: str, *ways: tuple[Library, Callable[[], Any]]) -> Row:
        made = Row("copy", f"{label}, {COPY_BYTES >> 20} MiB", str(device))
        for library, work in ways:
            last = work()[-4096:]
            last = last if isinstance(last, np.ndarray) else library.fetch(last)
            if not np.array_equal(last, host[-4096:]):
                made.failures[library.name] = "wrong by a copy"
            library.wait(work())
            made.seconds[library.name] = seconds_per_call(work, library.wait)
        return made

    if device.backend != "cpu":
        yield row(f"NumPy -> {device}", *[(lib, partial(lib.put, host)) for lib in (ours, own)])
        yield row(
            f"{device} -> NumPy", *[(lib, partial(lib.fetch, lib.put(host))) for lib in (ours, own)]
        )
    for other in _later(device):
        for origin, target in (device, other), (other, device):
            here, there = (peers.contestants(d, peers.own_library(d)[:1]) for d in (origin, target))
            yield row(
                f"{origin} -> {target}",
                (there[0], partial(here[0].put(host).to_device, target)),
                (there[1], partial(_through_the_host, here[1], there[1], here[1].put(host))),
            )


def _through_the_host(origin: Library, target: Library, x: Any) -> Any:
    return target.put(origin.fetch(x))


def _later(device: Device) -> list[Device]:
    listed = cw.devices()
    return listed[listed.index(device) + 1 :] if device in listed else []


def _apart(device: Device) -> list[Device]:
    """The later devices that can work beside this one. Two on the host must share out its cores."""
    return [
        other
        for other in _later(device)
        if len(together.distinct([device, other])) == 2
        or device.info.compute_units + other.info.compute_units <= (os.cpu_count() or 1)
    ]


def added_device(device: Device) -> Iterator[Row]:
    """A program given one more device, beside the same on its own device."""
    programs: list[tuple[str, Function, list[Shape]]] = [
        ("50 × tanh and centring", partial(_centring, cw), [(1024,)]),
        ("8 elementwise ops and a sum", partial(_chain, cw), [(2**22,)] * 2),
        ("8 layers", together.layers, [(1024, 512), (512, 512)]),
    ]
    for other in _later(device):
        for label, body, shapes in programs:
            args = [cw.asarray(cases.values(s, dtypes.float32) / 16, device=device) for s in shapes]
            row = Row("place", f"{label}, with {other} too", str(device))
            truth = cw.to_numpy(body(*args))
            for name, devices in ("alone", [device]), (OURS, [device, other]):
                work = partial(cw.jit(body, devices=devices), *args)
                _enter(row, name, peers.Crosswire(device), work, truth)
            yield row


def overlapped(device: Device) -> Iterator[Row]:
    """Independent work on this device and each later one, beside the longer part alone."""
    for other in _apart(device):
        row = together.overlap([device, other], 0.5)
        longer = max(row.seconds.pop(str(d)) for d in (device, other))
        row.seconds["the longer part"] = longer
        yield row


def sharded(device: Device) -> Iterator[Row]:
    """Compute-bound work on data sharded over two devices, beside the sum of their rates."""
    layers, wait = cw.jit(together.layers), together.wait
    for other in _apart(device):
        row = Row("shard", f"matmul and tanh, sharded with {other}", str(device))
        parts = [together.part(d, 0.05) for d in (device, other)]
        rate = sum(len(p[0]) * p[2] / seconds_per_call(layers, wait, [p]) for p in parts)
        x, weight, depth = parts[0]
        args = cw.shard(x, [device, other]), weight, depth
        row.error = together.error(layers(*args), depth)
        row.seconds[OURS] = seconds_per_call(layers, wait, [args])
        row.seconds["the sum of their rates"] = len(x) * depth / rate
        yield row


PROGRAMS: dict[str, Callable[[Device], Iterable[Row]]] = {
    "jit": jitted,
    "gradients": gradients,
    "fusion": by_hand,
    "copy": copies,
    "place": added_device,
    "overlap": overlapped,
    "shard": sharded,
}
