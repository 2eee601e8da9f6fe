"""cuSOLVER's solvers, between a copy into its layout and a launch that makes bad matrices NaN.

None of them waits for the card.
"""

import math
from functools import partial
from typing import Any

import cupy
import numpy as np

from crosswire.gpu.fused.elementwise import copier
from crosswire.kernels import cgen
from crosswire.kernels.launches import Run
from crosswire.plugin import (
    Answer,
    Call,
    Convert,
    Handle,
    Kernel,
    Spec,
    dtypes,
    library_kernel,
    matrices,
)
from crosswire.plugin.layout import ceil_div
from crosswire_cuda.common.loops import WARP
from crosswire_cuda.device import library
from crosswire_cuda.device.compile import function, source
from crosswire_cuda.device.launch import launcher
from crosswire_cuda.linalg import routines

MOST_THREADS, REALS_PER_THREAD = 512, 8
MOST_BLOCKS = 64
"""For one matrix. Each that finds it bad may fill all of it."""


def kernel(call: Call) -> Answer:
    """For the ops that CuPy's function of that name does not serve as it is."""
    build = {"cholesky": _cholesky, "inv": _inv, "solve": _solve, "svdvals": _svdvals}
    x, *others = call.inputs
    if call.op.name in ("det", "slogdet") and x.dtype.kind == "c":
        return _complex_determinant(call)
    if call.op.name in ("inv", "solve") and not x.contiguous:
        return Convert(x.dense(), *others)
    return build[call.op.name](call) if call.op.name in build else None


def _cholesky(call: Call) -> Kernel:
    (x,), (out,) = call.inputs, call.outputs
    copy, finish = copier(x, _column_major(out)).run, _launcher(call, "triangle", 2)
    factorise = library.bind(partial(routines.cholesky, out), call.device)

    def run(given: Handle, result: Handle, failures: Handle) -> None:
        copy(given, result)
        factorise(result.ptr, failures.ptr)
        finish(result, failures)

    return Kernel(run, "cuSOLVER potrf", scratch=(_failures(out),), library=True)


def _inv(call: Call) -> Kernel:
    """The library sees the transpose, and its inverse of that is ours as it lies."""
    (x,), (out,) = call.inputs, call.outputs
    copy, identity = copier(x, out).run, _launcher(call, "identity", 1)
    invert = library.bind(partial(routines.invert, out), call.device)
    finish = _launcher(call, "blank", 3)

    def run(given: Handle, result: Handle, factors: Handle, failures: Handle) -> None:
        copy(given, factors)
        identity(result)
        invert(factors.ptr, result.ptr, failures.ptr)
        finish(result, given, failures)

    return Kernel(run, "cuSOLVER getrs", scratch=(out, _failures(out)), library=True)


def _solve(call: Call) -> Kernel:
    (a, b), (out,) = call.inputs, call.outputs
    copy_left, copy_right = (copier(spec, _column_major(spec)).run for spec in (a, b))
    solve = library.bind(partial(routines.solve, a, b), call.device)
    copy_back, finish = copier(_column_major(out), out).run, _launcher(call, "blank", 3)

    def run(left: Handle, right: Handle, result: Handle, *workspace: Handle) -> None:
        factors, sides, failures = workspace
        copy_left(left, factors)
        copy_right(right, sides)
        solve(factors.ptr, sides.ptr, failures.ptr)
        copy_back(sides, result)
        finish(result, left, failures)

    return Kernel(run, "cuSOLVER getrs", scratch=(a, out, _failures(out)), library=True)


def _svdvals(call: Call) -> Kernel:
    """Each matrix is scaled to about 1, so that the library's sums of squares stay in range."""
    least = 4 * float(np.finfo(call.inputs[0].dtype).tiny)

    def svdvals(x: Any) -> Any:
        scale = cupy.abs(x).max(axis=(-2, -1), keepdims=True).clip(least, 1 / least)
        return cupy.linalg.svd(x / scale, compute_uv=False) * scale[..., 0]

    return library_kernel(call, matrices.guarded(cupy, call, svdvals), "cupy.linalg.svd")


def _complex_determinant(call: Call) -> Kernel:
    """Each row is scaled to about 1, as the library's complex arithmetic squares its operands."""
    real = dtypes.real_of(call.inputs[0].dtype)
    most = int(np.finfo(real).maxexp) - 3

    def determinant(x: Any) -> Any:
        sizes = cupy.maximum(cupy.abs(x.real), cupy.abs(x.imag)).max(axis=-1, keepdims=True)
        exponents = cupy.frexp(sizes)[1].clip(-most, most)
        sign, logarithm = cupy.linalg.slogdet(x * cupy.ldexp(cupy.ones_like(sizes), -exponents))
        logarithm = logarithm + exponents.sum(axis=(-2, -1)) * math.log(2)
        return sign * cupy.exp(logarithm) if call.op.name == "det" else (sign, logarithm)

    return library_kernel(call, determinant, "cupy.linalg.slogdet")


def _column_major(spec: Spec) -> Spec:
    """Dense matrices of that shape, one after another."""
    strides = (*spec.dense().strides[:-2], 1, spec.shape[-2])
    return Spec(spec.device, spec.dtype, spec.shape, strides)


def _failures(spec: Spec) -> Spec:
    return Spec(spec.device, dtypes.int32, (math.prod(spec.shape[:-2]),))


def _launcher(call: Call, name: str, operands: int) -> Run:
    """A kernel of ``lapack.cu`` over the call's output."""
    (out,) = call.outputs
    *batch, rows, columns = out.shape
    real = dtypes.real_of(out.dtype)
    parts = out.dtype.itemsize // real.itemsize
    wanted = ceil_div(rows * max(rows, columns) * parts, REALS_PER_THREAD)
    threads = min(ceil_div(wanted, WARP) * WARP, MOST_THREADS)
    blocks = min(ceil_div(wanted, threads), MOST_BLOCKS)
    defines: dict[str, str | int] = {
        "T": cgen.ctype(real),
        "PARTS": parts,
        "INVERTS": int(call.op.name == "inv"),
        "MOST_THREADS": MOST_THREADS,
    }
    code = function(
        call.device, source("linalg/lapack.cu"), name, contract=True, follows=False, **defines
    )
    grid = math.prod(batch) * blocks
    return launcher(code, grid, threads, operands, blocks, rows, columns * parts)
