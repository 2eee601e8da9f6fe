"""cuSOLVER's solvers, between a copy into its layout and one that makes bad matrices NaN.

It is given the matrices of a batch in turn. Those in `routines` do not wait for the GPU.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cupy
import numpy as np

from crosswire import lang
from crosswire.gpu import Operand
from crosswire.gpu.linalg.copies import checked, copy, fill
from crosswire.gpu.linalg.pipeline import Matrices, Pipeline
from crosswire.kernels import eigh
from crosswire.lang import Pointer, Value
from crosswire.plugin import Answer, Call, Convert, Handle, Kernel, dtypes, library_kernel, matrices
from crosswire_cuda.device import library
from crosswire_cuda.linalg import routines


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name in ("cholesky", "inv", "solve"):
        dense = tuple([spec.dense() for spec in call.inputs])
        if dense != call.inputs:
            return Convert(*dense)
        pipeline = Pipeline(call)
        routine = (_cholesky if name == "cholesky" else _solve)(pipeline)
        return replace(pipeline.kernel(f"cuSOLVER {routine}"), capturable=False, library=True)
    if name in ("eigh", "eigvalsh"):
        return library_kernel(call, eigh.guarded(cupy, call, partial(_in_turn, call)), "cusolver")
    if name in ("det", "slogdet") and call.inputs[0].dtype.kind == "c":
        return _complex_determinant(call)
    assert callable(call.op.library)
    return library_kernel(call, call.op.library(cupy, call), f"cupy.{name}")


def _cholesky(pipeline: Pipeline) -> str:
    """Each element is squared on its way to the diagonal, so one that is not finite shows there."""
    x, out = pipeline.operands()
    a = pipeline.empty(x.count, x.rows, x.rows, column_major=True)
    copy(pipeline, x, a, "lower")
    failures = _add(pipeline, routines.cholesky, a)
    verdicts = checked(pipeline, a.diagonal())
    pipeline.launch(add_failures, x.count, 1, *verdicts, failures)
    copy(pipeline, a, out, "lower", verdicts=verdicts)
    return "potrf"


def _solve(pipeline: Pipeline) -> str:
    x, *given, out = pipeline.operands()
    a = pipeline.empty(x.count, x.rows, x.rows, column_major=True)
    b = pipeline.empty(x.count, out.rows, out.columns, column_major=True)
    if given:
        copy(pipeline, x, a)
        copy(pipeline, given[0], b)
    else:  # The library's inverse of the transpose is ours as it lies.
        copy(pipeline, x.T, a)
        fill(pipeline, b, identity=True)
    failures = _add(pipeline, routines.solve, a, b)
    # The library may take a NaN for a zero, so that it shows in neither factors nor solution.
    verdicts = checked(pipeline, x, bad=math.nan)
    if not given:
        checked(pipeline, b.T, besides=verdicts)
    pipeline.launch(add_failures, x.count, 1, *verdicts, failures)
    copy(pipeline, b if given else b.T, out, verdicts=verdicts)
    return "getrs"


def add_failures(verdicts: Pointer, parts: Value, failures: Pointer) -> None:
    """Where the library meets a bad pivot, it may leave only finite numbers."""
    if failures[lang.group_id()] != 0:
        verdicts[lang.group_id() * parts] = True


def _add(pipeline: Pipeline, routine: Callable[..., None], *operands: Matrices) -> Operand:
    """Add a routine for each matrix in turn, and give the array in which it reports failures."""
    a = operands[0]
    failures, size = pipeline.scratch(dtypes.int32, a.count), pipeline.dtype.itemsize

    def run(*handles: Handle) -> None:
        workspace, reports = handles[a.matrix.data.number].ptr, handles[failures.number].ptr
        for i in range(a.count):
            offsets = [x.matrix.offset + i * x.matrix.batch_stride for x in operands]
            routine(*operands, *[workspace + size * at for at in offsets], reports + 4 * i)

    pipeline.add(library.bind(run, pipeline.call.device))
    return failures


def _in_turn(call: Call, x: Any) -> Any:
    """For a batch CuPy would use Jacobi's method, which here is slower and far less accurate."""
    solved = [getattr(cupy.linalg, call.op.name)(each) for each in x.reshape(-1, *x.shape[-2:])]
    parts = zip(*solved, strict=True) if eigh.wants_vectors(call) else [solved]
    results = [
        cupy.stack(each).reshape(out.shape) for each, out in zip(parts, call.outputs, strict=True)
    ]
    return results if eigh.wants_vectors(call) else results[0]


def svdvals(call: Call) -> Kernel:
    """Each matrix is scaled to about 1, so that the library's sums of squares stay in range."""
    least = 4 * float(np.finfo(call.inputs[0].dtype).tiny)

    def scaled(x: Any) -> Any:
        scale = cupy.abs(x).max(axis=(-2, -1), keepdims=True).clip(least, 1 / least)
        return cupy.linalg.svd(x / scale, compute_uv=False) * scale[..., 0]

    return library_kernel(call, matrices.guarded(cupy, call, scaled), "cupy.linalg.svd")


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
