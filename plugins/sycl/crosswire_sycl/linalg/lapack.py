"""One matrix on the CPU device: oneMKL's routines, with the copies and checks done by the host.

dpnp's own functions spend 25 to 400 µs on each copy around those routines. LAPACK's matrices are
column-major, so it sees the transpose of each array here.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from dpnp.backend.extensions.lapack import _lapack_impl as routines

from crosswire.plugin import Call, Handle, HostArray, Kernel, Shape, Spec, dtypes
from crosswire.plugin.matrices import PIVOTING, all_finite
from crosswire_sycl.device.card import card
from crosswire_sycl.device.library import raw
from crosswire_sycl.device.memory import host_view


class _Array(NamedTuple):
    """The same memory, as NumPy and as oneMKL take it."""

    host: HostArray
    usm: Any


_Run = Callable[..., None]
"""Calls the routine of a name, and waits for it."""


def kernel(call: Call) -> Kernel:
    name, on, x = call.op.name, card(call.device), call.inputs[0]
    method, shapes = _method(call)
    scratch = tuple([Spec(call.device, x.dtype, shape) for shape in shapes])
    if name in ("det", "slogdet"):
        scratch += (Spec(call.device, dtypes.int64, x.shape[:1]),)
    specs, count = (*call.inputs, *call.outputs, *scratch), len(call.inputs)

    def routine(name: str, *args: object) -> None:
        released, _ = getattr(routines, f"_{name}")(on.queue, *args)
        released.wait()

    def succeeds(arrays: list[_Array]) -> bool:
        if name in ("svd", "svdvals") and not all_finite(arrays[0].host):
            return False
        try:
            with np.errstate(all="ignore"):
                method(routine, *arrays)
        except ValueError:  # Of which dpnp's LinAlgError is one.
            return False
        if name not in PIVOTING or all_finite(arrays[count].host):
            return True
        # The routine raises for a zero pivot, so a right side is to blame unless the matrix is.
        return name == "solve" and not np.isnan(arrays[0].host).any()

    def run(*handles: Handle) -> None:
        on.drain()
        arrays = [_Array(host_view(*pair), raw(*pair)) for pair in zip(handles, specs, strict=True)]
        if not succeeds(arrays):
            for output in arrays[count : count + len(call.outputs)]:
                output.host[...] = np.nan

    bound = call.device.runtime.bind(run, call.device)
    return Kernel(bound, f"oneMKL {name}", scratch=scratch, library=True)


def _method(call: Call) -> tuple[Callable[..., None], list[Shape]]:
    """What computes a call from its inputs, outputs and workspace, and the shapes of the last."""
    m, n = call.inputs[0].shape
    first = call.outputs[0].shape
    methods: dict[str, tuple[Callable[..., None], list[Shape]]] = {
        "cholesky": (_cholesky, []),
        "inv": (_inv, [(n, n)]),
        "solve": (_solve, [(n, n), first[::-1]]),
        "det": (_det, [(n, n)]),
        "slogdet": (_slogdet, [(n, n)]),
        "qr": (_qr, [(max((n, *first[1:])), m), (min(m, n),)]),
        "svd": (_svd, [(m, n)]),
        "svdvals": (_svdvals, [(m, n), (), ()]),
    }
    return methods[call.op.name]


def _cholesky(run: _Run, x: _Array, out: _Array) -> None:
    # The routine leaves the other triangle as it is.
    out.host[...] = np.tril(x.host)
    run("potrf", out.usm, 0)


def _inv(run: _Run, x: _Array, out: _Array, work: _Array) -> None:
    work.host[...], out.host[...] = x.host, 0
    np.fill_diagonal(out.host, 1)
    run("gesv", work.usm.T, out.usm.T)


def _solve(run: _Run, a: _Array, b: _Array, out: _Array, left: _Array, right: _Array) -> None:
    left.host[...], right.host[...] = a.host.T, b.host.T
    run("gesv", left.usm.T, right.usm.T)
    out.host[...] = right.host.T


def _det(run: _Run, x: _Array, out: _Array, work: _Array, pivots: _Array) -> None:
    sign, logarithm = _determinant(run, x, work, pivots)
    out.host[...] = sign * np.exp(logarithm)


def _slogdet(run: _Run, x: _Array, sign: _Array, logarithm: _Array, *workspace: _Array) -> None:
    sign.host[...], logarithm.host[...] = _determinant(run, x, *workspace)


def _determinant(run: _Run, x: _Array, work: _Array, pivots: _Array) -> tuple[Any, Any]:
    """Its sign, and the logarithm of its magnitude."""
    work.host[...] = x.host
    run("getrf", work.usm, pivots.usm, [0])
    diagonal = work.host.diagonal().astype(dtypes.promote(x.host.dtype, dtypes.float64))
    swaps = np.count_nonzero(pivots.host != np.arange(1, len(diagonal) + 1))
    return (-1) ** swaps * np.sign(diagonal).prod(), np.log(np.abs(diagonal)).sum()


def _qr(run: _Run, x: _Array, q: _Array, r: _Array, work: _Array, scales: _Array) -> None:
    (m, n), columns = x.host.shape, len(r.host)
    work.host[:n] = x.host.T
    run("geqrf", work.usm[:n], scales.usm)
    r.host[...] = np.triu(work.host[:n, :columns].T)
    expand = "ungqr" if x.host.dtype.kind == "c" else "orgqr"
    run(expand, m, columns, min(m, n), work.usm, scales.usm)
    q.host[...] = work.host[:columns].T


def _svd(run: _Run, x: _Array, u: _Array, values: _Array, vh: _Array, work: _Array) -> None:
    work.host[...] = x.host
    job = ord("A" if (len(u.host.T), len(vh.host)) == x.host.shape else "S")
    run("gesvd", job, job, work.usm.T, values.usm, vh.usm.T, u.usm.T)


def _svdvals(run: _Run, x: _Array, values: _Array, work: _Array, *unused: _Array) -> None:
    work.host[...] = x.host
    run("gesvd", ord("N"), ord("N"), work.usm.T, values.usm, *[array.usm for array in unused])
